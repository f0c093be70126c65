"""Clicks, boxes, label values and the choice of the next sample, without a network."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from monai_fss.errors import InputError
from monai_fss.io.geometry import Geometry
from monai_fss.label.clicks import Prompts, correct
from monai_fss.label.grid import Grid
from monai_fss.label.incoming import read_label, read_prompts
from monai_fss.label.next_sample import most_representative
from tests.label.scenes import HEIGHT, WIDTH, save, scene
from tests.masks import dice

GRID = Grid.of_file(Geometry((1, HEIGHT, WIDTH)))
PIXELS, TRUTH = scene(0)


def after(proposal, **request):
    logits = np.where(proposal, 3.0, -3.0)[None]
    return correct(logits, PIXELS[None], np.array(GRID.geometry.shape), read_prompts(request, GRID))[0] > 0


def middle(value):
    return [np.argwhere(np.equal(TRUTH, value)).mean(axis=0)[::-1].round().tolist()]


def test_one_click_adds_or_removes_an_object():
    assert dice(after(TRUTH == 1, foreground=middle(2)), TRUTH > 0) > 0.95
    assert dice(after(TRUTH > 0, background=middle(2)), TRUTH == 1) > 0.95
    assert np.array_equal(after(TRUTH == 1, foreground=middle(1), background=middle(2)), TRUTH == 1)


@pytest.mark.parametrize("proposal", [TRUTH > 0, TRUTH == 2, TRUTH == 9])
def test_a_box_finds_its_object_and_nothing_outside(proposal):
    disc = np.argwhere(TRUTH == 1)[:, ::-1]
    (x0, y0), (x1, y1) = disc.min(axis=0), disc.max(axis=0)
    mask = after(proposal, roi=[x0, y0, x1, y1])
    assert dice(mask, TRUTH == 1) > 0.9 and mask.sum() == mask[y0 : y1 + 1, x0 : x1 + 1].sum()
    assert np.array_equal(mask, after(proposal, roi=[x1, x0, y1, y0, 1, -1]))


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.dictionaries(st.tuples(st.integers(0, 9), st.integers(0, 5)), st.booleans(), min_size=1, max_size=12))
def test_every_click_ends_on_its_own_side(clicks):
    points = {side: [[20 * x + 5, 20 * y + 5] for (x, y), on in clicks.items() if on == side] for side in (True, False)}
    mask = after(TRUTH == 1, foreground=points[True], background=points[False])
    assert all(mask[y, x] == side for side in points for x, y in points[side])


def test_a_click_in_a_volume_reaches_by_millimetres_not_by_slices():
    prompts = Prompts(np.array([[0.5, 0.5, 0.5]]), np.zeros((0, 3)))
    logits, pixels = np.full((21, 32, 32), -3.0), np.zeros((21, 32, 32, 1), np.uint8)
    thin, thick = (correct(logits, pixels, np.array([21 * mm, 32, 32]), prompts) > 0 for mm in (1, 4))
    assert thin.any(axis=(1, 2)).sum() == thin.any(axis=(0, 2)).sum() > 2 * thick.any(axis=(1, 2)).sum()


@pytest.mark.parametrize(
    ("labels", "drawn", "names", "stored"),
    [
        ({255: "object"}, (1, 1), [], (255, 255)),
        ({1: "mole"}, (255, 0), ["mole"], (1, 0)),
        ({255: "object"}, (1, 1), ["Segment_1"], (255, 255)),
        ({255: "object"}, (2, 0), ["object", "hair"], "segment hair"),
        ({128: "a", 255: "b"}, (255, 128), [], (255, 128)),
        ({128: "a", 255: "b"}, (2, 0), [], (255, 0)),
        ({128: "a", 255: "b"}, (1, 2), ["B", "A"], (255, 128)),
        ({128: "a", 255: "b"}, (7, 0), [], "values 7"),
        ({2: "a", 3: "b"}, (2, 0), [], "values or places"),
    ],
)
def test_a_files_values_become_the_labels_own(tmp_path, labels, drawn, names, stored):
    save(tmp_path / "label.png", np.uint8([0, *drawn])[TRUTH])
    arguments = tmp_path / "label.png", GRID, labels, {"label_info": [{"name": name} for name in names]}
    if isinstance(stored, str):
        with pytest.raises(InputError, match=stored):
            read_label(*arguments)
    else:
        assert np.array_equal(read_label(*arguments)[0], np.uint8([0, *stored])[TRUTH])


def test_the_next_sample_is_from_the_largest_group_without_a_label():
    groups = np.repeat([0, 1, 2], [12, 8, 1])
    looks = np.eye(3)[groups] + np.random.default_rng(0).normal(0, 0.02, (21, 3))
    assert groups[most_representative(looks, 21)] == 0
    assert groups[most_representative(np.vstack([looks, looks[:1]]), 21)] == 1
