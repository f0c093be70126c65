import numpy as np
import pytest
import torch

from monai_fss.networks.scale import Scale


def discs(side, radius, pitch):
    rows, columns = np.indices((side, side)) % pitch - pitch // 2
    return torch.from_numpy(np.hypot(rows, columns) < radius).byte()[None]


def test_a_large_object_is_viewed_whole():
    scale = Scale.of_masks(discs(1000, 250, 1000))
    assert scale == Scale() and not scale.looks_closer


def test_a_small_object_gets_a_close_view_of_about_twice_its_width():
    scale = Scale.of_masks(discs(1000, 50, 1000))
    assert not scale.tile and scale.looks_closer and scale.close == pytest.approx(0.22, abs=0.005)


@pytest.mark.parametrize(("side", "radius"), [(768, 9), (1000, 14), (2000, 30)])
def test_tiles_bring_many_small_cells_to_one_size(side, radius):
    assert radius * 224 / Scale.of_masks(discs(side, radius, side // 10)).tile == pytest.approx(10, rel=0.05)


def test_thin_lines_are_tiled_and_enlarged_only_a_little():
    lines = torch.zeros(1, 600, 600, dtype=torch.uint8)
    lines[:, ::40] = 1
    assert 224 / Scale.of_masks(lines).tile == pytest.approx(2)


def test_an_image_of_about_a_tile_is_not_tiled():
    assert not Scale.of_masks(discs(140, 2, 20)).tile


def test_labels_that_touch_count_as_thin_objects():
    stripes = (torch.arange(800) // 6 % 2 + 1).expand(1, 800, 800)
    assert Scale.of_masks(stripes).tile and not Scale.of_masks(stripes > 0).tile


def test_an_empty_mask_has_no_say():
    assert Scale.of_masks(torch.zeros(2, 50, 50)) is None
    assert Scale.from_votes(Scale(tile=300).votes - Scale(tile=300).votes) == Scale()


def test_most_supports_decide_by_their_geometric_mean():
    tiled, close = Scale(tile=200).votes + Scale(tile=800).votes, Scale(close=0.1).votes + Scale(close=0.4).votes
    assert Scale.from_votes(tiled + Scale().votes) == Scale(tile=400)
    assert Scale.from_votes(close + Scale(tile=200).votes) == Scale(close=0.2)
