import nibabel
import numpy as np
import pytest
import SimpleITK
from PIL import Image, ImageFilter
from scipy import ndimage

from monai_fss.data import Geometry, read_geometry, read_mask, write_mask
from monai_fss.errors import InputError
from monai_fss.io.guards import UnusableError
from monai_fss.io.masks.values import label_values
from tests.io.builders import blob, ct_volume, exif, photograph, save, save_nifti, save_series
from tests.io.numbered import nuclei, organs

OBJECT = blob()
WHITE = OBJECT * np.uint8(255)
BLACK = 0 * WHITE
SOFT = np.array(Image.fromarray(WHITE).filter(ImageFilter.GaussianBlur(1.5)))
TWO = np.where(OBJECT, np.where(np.arange(64) < 22, 1, 2), 0).astype(np.uint8)


def save_palette(path, indices, colours, **options):
    image = Image.fromarray(indices.astype(np.uint8))
    image.putpalette(np.ravel(colours).tolist())
    image.save(path, **options)


BINARY_FORMS = {
    "0 and 1.png": lambda path: save(path, OBJECT.astype(np.uint8)),
    "0 and 255.png": lambda path: save(path, WHITE),
    "1 bit.bmp": lambda path: save(path, OBJECT),
    "16 bits.png": lambda path: save(path, OBJECT * np.uint16(65535)),
    "rgb 0 and 1.png": lambda path: save(path, OBJECT.astype(np.uint8), "RGB"),
    "red.png": lambda path: save(path, np.dstack([WHITE, BLACK, BLACK])),
    "blue.jpg": lambda path: save(path, np.dstack([BLACK, BLACK, WHITE]), quality=95, subsampling=0),
    "palette.png": lambda path: save_palette(path, OBJECT, [(0, 0, 0), (128, 0, 0)]),
    "palette with white first.png": lambda path: save_palette(path, ~OBJECT, [(255, 255, 255), (0, 0, 0)]),
    "palette with red first.png": lambda path: save_palette(path, ~OBJECT, [(255, 0, 0), (0, 0, 0)]),
    "transparent palette.png": lambda path: save_palette(path, ~OBJECT, [(255, 0, 0), (9, 99, 9)], transparency=1),
    "opaque rgba.png": lambda path: save(path, SOFT, "RGBA"),
    "soft alpha.png": lambda path: save(path, np.dstack([255 + BLACK] * 3 + [SOFT])),
    "black on clear.png": lambda path: save(path, np.dstack([BLACK] * 3 + [SOFT])),
    "soft red.png": lambda path: save(path, np.dstack([SOFT, BLACK, BLACK])),
    "five levels.png": lambda path: Image.fromarray(blob(96, 128) * np.uint8(255)).reduce(2).save(path),
    "ringing.jpg": lambda path: save(path, WHITE, quality=40),
    "ringing.webp": lambda path: save(path, WHITE, quality=60),
    "was jpeg.png": lambda path: Image.open(save(path, WHITE, format="JPEG", quality=90)).copy().save(path),
    "was the best jpeg.png": lambda path: Image.open(save(path, WHITE, format="JPEG", quality=100)).copy().save(path),
    "probability.tif": lambda path: save(path, SOFT / np.float32(255)),
    "probability to 255.tif": lambda path: save(path, ndimage.gaussian_filter(WHITE.astype(np.float32), 1)),
    "percent.tif": lambda path: save(path, ndimage.gaussian_filter(OBJECT * np.float32(100), 1)),
    "soft 16 bits.png": lambda path: save(path, SOFT * np.uint16(257)),
    "slicer.nii.gz": lambda path: save_nifti(path, OBJECT.T[..., None].astype(np.uint8), np.diag([-1, -1, 1, 1])),
    "slicer.seg.nrrd": lambda path: SimpleITK.WriteImage(SimpleITK.GetImageFromArray(WHITE[None]), path),
}


@pytest.mark.parametrize("name", BINARY_FORMS)
def test_every_form_of_a_binary_mask_gives_one_label(tmp_path, name):
    BINARY_FORMS[name](tmp_path / name)
    (mask,) = read_mask(tmp_path / name, Geometry((1, 48, 64)))
    assert len(np.unique(mask)) == 2
    assert np.count_nonzero((mask > 0) != OBJECT) <= (25 if name == "five levels.png" else 6)


