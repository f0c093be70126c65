import re
import struct
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from monai_fss.data import find_images, read_image, scan_from_array
from monai_fss.errors import InputError
from tests.io.builders import dataset, exif, photograph, save, save_dicom

COLOUR = photograph()
GREY = COLOUR[..., 1]
WIDE = COLOUR.astype(np.uint16)

COLOUR_FORMS = {
    "a.png": lambda path: save(path, COLOUR),
    "a.BMP": lambda path: save(path, COLOUR),
    "lzw.tiff": lambda path: save(path, COLOUR, compression="tiff_lzw"),
    "a.webp": lambda path: save(path, COLOUR, lossless=True),
    "alpha.png": lambda path: save(path, COLOUR, "RGBA"),
    "unfilled alpha.png": lambda path: save(path, np.dstack([COLOUR, 0 * GREY])),
    "damaged exif.png": lambda path: save(path, COLOUR, exif=b"Exif\0\0 not a TIFF header"),
    "cmyk.tif": lambda path: save(path, COLOUR, "CMYK"),
    "png named.jpg": lambda path: save(path, COLOUR, format="PNG"),
    "16 bits.png": lambda path: path.write_bytes(imagecodecs.png_encode(WIDE * 257)),
    "16 bits shifted.tif": lambda path: tifffile.imwrite(path, WIDE << 8, compression="lzw"),
    "8 bits in 16.tif": lambda path: tifffile.imwrite(path, WIDE),
    "planar.tif": lambda path: tifffile.imwrite(path, COLOUR.transpose(2, 0, 1), photometric="rgb"),
    "16 bits planar.tif": lambda path: tifffile.imwrite(path, WIDE.transpose(2, 0, 1) * 257, photometric="rgb"),
    "a.dcm": lambda path: save_dicom(path, dataset(COLOUR)),
    "dicom named.png": lambda path: save_dicom(path, dataset(WIDE * 257)),
}
GREY_FORMS = {
    "a.png": lambda path: save(path, GREY),
    "rgb.bmp": lambda path: save(path, GREY, "RGB"),
    "palette.png": lambda path: save(path, GREY, "P"),
    "a.gif": lambda path: save(path, GREY),
    "alpha.png": lambda path: save(path, GREY, "LA"),
    "16 bits.png": lambda path: save(path, WIDE[..., 1] * 257),
    "big-endian.tif": lambda path: tifffile.imwrite(path, WIDE[..., 1] << 8, byteorder=">"),
    "white is zero.tif": lambda path: tifffile.imwrite(path, 255 - GREY, photometric="miniswhite"),
    "16 bits, white is zero.tif": lambda path: tifffile.imwrite(path, ~(WIDE[..., 1] * 257), photometric="miniswhite"),
    "float.tif": lambda path: save(path, GREY / np.float32(255)),
    "monochrome1.dcm": lambda path: save_dicom(path, dataset(255 - GREY, "MONOCHROME1")),
    "12 bits.dcm": lambda path: save_dicom(path, dataset(WIDE[..., 1] << 4, BitsStored=12, HighBit=11)),
}


@pytest.mark.parametrize(
    ("name", "write", "expected"),
    [(*form, COLOUR) for form in COLOUR_FORMS.items()] + [(*form, GREY) for form in GREY_FORMS.items()],
    ids=[*COLOUR_FORMS, *(f"grey {name}" for name in GREY_FORMS)],
)
def test_every_lossless_form_gives_the_same_pixels(tmp_path, name, write, expected):
    write(tmp_path / name)
    assert (read_image(tmp_path / name).pixels[0] == np.atleast_3d(expected)).all()
    assert (read_image(tmp_path / name, 32).pixels == scan_from_array(expected, 32).pixels).all()


@pytest.mark.parametrize("array", [COLOUR / 255, COLOUR.astype(np.float32), COLOUR.astype(int), WIDE * 257])
def test_arrays_of_any_type_give_the_same_pixels(array):
    assert (scan_from_array(array).pixels[0] == COLOUR).all()


@pytest.mark.parametrize("array", [np.zeros((3, 40, 40)), np.zeros(5), np.zeros((0, 4)), np.full((4, 4), "a")])
def test_an_array_that_is_no_picture_is_refused(array):
    with pytest.raises(InputError):
        scan_from_array(array)


