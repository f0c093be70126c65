import numpy as np
import pytest
import torch
from PIL import Image

from monai_fss.networks.tiles import Tiler, cut_tile

SIZES = [(1, 1), (5, 90), (31, 32), (32, 32), (33, 61), *np.random.default_rng(0).integers(2, 200, (8, 2)).tolist()]


@pytest.mark.parametrize("size", SIZES)
def test_an_identity_view_gives_the_image_back(size):
    images, shapes = torch.rand(2, 3, *size, generator=torch.Generator().manual_seed(0)), []

    def view(tiles):
        shapes.append(tiles.shape)
        return tiles

    torch.testing.assert_close(Tiler(view, 32, 32, batch=3)(images), images, atol=1e-6, rtol=0)
    assert all(shape[0] <= 3 and shape[1:] == (3, 32, 32) for shape in shapes)


@pytest.mark.parametrize(("tile", "size"), [(64, (75, 50)), (20, (240, 160))])
def test_another_scale_is_the_image_as_pillow_resizes_it(tile, size):
    image = torch.rand(1, 100, 150, generator=torch.Generator().manual_seed(0))
    expected = Image.fromarray(image[0].numpy()).resize(size, Image.Resampling.BILINEAR)
    np.testing.assert_allclose(Tiler(lambda tiles: tiles, tile, 32).at_working_scale(image)[0], expected, atol=1e-4)


def test_tiles_that_disagree_leave_no_seam():
    """Each tile answers 0 or 1 throughout. They overlap by 28 pixels or more."""

    def view(tiles):
        return (torch.arange(len(tiles)) % 2).view(-1, 1, 1, 1) + 0.0 * tiles

    joined = Tiler(view, 224, 224, batch=64)(torch.zeros(1, 1, 616, 616))[0, 0]
    assert joined.min() == 0 and joined.max() == pytest.approx(1)
    assert max(joined.diff(dim=axis).abs().max() for axis in (0, 1)) < 1 / 27


def test_a_small_image_is_continued_as_numpy_mirrors_it():
    image = torch.arange(30).view(2, 3, 5)
    assert np.array_equal(cut_tile(image, 0, 0, 16), np.pad(image, ((0, 0), (0, 13), (0, 11)), "symmetric"))
