import nibabel
import numpy as np
import pytest
import SimpleITK
from PIL import Image, ImageFilter

from monai_fss.data import Geometry, read_geometry, read_mask, write_mask
from monai_fss.errors import InputError
from tests.files.builders import blob, ct_volume, exif, photograph, save, save_nifti, save_series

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
    "probability.tif": lambda path: save(path, SOFT / np.float32(255)),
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