@pytest.mark.parametrize("values", [(0, 1, 2), (0, 128, 255), (0, 300, 7000)])
def test_a_few_values_are_labels(tmp_path, values):
    labels = np.array(values, np.min_scalar_type(max(values)))[TWO]
    assert np.array_equal(read_mask(save(tmp_path / "a.png", labels))[0], labels)


def test_many_regions_are_labels_too(tmp_path):
    stripes = np.kron(np.arange(8, dtype=np.uint8)[None] * 36, np.ones((48, 8), np.uint8))
    assert np.array_equal(read_mask(save(tmp_path / "a.png", stripes))[0], stripes)
    organs = np.kron(np.arange(120).reshape(4, 5, 6), np.ones((4, 4, 4))).astype(np.float32)
    assert len(np.unique(read_mask(save_nifti(tmp_path / "a.nii", organs, np.eye(4))))) == 120


FREESURFER = [2, 3, 4, 10, 17, 18, 41, 42, 53, 54, 251, 252, 253, 254, 255]


def thin(values, width):
    lines = np.zeros((1, 40, 4 * len(values)), np.uint16)
    for offset in range(width):
        lines[0, 5:35, offset::4] = values
    return lines


def clicks():
    points = np.zeros((1, 40, 40), np.uint16)
    points[0, ::4, ::4] = np.arange(1, 101).reshape(10, 10)
    return points


LABEL_MAPS = {
    **{f"{count} nuclei": nuclei(count) for count in (33, 100, 240, 255, 400)},
    "nuclei with large numbers": nuclei(60) * 1000,
    "nuclei in 3D": nuclei(250, shape=(32, 64, 64)),
    "cells that touch": np.kron(np.arange(1, 251).reshape(1, 10, 25), np.ones((1, 3, 3), int)),
    "numbered clicks": clicks(),
    "lines": thin([17, 18, 53, 54], 1),
    "lines with the corpus callosum": thin(FREESURFER, 1),
    "thin cortex": thin([2, 3, 41, 1001, 1002, 2034, 2035], 2),
    "lines across slices": thin([17, 18, 53, 54], 1).repeat(3, axis=0).swapaxes(0, 1),
    "a brain": organs(FREESURFER),
    "117 organs": organs(np.arange(1, 118)),
    "one large value": thin([1001], 2),
}


@pytest.mark.parametrize("dtype", [np.uint16, np.int32, np.float32])
@pytest.mark.parametrize("name", LABEL_MAPS)
def test_no_label_is_taken_for_a_soft_edge(name, dtype):
    assert np.array_equal(label_values(LABEL_MAPS[name].astype(dtype)[..., None]), LABEL_MAPS[name])


@pytest.mark.parametrize("palette", [False, True])
@pytest.mark.parametrize("count", [20, 40, 100, 255])
def test_a_colour_for_each_object_keeps_every_object(tmp_path, count, palette):
    (numbers,) = nuclei(count)
    colours = np.random.default_rng(count).integers(1, 256, (256, 3), np.uint8)
    colours[0] = 0
    if palette:
        save_palette(tmp_path / "a.png", numbers, colours)
    else:
        save(tmp_path / "a.png", colours[numbers])
    (mask,) = read_mask(tmp_path / "a.png")
    assert np.array_equal(mask > 0, numbers > 0)
    assert len(np.unique(mask)) == count + 1


@pytest.mark.parametrize("values", [(1, 2), (1, 4), (1, 100), (128, 255), (2, 255), (17, 53), (3, 2035)])
def test_interpolated_labels_are_refused(tmp_path, values):
    image = SimpleITK.GetImageFromArray(np.float32([0, *values])[TWO][None].repeat(3, axis=0))
    moved = SimpleITK.Resample(image, SimpleITK.TranslationTransform(3, (0.3, 0.4, 0)), SimpleITK.sitkLinear)
    SimpleITK.WriteImage(moved, tmp_path / "a.nii")
    with pytest.raises(InputError, match="not whole numbers"):
        read_mask(tmp_path / "a.nii")


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
@pytest.mark.parametrize("colours", [(0, 85, 255), (0, 128, 255), [(0, 0, 0), (255, 0, 0), (0, 255, 0)]])
def test_blended_labels_are_refused(tmp_path, colours, name):
    Image.fromarray(np.uint8(colours)[TWO]).resize((300, 200), Image.Resampling.BILINEAR).save(tmp_path / name)
    with pytest.raises(InputError, match="several labels whose edges are blended"):
        read_mask(tmp_path / name)


