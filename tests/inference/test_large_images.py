"""What keeps a huge picture small in memory does not change its mask."""

import tracemalloc

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image, ImageOps
from scipy import ndimage
from torch.nn import functional as F

from monai_fss import InputError
from monai_fss.data import read_image
from monai_fss.networks import tiles
from monai_fss.transforms.restore import clean_up, restore_mask, restore_probabilities
from tests.masks import dice


def peak_bytes(work):
    """Of NumPy's arrays and Python's objects."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def field(shape, seed=0):
    smooth = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), 4, axes=(-2, -1))
    return (4 * smooth / smooth.std() - 3).astype(np.float32)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("seed", range(12))
def test_tiles_show_the_image_as_if_it_were_resized_whole(seed):
    generator = np.random.default_rng(seed)
    tile, shape = generator.uniform(20, 110), generator.integers(10, 300, 2)
    image = torch.from_numpy(generator.integers(256, size=(3, *shape), dtype=np.uint8))
    size = [round(length * 32 / tile) for length in shape]
    expected = F.interpolate(image[None].float(), size, mode="bilinear", antialias=True)[0]
    tiler = tiles.Tiler(torch.nn.Identity(), tile, 32, batch=3)
    assert torch.allclose(tiler.at_working_scale(image.float()), expected, atol=0.02)
    assert torch.allclose(tiler.at_working_scale(image), expected, atol=1.01)  # bytes are rounded twice
    assert torch.allclose(torch.jit.script(tiler)(image[None] / 255), tiler(image[None] / 255), atol=1e-5)


@pytest.mark.parametrize("labels", [1, 2])
def test_half_precision_keeps_the_mask(labels, monkeypatch):
    image, shape = torch.from_numpy(field((labels, 200, 300))), (1, 260, 390)
    whole = tiles.Tiler(torch.nn.Identity(), 32, 32).at_working_scale(image)
    monkeypatch.setattr(tiles, "MOST_FLOATS", 1000)
    halved = tiles.Tiler(torch.nn.Identity(), 32, 32).at_working_scale(image)
    expected = restore_mask(clean_up(whole, [True] * labels), shape, range(1, labels + 1))
    probabilities = restore_probabilities(whole, shape)
    monkeypatch.setattr("monai_fss.io.sampling.PIXELS_AT_ONCE", 5000)
    found = restore_mask(clean_up(halved, [True] * labels), shape, range(1, labels + 1))
    assert (halved.dtype, whole.dtype) == (torch.float16, torch.float32)
    assert all(dice(found == value, expected == value) > 0.999 for value in range(1, labels + 1))
    assert np.abs(restore_probabilities(halved, shape) - probabilities).max() < 1e-3


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "lzw.tif", "a.bmp", "a.webp"])
@pytest.mark.parametrize(("mode", "orientation"), [("L", 1), ("RGB", 1), ("RGB", 6), ("RGB", 3)])
def test_a_picture_that_is_read_as_a_huge_one_is_pillows(name, mode, orientation, tmp_path, monkeypatch):
    monkeypatch.setattr("monai_fss.io.images.pictures.HUGE_PIXELS", 1000)
    for module in ("sampling", "images.pictures"):
        monkeypatch.setattr(f"monai_fss.io.{module}.PIXELS_AT_ONCE", 1000)
    pixels = np.random.default_rng(0).integers(256, size=(101, 67, 3), dtype=np.uint8)
    tags, options = Image.Exif(), {"compression": "tiff_lzw"} if name == "lzw.tif" else {}
    tags[ExifTags.Base.Orientation] = orientation
    Image.fromarray(pixels).convert(mode).save(tmp_path / name, exif=tags, **options)
    expected = ImageOps.exif_transpose(Image.open(tmp_path / name))
    assert np.array_equal(read_image(tmp_path / name).pixels.squeeze(), expected)


def test_a_huge_stack_keeps_each_page_and_a_cut_off_picture_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("monai_fss.io.images.pictures.HUGE_PIXELS", 1000)
    pages = np.random.default_rng(0).integers(256, size=(3, 101, 67, 3), dtype=np.uint8)
    first, *others = map(Image.fromarray, pages)
    first.save(tmp_path / "a.tif", save_all=True, append_images=others)
    assert np.array_equal(read_image(tmp_path / "a.tif").pixels, pages)
    first.save(path := tmp_path / "a.png")
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(InputError, match="cut off"):
        read_image(path)


def test_a_picture_of_floats_is_scaled_without_a_copy_in_doubles(tmp_path):
    Image.fromarray(np.tile(field((100, 100)), (50, 50))).save(tmp_path / "a.tif")
    assert peak_bytes(lambda: read_image(tmp_path / "a.tif", 224)) < 5000**2 * 8
