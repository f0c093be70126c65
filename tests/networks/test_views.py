import numpy as np
import pytest
import torch
from PIL import Image
from scipy import ndimage

from monai_fss.networks.scale import Scale
from monai_fss.networks.support_views import MOST_TILES, Masks, support_views
from monai_fss.networks.views import take_view, window


def texture(shape, grain):
    noise = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=shape), grain)
    return (noise / noise.std()).astype(np.float32)


def view_of(image, centre, side, degrees=0.0, as_floats=lambda crop: crop):
    return take_view(
        torch.from_numpy(image)[None], window(torch.tensor([centre]), torch.tensor([side]), degrees)[0], as_floats
    )[0]


@pytest.mark.parametrize("shape", [(100, 130), (600, 400), (1500, 2000)])
@pytest.mark.parametrize(("centre", "side"), [((0.0, 0.0), 1.0), ((0.31, -0.43), 0.4), ((-0.8, 0.8), 0.2)])
def test_a_view_is_pillows_crop(shape, centre, side):
    """The texture's spread is 1, and half a pixel of the view, or of a small image, would be an error of 0.07."""
    image = texture(shape, np.maximum(np.multiply(shape, side / 224), 1) * 4)
    box = [
        (at + sign * side + 1) / 2 * length for sign in (-1, 1) for at, length in zip(centre, shape[::-1], strict=True)
    ]
    expected = Image.fromarray(image).resize((224, 224), Image.Resampling.BILINEAR, np.round(box, 6).tolist())
    assert np.abs(view_of(image, centre, side).numpy() - expected).mean() < 0.02


def test_a_rotated_view_is_pillows():
    image = texture((448, 448), 4)
    expected = Image.fromarray(image).rotate(12, Image.Resampling.BILINEAR).crop((112, 112, 336, 336))
    np.testing.assert_allclose(view_of(image, (0.0, 0.0), 0.5, 12.0), expected, atol=1e-3)


def test_fine_stripes_do_not_alias_and_only_the_window_is_read():
    stripes, read = np.indices((2000, 2000), np.uint8)[1] % 2, []
    view = view_of(stripes, (0.2, 0.1), 0.45, as_floats=lambda crop: read.append(crop.numel()) or crop.float())
    assert (view - 0.5).abs().max() < 0.05 and sum(read) < 0.21 * stripes.size


@pytest.mark.parametrize("scale", [Scale(), Scale(tile=172), Scale(tile=500)])
def test_a_supports_masks_stay_on_its_objects(scale):
    values = np.digitize(texture((300, 420), 12), [0.5, 1.2]).astype(np.uint8)
    planes = torch.from_numpy(values)[None, None]
    views = list(support_views(255 * (planes == 2).byte(), Masks(planes, (1, 2)), scale, 10))
    assert any(masks[1].any() for _, masks in views)
    for view, masks in views:
        assert ((view[0] > 0.5) != (masks[1] > 0.5)).float().mean() < 0.01


def test_a_large_support_gives_a_bounded_number_of_tiles_and_keeps_its_rare_objects():
    planes = torch.zeros(1, 1, 3000, 3000, dtype=torch.uint8)
    planes[..., 2900:2910, 100:110] = planes[..., 1280:1290, 2300:2310] = 1
    areas = [masks.sum() for _, masks in support_views(planes, Masks(planes, (1,)), Scale(tile=224), 10)]
    assert len(areas) == MOST_TILES and sum(areas) >= 200
