import numpy as np
import pytest
from scipy.special import expit, logit

from monai_fss import Segmenter
from monai_fss.inference.confidence import Calibration, assess, fit_offset, support_advice


def judged(peaks, quality=0.97, likeness=1.0, **calibration):
    logits = np.stack([np.float32([[-9, peak], [-9, -9]]) for peak in np.atleast_1d(peaks)])
    return assess(logits, np.broadcast_to(quality, len(logits)), likeness, Calibration(**calibration))


def test_a_sure_outline_that_the_decoder_trusts_is_ok():
    assessment = judged(8)
    assert assessment.confidence > 0.9 and (assessment.reason, assessment.unlike) == (None, False)


@pytest.mark.parametrize("doubt", [{"quality": 0.6}, {"peaks": 1.0}, {"offset": -2}])
def test_a_poor_outline_a_doubtful_object_or_a_hard_task_is_reviewed(doubt):
    assessment = judged(**{"peaks": 8} | doubt)
    assert assessment.confidence < 0.75 and assessment.reason == "the outline is uncertain"


def test_an_empty_mask_is_reviewed_unless_some_supports_are_empty():
    assert (judged(-3).confidence, judged(-3).reason) == (0, "no object was found")
    barely, surely = (judged(peak, 0.1, lacking=[True]) for peak in (-0.1, -5))
    assert surely.reason is None and 0.8 < surely.confidence < 0.9
    assert barely.reason == "an object was nearly found" and barely.confidence < 0.6


def test_an_unlike_image_is_reviewed_however_crisp_its_outline():
    assessment = judged(8, likeness=0.0)
    assert (assessment.reason, assessment.unlike) == ("the image is unlike the support", True)
    assert assessment.confidence <= 0.5


def test_a_missing_label_counts_only_if_every_support_shows_it():
    mean = (judged(8).confidence + judged(8, 0.9).confidence) / 2
    allowed, missed = (judged([8, 8, -3], [0.97, 0.9, 0.1], lacking=[False, False, each]) for each in (True, False))
    assert allowed.confidence == pytest.approx(mean) and allowed.reason is None
    assert missed.confidence == pytest.approx(2 / 3 * mean) and "every support shows" in missed.reason


def test_labels_that_are_named_but_not_yet_taught_change_nothing():
    assert judged(8, lacking=[False, True]) == judged(8)


@pytest.mark.parametrize("true", [-1.0, 0.0, 0.7])
def test_many_supports_give_the_true_offset_and_few_only_a_part_of_it(true):
    confidences = np.random.default_rng(0).uniform(0.5, 0.95, 2000)
    pairs = list(zip(confidences, expit(logit(confidences) + true), strict=True))
    assert fit_offset(pairs) == pytest.approx(true, abs=0.01)
    assert abs(fit_offset(pairs[:3])) <= abs(true) / 2 + 1e-9 and fit_offset([]) == 0


def test_supports_with_no_annotation_pass_nothing_as_ok(shared_data):
    images = sorted((shared_data / "wbc/images").iterdir())
    result = Segmenter([(image, None) for image in images[:2]])(images[0])
    assert result.status == "review" and "no support has a mask" in result.message and result.confidence <= 0.5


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