@pytest.mark.parametrize("picture", [COLOUR, GREY, photograph(300, 500)])
def test_resizing_agrees_with_pillow(picture):
    expected = np.atleast_3d(Image.fromarray(picture).resize((56, 56), Image.Resampling.BILINEAR))
    assert np.abs(scan_from_array(picture, 56).pixels[0].astype(int) - expected).max() <= 1


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(tmp_path, suffix, orientation):
    path = save(tmp_path / f"a{suffix}", COLOUR, exif=exif(orientation))
    with Image.open(save(tmp_path / f"plain{suffix}", COLOUR)) as plain:
        expected = Image.fromarray(np.array(plain))
    expected.getexif()[0x0112] = orientation
    expected = np.array(ImageOps.exif_transpose(expected))
    scan = read_image(path)
    assert np.array_equal(scan.pixels[0], expected)
    assert scan.geometry.shape == (1, *expected.shape[:2])


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_jpeg_decoded_at_reduced_size_stays_in_place(tmp_path, orientation):
    path = save(tmp_path / "a.jpg", photograph(521, 649), exif=exif(orientation), quality=95)  # One past a block.
    full, reduced = read_image(path), read_image(path, 32)
    assert reduced.geometry.shape == full.geometry.shape
    assert np.abs(reduced.pixels.astype(int) - scan_from_array(full.pixels[0], 32).pixels).mean() < 0.5


def test_cmyk_jpeg_has_its_colours(tmp_path):
    assert (
        np.abs(read_image(save(tmp_path / "a.jpg", COLOUR, "CMYK", quality=95)).pixels[0] - WIDE.astype(int)).mean() < 2
    )


def test_a_12_bit_camera_keeps_its_levels(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", WIDE * 16 + np.random.default_rng(0).integers(0, 16, WIDE.shape, np.uint16))
    pixels = read_image(tmp_path / "a.tif").pixels
    assert len(np.unique(pixels)) > 200
    assert np.corrcoef(pixels.ravel(), COLOUR.ravel())[0, 1] > 0.999


def test_one_hot_pixel_does_not_darken_a_16_bit_picture(tmp_path):
    values = WIDE[..., 1] * 7 + 300
    values[0, 0] = 65535
    assert read_image(save(tmp_path / "a.png", values)).pixels.std() > 40


def test_what_is_transparent_is_black(tmp_path):
    alpha = np.full_like(GREY, 200)
    alpha[:10] = 0
    pixels = read_image(save(tmp_path / "a.png", np.dstack([COLOUR, alpha]))).pixels[0]
    assert not pixels[:10].any()
    assert (pixels[10:] == COLOUR[10:]).all()


def test_a_tiff_stack_is_a_volume_and_a_preview_is_not(tmp_path):
    save(tmp_path / "preview.tif", GREY, save_all=True, append_images=[Image.new("L", (8, 6))])
    save(tmp_path / "stack.tif", GREY, save_all=True, append_images=[Image.fromarray(255 - GREY)])
    preview, stack = find_images(tmp_path).sources
    assert (preview.is_volume, stack.is_volume) == (False, True)
    assert np.array_equal(read_image(preview).pixels[..., 0], [GREY])
    assert np.array_equal(read_image(stack).pixels[..., 0], [GREY, 255 - GREY])


def test_an_animation_is_refused(tmp_path):
    save(tmp_path / "a.gif", GREY, save_all=True, append_images=[Image.fromarray(255 - GREY)])
    with pytest.raises(InputError, match="animation"):
        read_image(tmp_path / "a.gif")


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp", ".tif", ".webp"])
@pytest.mark.parametrize("kept", [0.01, 0.3, 0.9])
@pytest.mark.parametrize("size", [None, 8])
def test_a_cut_off_picture_is_refused_in_one_line(tmp_path, suffix, kept, size):
    path = save(tmp_path / f"a{suffix}", COLOUR)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=rf"^{re.escape(str(path))}: [^\n]*cut off[^\n]*$"):
        read_image(path, size)


@pytest.mark.parametrize(("content", "cause"), [(b"", "is empty"), (b"<html>", "is not a PNG"), (None, "No such file")])
def test_what_is_no_image_is_refused_with_its_cause(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("side", [13_000, 100_000])
def test_a_huge_picture_is_refused_from_its_header(tmp_path, side, recwarn):
    content = bytearray(save(tmp_path / "a.png", GREY).read_bytes())
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    (tmp_path / "a.png").write_bytes(content)
    with pytest.raises(InputError, match="limit of 160 megapixels"):
        read_image(tmp_path / "a.png")
    assert not recwarn