def test_an_enlarged_probability_map_is_one_object():
    blocks = np.kron(SOFT, np.ones((4, 4), np.uint8))
    assert np.array_equal(label_values(blocks[None, ..., None])[0] > 0, blocks > 127)


def test_values_that_are_known_to_be_labels_are_never_cut():
    assert np.array_equal(label_values(SOFT[None, ..., None], are_labels=True)[0], SOFT)
    with pytest.raises(UnusableError, match="not whole"):
        label_values(SOFT[None, ..., None] / 2, are_labels=True)


def test_colours_and_palettes_keep_their_labels_apart(tmp_path):
    colours = np.array([(0, 0, 0), (255, 0, 0), (0, 255, 0)], np.uint8)
    save_palette(tmp_path / "palette.png", TWO, colours)
    assert np.array_equal(read_mask(tmp_path / "palette.png")[0], TWO)
    grey = np.array(Image.fromarray(colours[TWO]).convert("L"))
    assert np.array_equal(read_mask(save(tmp_path / "rgb.png", colours[TWO]))[0], grey)


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "rgba.png"])
def test_an_empty_mask_stays_empty(tmp_path, name):
    assert not read_mask(save(tmp_path / name, np.dstack([BLACK] * 4) if "rgba" in name else BLACK)).any()


@pytest.mark.parametrize("picture", [photograph(), photograph()[..., 0]])
def test_a_photograph_is_not_taken_for_a_mask(tmp_path, picture):
    with pytest.raises(InputError, match="not a mask"):
        read_mask(save(tmp_path / "a.png", picture))


def test_a_mask_of_the_wrong_size_is_not_resized_or_turned(tmp_path):
    with pytest.raises(InputError, match=r"a\.png: is 48 x 64, but its image is 64 x 48"):
        read_mask(save(tmp_path / "a.png", WHITE.T), Geometry((1, 48, 64)))


def test_masks_of_a_rotated_photograph(tmp_path):
    geometry = read_geometry(save(tmp_path / "a.jpg", photograph(), exif=exif(6)))
    upright = np.rot90(WHITE, -1)
    for path in (
        save(tmp_path / "upright.png", upright),
        save(tmp_path / "tagged.png", WHITE, exif=exif(6)),
        save(tmp_path / "drawn unrotated.png", WHITE),
    ):
        assert np.array_equal(read_mask(path, geometry)[0], upright)
    write_mask(upright[None], geometry, tmp_path / "out.png")
    with Image.open(tmp_path / "out.png") as written:
        assert np.array_equal(written, upright)
        assert not written.getexif()


def test_a_volumes_mask_must_lie_on_it(tmp_path):
    volume, affine = ct_volume(), np.diag([-2.0, 2, 2, 1])
    labels = (volume > 40).astype(np.uint8)
    geometry = read_geometry(save_nifti(tmp_path / "a.nii", volume, affine))
    expected = read_mask(save_nifti(tmp_path / "placed.nii", labels, affine), geometry)
    assert np.array_equal(read_mask(save_nifti(tmp_path / "no affine.nii", labels, np.eye(4)), geometry), expected)
    affine[2, 3] = 6
    with pytest.raises(InputError, match="does not lie on its image"):
        read_mask(save_nifti(tmp_path / "shifted.nii", labels, affine), geometry)


def test_the_order_of_slices_in_a_series_is_never_guessed(tmp_path):
    save_series(tmp_path / "case", ct_volume())
    unplaced = save_nifti(tmp_path / "a.nii", np.ones((24, 20, 8), np.uint8), np.eye(4))
    with pytest.raises(InputError, match="does not lie on its image"):
        read_mask(unplaced, read_geometry(tmp_path / "case"))


def test_labels_survive_niftis_scale_factor(tmp_path):
    labels = np.repeat(TWO[..., None], 20, axis=2)
    nibabel.save(nibabel.Nifti1Image(labels.astype(float), np.eye(4), dtype=np.uint8), tmp_path / "a.nii")
    assert np.array_equal(np.bincount(read_mask(tmp_path / "a.nii").ravel()), np.bincount(labels.ravel()))
