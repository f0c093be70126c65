"""The overlap metrics as ignite handlers, for an engine's ``key_val_metric`` and ``additional_metrics``."""

from collections.abc import Callable

from monai.handlers import IgniteMetricHandler
from monai.utils import MetricReduction

from monai_fss.metrics.overlap import DSCMetric, HammoudMetric, OverlapMetric, XORMetric


class OverlapHandler(IgniteMetricHandler):
    """Collects an `OverlapMetric` over an epoch and over processes.

    Args:
        include_background: whether to score the first of several channels.
        reduction: how the scores are reduced. Undefined ones are left out.
        output_transform: takes ``(y_pred, y)`` from ``engine.state.output``, as ``from_engine(["pred", "label"])``.
        save_details: whether to keep each image's score in ``engine.state.metric_details``.
    """

    metric_class: type[OverlapMetric]

    def __init__(
        self,
        include_background: bool = True,
        reduction: MetricReduction | str = MetricReduction.MEAN,
        output_transform: Callable = lambda x: x,
        save_details: bool = True,
    ) -> None:
        metric = self.metric_class(include_background, reduction)
        super().__init__(metric_fn=metric, output_transform=output_transform, save_details=save_details)


class MeanDSC(OverlapHandler):
    """`DSCMetric` as an ignite handler. Arguments are those of `OverlapHandler`."""

    metric_class = DSCMetric


class MeanHammoud(OverlapHandler):
    """`HammoudMetric` as an ignite handler. Arguments are those of `OverlapHandler`."""

    metric_class = HammoudMetric


class MeanXOR(OverlapHandler):
    """`XORMetric` as an ignite handler. Arguments are those of `OverlapHandler`."""

    metric_class = XORMetric
