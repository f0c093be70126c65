"""Making a volume's slices agree, on logits that are known."""

import pytest
import torch
from torch.nn import functional as F

from monai_fss.inference.volumes.organs import settle
from monai_fss.inference.volumes.shape import centres, place
from monai_fss.inference.volumes.slices import Responses
from monai_fss.networks.head import Prediction
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.sums import SHAPE_GRID
from tests.masks import dice, ellipsoid

SHAPE = ellipsoid((SHAPE_GRID,) * 3).float()[None]
SIZE = (24, 64, 64)
ORGAN = ellipsoid(SIZE, (0.4, -0.3, 0), (0.4, 0.3, 0.4))
OTHER = ellipsoid(SIZE, (-0.55, 0.4, 0), (0.4, 0.4, 0.5))


def settled(
    outline,
    responding,
    *,
    presence=6.0,
    cosines=0.8,
    greys=0,
    one_piece=True,
    shape=None,
    thickness=3.0,
    size=0,
    side=0,
):
    """The mask of one label, from its (D, s, s) outline and the share of its supports' response that each voxel has."""
    prototype, depth = Prototype((1,) * 4), len(outline)
    prototype.context[:, 3], prototype.one_piece, prototype.sizes = 1, [one_piece], [size]
    prototype.sides = [side]
    if shape is not None:
        prototype.volume_shape = shape
    cells = F.pixel_unshuffle(2 * F.adaptive_avg_pool2d(responding[:, None].float(), 32) - 1, 2)[:, None]
    each = torch.ones(depth)
    slices = Prediction(outline[:, None].clone(), (presence * each)[:, None], each[:, None], each)
    greys = (greys * torch.ones_like(outline)).byte()
    settle(slices, Responses(cells, cosines * each), greys, (thickness, 64, 64), prototype)
    return slices.outline[:, 0] > 0


def sure(mask):
    return torch.where(mask, 7.0, -7.0)


@pytest.mark.parametrize("centre", [(0.1, -0.1, 0.05), (0, 0.6, -0.5)])
def test_a_shape_is_placed_on_a_moved_and_stretched_copy(centre):
    target = ellipsoid(SIZE, centre, (0.66, 0.3, 0.4))
    with torch.inference_mode():
        placed = place(SHAPE.clone(), target.float())
    assert dice(placed.on_slices(0, centres(24), 64) > 0.5, target) > 0.9


def test_slices_that_the_decoder_doubts_are_bridged():
    target, presence = ellipsoid(SIZE, (0.1, 0.1, 0)), torch.full((24,), 6.0)
    presence[10:15] = -2
    assert dice(target & (presence > 0)[:, None, None], target) < 0.7
    assert dice(settled(sure(target), target, presence=presence, shape=SHAPE), target) > 0.9


@pytest.mark.parametrize("one_piece", [True, False])
def test_a_larger_look_alike_goes_if_the_supports_show_one_piece_and_no_such_slices(one_piece):
    cosines = torch.where(torch.arange(24) < 11, 0.7, 0.85)
    mask = settled(sure(ORGAN | OTHER), ORGAN | OTHER, cosines=cosines, one_piece=one_piece)
    assert OTHER.sum() > ORGAN.sum() and dice(mask, ORGAN if one_piece else ORGAN | OTHER) > 0.95


def test_a_weak_component_goes():
    outline = torch.where(OTHER, 2.0, sure(ORGAN))
    assert dice(settled(outline, ORGAN + 0.5 * OTHER), ORGAN) > 0.95


@pytest.mark.parametrize("slices", [1, 2, 6])
@pytest.mark.parametrize("thickness", [1.0, 8.0])
def test_a_second_sure_lesion_stays_however_thin(slices, thickness):
    target = ellipsoid(SIZE)
    lesion = torch.zeros_like(target)
    lesion[3 : 3 + slices, 4:12, 4:12] = True
    mask = settled(
        sure(target | lesion), target | lesion, greys=200 * (target | lesion), shape=SHAPE, thickness=thickness
    )
    assert torch.equal(mask[:, :14, :14], lesion[:, :14, :14]) and dice(mask, target | lesion) > 0.95


@pytest.mark.parametrize(("outline", "response", "presence"), [(7.0, 0.12, 1.0), (7.0, 1.0, -3.0), (-3.0, 0.3, 6.0)])
def test_an_absent_organ_is_not_invented(outline, response, presence):
    target = ellipsoid(SIZE)
    assert not settled(torch.where(target, outline, -7.0), response * target, presence=presence, shape=SHAPE).any()


def test_the_volumes_own_grey_levels_draw_a_vague_outline():
    target, moved = (ellipsoid(SIZE, (0, 0, shift), (0.6, 0.4, 0.4)) for shift in (0, 0.12))
    outline = torch.where(target == moved, sure(target), sure(moved) / 7)
    responding = (target.float() + moved) / 2
    plain, with_edge = (dice(settled(outline, responding, greys=each), target) for each in (0, 200 * target))
    assert 1 - with_edge < (1 - plain) / 2


def test_the_supports_size_moves_a_vague_outline_but_not_a_sure_one():
    target = ellipsoid(SIZE)
    vague, size = 4 * F.avg_pool2d(target.float(), 9, 1, 4) - 2, 3.0 * int(target.sum())
    small, unknown, large = (settled(vague, vague / 4 + 0.5, size=each).sum() for each in (size / 4, 0, size * 4))
    assert 1.1 * small < unknown < large / 1.1
    for each in (size / 100, size * 100):
        assert dice(settled(sure(target), target, size=each), target) > 0.99


@pytest.mark.parametrize("side", [-1, 0, 1])
def test_of_twin_organs_only_that_on_the_supports_side_stays_but_a_lone_one_stays_anywhere(side):
    left, right = (ellipsoid(SIZE, (0, 0, at), (0.6, 0.3, radius)) for at, radius in ((-0.5, 0.3), (0.5, 0.22)))
    expected = {-1: left, 0: left | right, 1: right}[side]
    assert dice(settled(sure(left | right), left | right, side=side), expected) > 0.95
    assert dice(settled(sure(left), left, side=side), left) > 0.95
