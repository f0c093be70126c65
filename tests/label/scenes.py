"""Images whose masks are known, written without the product's own code."""

import nibabel
import numpy as np
import SimpleITK
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid
from scipy import ndimage

from monai_fss.io.images.reading import read_geometry

HEIGHT, WIDTH = 120, 200
SERIES_UID = "1.2.826.0.1.3680043.8.498.11"
STUDY_UID = "1.2.826.0.1.3680043.8.498.10"


def scene(seed):
    """A red disc and a blue square on green, off the centre: (H, W, 3) pixels, and a mask of 1 and 2."""
    random = np.random.default_rng(seed)
    rows, columns = np.mgrid[:HEIGHT, :WIDTH]
    (disc_row, square_row), (left, right) = random.integers(35, 85, 2), random.integers((35, 140), (60, 165))
    mask = (np.hypot(rows - disc_row, columns - left) < 26).astype(np.uint8)
    mask[(abs(rows - square_row) < 20) & (abs(columns - right) < 20)] = 2
    pixels = np.array([(70, 150, 80), (200, 50, 50), (50, 60, 200)])[mask]
    noise = ndimage.gaussian_filter(random.normal(0, 30, pixels.shape), (1, 1, 0))
    return (pixels + noise).clip(0, 255).astype(np.uint8), mask


def save(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(array * np.uint8(255) if array.dtype == bool else array).save(path, **options)
    return str(path)


def write_scenes(folder, count):
    """Write scene_N.png, and return each one's mask by name."""
    for seed in range(count):
        save(folder / f"scene_{seed}.png", scene(seed)[0])
    return {f"scene_{seed}.png": scene(seed)[1] for seed in range(count)}


def ball():
    """(slices, rows, columns) values of a bright ball in one corner of a volume, and its mask."""
    k, j, i = np.mgrid[:8, :40, :56]
    mask = ((k - 2.5) / 2.6) ** 2 + ((j - 13) / 9) ** 2 + ((i - 38) / 10) ** 2 < 1
    return (200 + 600 * mask + np.random.default_rng(0).normal(0, 20, mask.shape)).astype(np.int16), mask


def write_volume(path):
    """Its axes are swapped and reversed against the upright slices, and left-handed."""
    affine = np.array([[0, 0.8, 0, -5], [-0.8, 0, 0, 7], [0, 0, -3, 11], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(ball()[0].T, affine), path)


def write_turned(path, pixels, orientation, **options):
    """A JPEG that shows ``pixels`` once it is turned as its EXIF orientation says."""
    stored = {1: pixels, 2: pixels[:, ::-1], 3: np.rot90(pixels, 2), 6: np.rot90(pixels), 8: np.rot90(pixels, -1)}
    exif = Image.Exif()
    exif[0x0112] = orientation
    return save(path, stored[orientation], exif=exif, quality=95, **options)


def write_series(folder, heights=range(0, 24, 3), series=SERIES_UID, number=1, tilt=0.0, name="{}.dcm"):
    """An MR series whose file names fall as its slices rise. ``tilt`` is the gantry's, in radians."""
    folder.mkdir(parents=True, exist_ok=True)
    for index, (values, height) in enumerate(zip(ball()[0], heights, strict=True)):
        dataset = Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
        dataset.SOPClassUID, dataset.Modality = uid.MRImageStorage, "MR"
        dataset.PatientName, dataset.PatientID = "Secret^Name", "SECRET-ID"
        dataset.StudyInstanceUID, dataset.SeriesInstanceUID, dataset.SeriesNumber = STUDY_UID, series, number
        dataset.ImageOrientationPatient = [1, 0, 0, 0, round(np.cos(tilt), 6), round(-np.sin(tilt), 6)]
        dataset.ImagePositionPatient, dataset.PixelSpacing = [-20, 5, height], [0.7, 0.9]
        dataset.set_pixel_data(values, "MONOCHROME2", 16)
        dataset.save_as(folder / name.format(20 - index), enforce_file_format=True)


def write_kinds(folder):
    """One image of each kind whose label is stored in its own way, and each one's mask in the order of its file."""
    save(folder / "scene.png", scene(0)[0])
    write_turned(folder / "upside down.jpg", scene(1)[0], 3)
    write_volume(folder / "volume.nii.gz")
    nibabel.save(nibabel.Nifti1Image(ball()[0].T, None), folder / "no codes.nii")
    write_series(folder / "series")
    write_series(folder / "tilted", series="1.2.4", tilt=0.3)
    write_series(folder / "uneven", [0, 3, 6, 9, 12, 18, 24, 30], series="1.2.5")
    volumes = dict.fromkeys(["no codes.nii", "series", "tilted", "uneven", "volume.nii.gz"], ball()[1])
    return {"scene.png": scene(0)[1][None], "upside down.jpg": scene(1)[1][None], **volumes}


def store_label(store, name, mask, info=None):
    """Submit a mask that is in the order of the image's file."""
    geometry = read_geometry(store.sources[name])
    mask = geometry.upright(mask.reshape(geometry.stored_shape).astype(np.uint8))
    store.save(name, "final", mask, geometry, info or {})


def itk_label(path, mask, like):
    """Save (slices, rows, columns) on the grid of the file ``like``, as Slicer does with the volume it opened."""
    reference = SimpleITK.ReadImage(str(like))
    label = SimpleITK.GetImageFromArray(mask.astype(np.int16).reshape(-1, *mask.shape[-2:]))
    if reference.GetDimension() == 3:
        label.CopyInformation(reference)
    SimpleITK.WriteImage(label, str(path))
    return str(path)


def itk_array(path):
    return SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(str(path)))
