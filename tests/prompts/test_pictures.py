"""Clicks and boxes on pictures whose objects are known."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from monai_fss import Segmenter
from monai_fss.acceleration.sam import AcceleratedSam
from monai_fss.errors import InputError
from monai_fss.networks import sam
from monai_fss.prompts.plane import Plane
from monai_fss.prompts.views import Views, load_sam
from tests.label.scenes import save, scene
from tests.masks import dice

PIXELS, TRUTH = scene(0)


@pytest.fixture(scope="module")
def unsupported():
    return Segmenter(device="cpu")


@pytest.fixture(scope="module")
def discs():
    return Segmenter([(pixels, mask == 1) for pixels, mask in map(scene, (1, 2))], device="cpu")


def middle(value):
    return [np.argwhere(np.equal(TRUTH, value)).mean(axis=0)[::-1].round().tolist()]


def box(value):
    return Image.fromarray(np.equal(TRUTH, value)).getbbox()


@pytest.mark.parametrize("value", [1, 2])
def test_with_no_support_a_click_or_a_box_outlines_its_object(unsupported, value):
    assert dice(unsupported(PIXELS, foreground=middle(value)).mask, np.equal(TRUTH, value)) > 0.95
    result, (x0, y0, x1, y1) = unsupported(PIXELS, box=box(value)), box(value)
    assert dice(result.mask, np.equal(TRUTH, value)) > 0.95 and result.mask.sum() == result.mask[y0:y1, x0:x1].sum()
    assert np.array_equal(result.probabilities[0] > 0.5, result.mask > 0) and 0.5 < result.confidence <= 1


def test_a_click_adds_or_removes_one_object_and_leaves_the_other(discs):
    proposal = discs(PIXELS).mask > 0
    assert dice(proposal, TRUTH == 1) > 0.9
    both = discs(PIXELS, foreground=middle(2)).mask > 0
    assert dice(both & ~proposal, TRUTH == 2) > 0.95 and both[proposal].all()
    assert np.array_equal(discs(PIXELS, foreground=middle(2), background=middle(1)).mask > 0, both & ~proposal)
    assert np.array_equal(discs(PIXELS, foreground=middle(1), background=middle(2)).mask > 0, proposal)


def test_a_box_removes_what_is_outside_it(discs):
    assert dice(discs(PIXELS, box=box(2)).mask, TRUTH == 2) > 0.95


@settings(derandomize=True, deadline=None, max_examples=8)
@given(st.dictionaries(st.tuples(st.integers(0, 9), st.integers(0, 5)), st.booleans(), min_size=1, max_size=6))
def test_every_click_ends_on_its_own_side(discs, clicks):
    points = {side: [[20 * x + 5, 20 * y + 5] for (x, y), on in clicks.items() if on == side] for side in (True, False)}
    mask = discs(PIXELS, foreground=points[True], background=points[False]).mask > 0
    assert all(mask[y, x] == side for side in points for x, y in points[side])


def test_the_mask_does_not_depend_on_earlier_calls_which_only_save_time(unsupported, monkeypatch):
    on, off = [*middle(1), [100, 60]], [[5, 5], [middle(1)[0][0] + 20, middle(1)[0][1]]]
    at_once = unsupported(PIXELS, foreground=on, background=off).mask
    unsupported(scene(1)[0], box=(10, 10, 90, 90))
    for count in (1, 2):
        unsupported(PIXELS, foreground=on[:count])
        stepwise = unsupported(PIXELS, foreground=on[:count], background=off[:count]).mask
    assert np.array_equal(stepwise, at_once)
    monkeypatch.setattr(sam.Sam, "decode", None)
    assert np.array_equal(unsupported(PIXELS.copy(), foreground=on, background=off).mask, at_once)


def test_an_array_that_was_changed_in_place_is_another_image(unsupported):
    pixels = PIXELS.copy()
    unsupported(pixels, box=box(1))
    pixels[:] = PIXELS[:, ::-1]
    x0, y0, x1, y1 = box(1)
    assert dice(unsupported(pixels, box=(200 - x1, y0, 200 - x0, y1)).mask, TRUTH[:, ::-1] == 1) > 0.95


def test_a_small_object_in_a_large_photograph_is_outlined_at_its_own_size(unsupported):
    pixels = np.pad(PIXELS, ((1500, 380), (300, 2500), (0, 0)), "edge")
    truth = np.pad(TRUTH == 2, ((1500, 380), (300, 2500)))
    assert dice(unsupported(pixels, box=np.add(box(2), [300, 1500] * 2)).mask, truth) > 0.95


def test_a_prompted_mask_is_saved_and_each_label_can_be_corrected(tmp_path):
    segmenter = Segmenter([scene(1), scene(2)], {1: "disc", 2: "square"}, output=tmp_path / "out", device="cpu")
    path = save(tmp_path / "a.png", PIXELS)
    before = segmenter(path).mask
    assert np.array_equal(segmenter(path, background=middle(2)).mask, before * (before == 1))
    assert np.array_equal(Image.open(tmp_path / "out/masks/a.png"), before * (before == 1))
    assert dice(segmenter(path, foreground=middle(2), label="disc").mask == 1, TRUTH > 0) > 0.93
    with pytest.raises(InputError, match="one of disc, square"):
        segmenter(path, foreground=middle(2), label="star")


@pytest.mark.parametrize(
    ("prompts", "cause"),
    [
        ({"foreground": [(200, 5)]}, "outside the image"),
        ({"foreground": (3, 5)}, "list of"),
        ({"background": [(np.nan, 5)]}, "numbers"),
        ({"foreground": [(1, 1)] * 501}, "limit of 500"),
        ({"box": (0.1, 0.2, 0.7, 0.8)}, "in pixels"),
        ({"box": (300, 0, 400, 50)}, "outside the image"),
        ({"box": (1, 2, 3)}, "x0, y0, x1, y1"),
    ],
)
def test_faulty_prompts_are_refused(unsupported, prompts, cause):
    with pytest.raises(InputError, match=cause):
        unsupported(PIXELS, **prompts)


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setattr(sam, "is_installed", lambda: False)
    with pytest.raises(InputError, match="pip install transformers"):
        AcceleratedSam()


@torch.no_grad()
def test_the_fast_sam_outlines_as_transformers_own_does():
    from transformers import Sam2Config, Sam2Model

    fast, size = load_sam(torch.device("cpu")), sam.SIZE
    config = Sam2Config.from_pretrained(fast.folder)
    config.prompt_encoder_config.image_size = size
    config.vision_config.backbone_feature_sizes = [[size // step] * 2 for step in (4, 8, 16)]
    model = Sam2Model.from_pretrained(fast.folder, config=config, use_kernels=False)
    view = torch.tensor(np.asarray(Image.fromarray(PIXELS).resize((size, size)))).permute(2, 0, 1)[None] / 255
    place = torch.tensor(middle(1)) / torch.tensor([200, 120])
    normalised = (view - torch.tensor([0.485, 0.456, 0.406])[:, None, None]) / torch.tensor([0.229, 0.224, 0.225])[
        :, None, None
    ]
    expected = model(normalised, input_points=size * place[None, None] - 0.5).pred_masks[0, 0]
    exact = fast.decode(sam.Sam.embed(fast, view), place, torch.tensor([1]), None, several=True)[0]
    assert torch.allclose(exact, expected, atol=1e-3)
    logits, quality = fast.decode(fast.embed(view), place, torch.tensor([1]), None, several=True)
    assert dice(logits[quality.argmax()] > 0, expected[quality.argmax()] > 0) > 0.98


def test_a_click_on_a_hole_takes_the_hole_and_leaves_its_object():
    rows, columns = np.indices(TRUTH.shape)
    (x, y), pixels = middle(1)[0], PIXELS.copy()
    pixels[hole := np.hypot(rows - y, columns - x) < 9] = 20
    plane = Plane(Views(pixels, torch.device("cpu")), TRUTH == 1)
    plane.click(int(y), int(x), False)
    assert dice(plane.mask, (TRUTH == 1) & ~hole) > 0.95 and plane.mask[hole].mean() < 0.3
