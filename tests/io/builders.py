"""Files as other programs write them."""

import io

import nibabel
import numpy as np
import pydicom
from PIL import Image
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate
from scipy import ndimage

PATIENT_NAME, PATIENT_ID = "Quillfeather^Zénobie", "MRN-90417"
AXIAL, SAGITTAL = (1, 0, 0, 0, 1, 0), (0, 1, 0, 0, 0, -1)


def photograph(height=48, width=64, seed=0):
    """Smooth colour noise with no symmetry, (H, W, 3)."""
    noise = np.random.default_rng(seed).integers(20, 236, (6, 8, 3), dtype=np.uint8)
    return np.array(Image.fromarray(noise).resize((width, height), Image.Resampling.BICUBIC))


def blob(height=48, width=64):
    """An off-centre ellipse, (H, W) bool."""
    rows, columns = np.ogrid[:height, :width]
    return ((rows / height - 0.4) / 0.25) ** 2 + ((columns / width - 0.35) / 0.2) ** 2 < 1


def ct_volume(shape=(8, 20, 24)):
    """Hounsfield units (slices, rows, columns): soft tissue in air."""
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), 1)
    volume = np.full(shape, -1000, np.int16)
    volume[:, 3:-2, 2:-4] = (40 + 500 * noise)[:, 3:-2, 2:-4]
    return volume


def save(path, array, mode=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(array)
    (image.convert(mode) if mode else image).save(path, **options)
    return path


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


def save_nifti(path, voxels, affine):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, affine), path)
    return path


def dataset(pixels, photometric=None, sop_class=uid.SecondaryCaptureImageStorage, **attributes):
    """An uncompressed image of ([frames,] rows, columns[, 3])."""
    result = Dataset()
    result.file_meta = FileMetaDataset()
    result.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    result.SpecificCharacterSet = "ISO_IR 100"
    result.SOPClassUID, result.PatientName, result.PatientID = sop_class, PATIENT_NAME, PATIENT_ID
    result.StudyInstanceUID, result.SeriesInstanceUID, result.Modality = "2.25.1", uid.generate_uid(), "OT"
    result.SeriesDescription = PATIENT_NAME
    photometric = photometric or ("RGB" if pixels.shape[-1] == 3 else "MONOCHROME2")
    result.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    result.update(attributes)
    return result


def items(**attributes):
    """A sequence of one item."""
    (content := Dataset()).update(attributes)
    return [content]


def edit_dicom(path, **attributes):
    """Set attributes of a saved file. None removes one."""
    content = pydicom.dcmread(path)
    for keyword, value in attributes.items():
        content.pop(keyword, None) if value is None else setattr(content, keyword, value)
    return save_dicom(path, content)


def enhanced(volume, places, sop_class=uid.EnhancedMRImageStorage, groups=None, **attributes):
    """A multi-frame file with each frame at one of `places`, and with further functional `groups` for each frame."""
    return dataset(
        volume,
        sop_class=sop_class,
        FrameOfReferenceUID="2.25.2",
        SharedFunctionalGroupsSequence=items(
            PlaneOrientationSequence=items(ImageOrientationPatient=list(AXIAL)),
            PixelMeasuresSequence=items(PixelSpacing=[0.8, 0.7]),
        ),
        PerFrameFunctionalGroupsSequence=[
            items(PlanePositionSequence=items(ImagePositionPatient=list(place)), **group)[0]
            for place, group in zip(places, groups or [{}] * len(places), strict=True)
        ],
        **attributes,
    )


def with_stream(content, syntax, stream):
    content.file_meta.TransferSyntaxUID = syntax
    content.add_new("PixelData", "OB", encapsulate([stream]))
    return content


def jpeg_dataset(pixels, photometric="YBR_FULL_422", **options):
    stream = io.BytesIO()
    Image.fromarray(pixels).save(stream, "JPEG", **options)
    return with_stream(dataset(pixels, PhotometricInterpretation=photometric), uid.JPEGBaseline8Bit, stream.getvalue())


def save_dicom(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    content.save_as(path, enforce_file_format=True)
    return path


def save_series(folder, volume, names=None, cosines=AXIAL, heights=None, tilt=0, **attributes):
    """A CT series with 0.8 x 0.7 mm pixels, 1.1 mm apart unless `heights` are given. Returns its files, rising."""
    attributes = {
        "SeriesInstanceUID": uid.generate_uid(),
        "SeriesNumber": 3,
        "FrameOfReferenceUID": "2.25.2",
    } | attributes
    normal, files = np.cross(cosines[:3], cosines[3:]), []
    for index, values in enumerate(volume):
        height = heights[index] if heights else 1.1 * index
        place = np.array([-10, 20, 30]) + height * (normal + tilt * np.array(cosines[3:]))
        content = dataset(
            (values + 1024).astype(np.uint16),
            sop_class=uid.CTImageStorage,
            Modality="CT",
            ImagePositionPatient=place.round(4).tolist(),
            ImageOrientationPatient=list(cosines),
            PixelSpacing=[0.8, 0.7],
            SliceThickness=1.1,
            RescaleIntercept=-1024,
            RescaleSlope=1,
            WindowCenter=-600 + index,
            WindowWidth=1500,
            **attributes,
        )
        files.append(save_dicom(folder / (names[index] if names else f"IM{index}"), content))
    return files
