import math

import numpy as np
import pytest
import torch
import torch.distributed as dist
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from ignite.engine import Engine
from monai.data import MetaTensor
from monai.handlers import from_engine
from monai.metrics import compute_dice, compute_iou

from monai_fss.handlers.metrics import MeanDSC, MeanHammoud, MeanXOR
from monai_fss.metrics import Confusion, DSCMetric, HammoudMetric, XORMetric, compute_dsc, compute_xor, count_pixels


def by_sets(predicted, true):
    """Each score from sets of coordinates."""
    p, t = (set(map(tuple, np.argwhere(mask))) for mask in (predicted, true))
    jaccard = len(p & t) / len(p | t) if p | t else 1
    outside = true.size - len(t)
    return {
        "dsc": 2 * len(p & t) / (len(p) + len(t)) if p | t else 1,
        "hammoud": len(p ^ t) / len(p | t) if p | t else 0,
        "xor": len(p ^ t) / len(t) if t else math.nan if p else 0,
        "jaccard": jaccard,
        "thresholded_jaccard": jaccard if jaccard >= 0.65 else 0,
        "sensitivity": len(p & t) / len(t) if t else math.nan,
        "specificity": (true.size - len(p | t)) / outside if outside else math.nan,
    }


@st.composite
def mask_pairs(draw):
    shape = draw(array_shapes(min_dims=2, max_dims=3, max_side=6))
    masks = arrays(bool, shape) | st.just(np.zeros(shape, bool))
    return draw(masks), draw(masks)


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(mask_pairs(), st.sampled_from([1, 255]), st.sampled_from([1, 255]), st.sampled_from([torch.uint8, torch.float]))
def test_scores_equal_set_arithmetic(pair, predicted_value, true_value, dtype):
    y_pred, y = (torch.tensor(mask, dtype=dtype)[None, None] for mask in pair)
    counts = count_pixels(y_pred * predicted_value, y * true_value)
    for name, expected in by_sets(*pair).items():
        assert getattr(counts, name)().item() == pytest.approx(expected, rel=1e-6, nan_ok=True), name


def test_agrees_with_monai_on_zero_one_masks():
    y_pred, y = torch.rand(2, 4, 3, 9, 9, generator=torch.Generator().manual_seed(0)) > 0.5
    torch.testing.assert_close(compute_dsc(y_pred, y, False), compute_dice(y_pred, y, include_background=False))
    torch.testing.assert_close(count_pixels(y_pred, y).jaccard(), compute_iou(y_pred, y))


@pytest.mark.parametrize(("tp", "expected"), [(65, 0.65), (64, 0)])
def test_isic_threshold_is_inclusive(tp, expected):
    counts = Confusion(*torch.tensor([tp, 100 - tp, 0, 0]))
    assert counts.thresholded_jaccard().item() == pytest.approx(expected)


def test_masks_of_different_shapes_are_refused():
    with pytest.raises(ValueError, match="share a shape"):
        compute_xor(torch.ones(1, 1, 4, 4), torch.ones(1, 1, 4, 1))


# The images score DSC 1/2, 1, 0; Hammoud 2/3, 0, 1; XOR 1, 0, undefined.
PREDICTED = torch.tensor([[[255, 255, 0, 0]], [[0, 0, 0, 0]], [[255, 0, 0, 0]]], dtype=torch.uint8)
TRUE = torch.tensor([[[0, 1, 1, 0]], [[0, 0, 0, 0]], [[0, 0, 0, 0]]], dtype=torch.uint8)
MEANS = {"dsc": 1 / 2, "hammoud": 5 / 9, "xor": 1 / 2}


@pytest.mark.parametrize(
    ("metric_class", "mean", "defined"), [(DSCMetric, 1 / 2, 3), (HammoudMetric, 5 / 9, 3), (XORMetric, 1 / 2, 2)]
)
def test_metric_averages_images_over_uneven_batches(metric_class, mean, defined):
    metric = metric_class(get_not_nans=True)
    metric(PREDICTED[:2], TRUE[:2])
    metric([MetaTensor(PREDICTED[2])], [MetaTensor(TRUE[2])])
    assert [value.item() for value in metric.aggregate()] == pytest.approx([mean, defined])


def test_mean_of_no_defined_score_is_not_a_perfect_zero():
    metric = XORMetric()
    metric(PREDICTED[2:], TRUE[2:])
    assert metric.aggregate().isnan()


def run_handlers(images):
    engine = Engine(lambda _, batch: [{"pred": PREDICTED[index], "label": TRUE[index]} for index in batch])
    for name, handler in {"dsc": MeanDSC, "hammoud": MeanHammoud, "xor": MeanXOR}.items():
        handler(output_transform=from_engine(["pred", "label"])).attach(engine, name)
    return engine.run([[index] for index in images])


def test_handlers_give_means_and_details():
    state = run_handlers(range(3))
    assert state.metrics == pytest.approx(MEANS)
    assert state.metric_details["dsc"].flatten().tolist() == [0.5, 1, 0]


def check_shard(rank, rendezvous):
    dist.init_process_group("gloo", init_method=rendezvous, rank=rank, world_size=2)
    assert run_handlers([[0], [1, 2]][rank]).metrics == pytest.approx(MEANS)
    metric = DSCMetric()
    if rank == 1:  # the other process has no image
        metric(PREDICTED, TRUE)
    assert metric.aggregate().item() == pytest.approx(MEANS["dsc"])
    dist.destroy_process_group()


def test_two_processes_agree_with_one(tmp_path):
    torch.multiprocessing.spawn(check_shard, args=((tmp_path / "rendezvous").as_uri(),), nprocs=2)
