"""The few-shot mIoU as an ignite handler."""

from collections.abc import Callable, Sequence
from typing import Any

from monai.handlers import IgniteMetricHandler

from monai_fss.metrics.miou import ClassMeanIoU


class MeanClassIoU(IgniteMetricHandler):
    """`ClassMeanIoU` as an ignite handler. It takes each episode's ``class_id`` from ``engine.state.batch``.

    Args:
        output_transform: takes ``(y_pred, y)`` from ``engine.state.output``, as ``from_engine(["pred", "label"])``.
        save_details: whether to keep each episode's counts in ``engine.state.metric_details``.
    """

    def __init__(self, output_transform: Callable = lambda x: x, save_details: bool = True) -> None:
        super().__init__(metric_fn=ClassMeanIoU(), output_transform=output_transform, save_details=save_details)

    def update(self, output: Sequence[Any]) -> None:
        if self._engine is None:
            raise RuntimeError("attach the handler to an engine first")
        batch: Any = self._engine.state.batch
        class_id = batch["class_id"] if isinstance(batch, dict) else [episode["class_id"] for episode in batch]
        self.metric_fn(*output, class_id=class_id)
