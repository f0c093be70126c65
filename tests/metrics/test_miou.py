import numpy as np
import pytest
import torch
from scipy import stats

from monai_fss.metrics import ClassMeanIoU
from monai_fss.metrics.miou import class_miou_interval


def test_pixels_are_summed_within_a_class_before_dividing():
    predicted = torch.tensor([[[1, 0, 0, 0]], [[1, 1, 1, 0]], [[1, 1, 0, 0]]])
    true = torch.tensor([[[1, 0, 0, 0]], [[0, 0, 1, 1]], [[1, 1, 0, 0]]])
    metric = ClassMeanIoU()
    metric(predicted, true, class_id=[7, 7, 2])
    assert metric.aggregate().item() == pytest.approx(((1 + 1) / (1 + 4) + 1) / 2)


@pytest.mark.parametrize("seed", range(3))
def test_batches_lists_and_0_255_masks_agree_with_numpy(seed):
    generator = np.random.default_rng(seed)
    predicted, true = generator.random((2, 12, 1, 5, 6)) < generator.random((2, 12, 1, 1, 1))
    classes = generator.integers(4, size=12)
    ious = [(predicted & true)[classes == c].sum() / (predicted | true)[classes == c].sum() for c in set(classes)]
    predicted, true, classes = map(torch.tensor, (predicted, 255 * true, classes))
    metric = ClassMeanIoU()
    metric(predicted[:5], true[:5], class_id=classes[:5])
    metric(list(predicted[5:]), list(true[5:]), class_id=list(classes[5:]))
    assert metric.aggregate().item() == pytest.approx(np.mean(ious))


def test_classes_are_required():
    with pytest.raises(ValueError, match="class_id"):
        ClassMeanIoU()(torch.ones(2, 1, 3), torch.ones(2, 1, 3))


def test_the_interval_is_scipys_bootstrap_within_classes():
    generator = np.random.default_rng(0)
    classes = generator.permutation(np.repeat([0, 1, 2], [20, 30, 40]))
    intersections = 30 * classes + generator.integers(40, size=90)
    counts = torch.tensor(np.stack([classes, intersections, np.full(90, 100)], 1))
    samples = [intersections[classes == c] / 100 for c in range(3)]
    expected = stats.bootstrap(
        samples, lambda *parts, axis: sum(part.mean(axis) for part in parts) / 3, method="percentile", random_state=0
    )
    assert class_miou_interval(counts) == pytest.approx(tuple(expected.confidence_interval), abs=0.003)
