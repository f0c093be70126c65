import numpy as np
import pytest
from scipy import ndimage

from monai_fss import Segmenter
from monai_fss.inference.confidence import assess, support_advice

DEPTH = 25 - np.hypot(*(np.indices((112, 112)) - 56.0))  # pixels inside a disk's outline


def judged(logits, likeness=1.0, depth=DEPTH):
    """Assess (L, s, s[, D]) logits on an image of a dark disk, with the mask that they give."""
    slices = np.moveaxis(logits.reshape(*logits.shape[:3], -1), -1, 0)
    mask = np.where(slices.max(axis=1) > 0, 1 + slices.argmax(axis=1), 0).astype(np.uint8)
    noise = np.random.default_rng(0).integers(20, size=(112, 112, 3))
    pixels = np.broadcast_to(
        (np.where(depth > 0, 60, 190)[..., None] + noise).astype(np.uint8), (len(mask), 112, 112, 3)
    )
    return assess(logits, likeness, pixels, mask.repeat(3, axis=2), range(1, len(logits) + 1))


def logits_of(depth, slope=2.0):
    return (slope * depth).clip(-5, 5).astype(np.float32)[None]


def test_a_crisp_outline_on_an_edge_is_trusted():
    assessment = judged(logits_of(DEPTH))
    assert assessment.confidence > 0.9
    assert (assessment.reason, assessment.unlike) == (None, False)


def test_confidence_falls_as_the_outline_blurs_or_leaves_the_edge():
    blurred = [judged(logits_of(DEPTH, slope)).confidence for slope in (2, 0.2, 0.01)]
    moved = [judged(logits_of(ndimage.shift(DEPTH, (0, by), mode="nearest"))).confidence for by in (0, 4, 12)]
    for confidences in (blurred, moved):
        assert confidences[0] > confidences[1] > confidences[2]


def test_a_faint_outline_round_nothing_is_reviewed():
    assert judged(logits_of(DEPTH, 0.02), depth=np.zeros_like(DEPTH)).reason == "the outline is uncertain"


def test_an_empty_mask_is_reviewed():
    assessment = judged(logits_of(DEPTH - 99))
    assert (assessment.confidence, assessment.reason) == (0, "no object was found")


def test_a_mask_of_everything_is_reviewed():
    assert judged(logits_of(DEPTH + 99)).reason == "the outline is uncertain"


def test_an_unlike_image_is_reviewed_however_crisp_its_outline():
    assessment = judged(logits_of(DEPTH), likeness=0.0)
    assert (assessment.reason, assessment.unlike) == ("the image is unlike the support", True)
    assert assessment.confidence <= 0.5


def test_labels_are_averaged_and_absent_ones_left_out():
    crisp, absent = logits_of(DEPTH), logits_of(DEPTH - 99)
    faint = logits_of(8 - np.hypot(*(np.indices((112, 112)) - 12.0)), 0.02)
    both = judged(np.concatenate([crisp, faint, absent])).confidence
    assert both == pytest.approx((judged(crisp).confidence + judged(faint).confidence) / 2)


def test_a_volume_is_judged_on_the_slices_that_hold_its_object():
    volume = np.full((1, 112, 112, 200), -5, np.float32)
    volume[..., 101:103] = logits_of(DEPTH, 0.3)[..., None]
    assert judged(volume).confidence == pytest.approx(judged(logits_of(DEPTH, 0.3)).confidence, abs=1e-3)


def test_a_support_is_advised_only_where_many_images_are_unlike():
    assert support_advice(0, 0, built_in=True) is None
    assert support_advice(2, 100, built_in=True) is None
    assert "A support is needed" in support_advice(1, 1, built_in=True)


def test_x_rays_are_reviewed_and_the_summary_asks_for_a_support(shared_data, tmp_path):
    (tmp_path / "in").mkdir()
    for image in sorted((shared_data / "cxr_lungs/images").iterdir())[:4]:
        (tmp_path / "in" / image.name).symlink_to(image)
    segmenter = Segmenter(output=tmp_path / "out")
    for summary in (segmenter.segment_folder(tmp_path / "in") for _ in ("fresh", "resumed")):
        assert summary.counts == {"review": 4}
        assert "A support is needed" in str(summary)
        assert "A support is needed" in (tmp_path / "out/report.html").read_text("utf-8")


def test_labels_that_are_named_but_not_yet_taught_change_nothing():
    logits, pixels = logits_of(DEPTH), np.where(DEPTH > 0, 60, 190).astype(np.uint8)[None, ..., None]
    mask = (logits > 0).astype(np.uint8)
    assert assess(logits, 1.0, pixels, mask, [1, 2]) == assess(logits, 1.0, pixels, mask, [1])


def test_a_crisp_outline_is_reviewed_where_the_object_may_be_absent():
    sure = logits_of(DEPTH)
    doubtful = judged(np.minimum(sure, 1.5))  # as the logit of presence caps them
    assert judged(sure).reason is None and doubtful.reason == "the outline is uncertain"
