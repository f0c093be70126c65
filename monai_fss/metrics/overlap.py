"""Overlap between a predicted and a true mask, as functions of tensors and as MONAI metrics."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from monai.metrics import CumulativeIterationMetric
from monai.metrics.utils import do_metric_reduction, ignore_background
from monai.utils import MetricReduction

from monai_fss.metrics.confusion import Confusion


def count_pixels(y_pred: torch.Tensor, y: torch.Tensor, include_background: bool = True) -> Confusion:
    """Count each image and channel of two (B, C, ...) masks. Values over 0.5 are object, so 0/1 and 0/255 serve."""
    if y_pred.shape != y.shape or y.ndim < 3:
        raise ValueError(f"y_pred and y must share a shape (B, C, ...), got {y_pred.shape} and {y.shape}.")
    if not include_background:
        y_pred, y = ignore_background(y_pred, y)
    predicted, true = (mask.as_subclass(torch.Tensor).flatten(2) > 0.5 for mask in (y_pred, y))
    tp = (predicted & true).sum(2)
    fp, fn = predicted.sum(2) - tp, true.sum(2) - tp
    return Confusion(tp, fp, fn, true.shape[2] - tp - fp - fn)


def compute_dsc(y_pred: torch.Tensor, y: torch.Tensor, include_background: bool = True) -> torch.Tensor:
    """Dice similarity coefficient, (B, C), of two (B, C, ...) masks. See `Confusion.dsc`."""
    return count_pixels(y_pred, y, include_background).dsc()


def compute_hammoud(y_pred: torch.Tensor, y: torch.Tensor, include_background: bool = True) -> torch.Tensor:
    """Hammoud distance, (B, C), of two (B, C, ...) masks. See `Confusion.hammoud`."""
    return count_pixels(y_pred, y, include_background).hammoud()


def compute_xor(y_pred: torch.Tensor, y: torch.Tensor, include_background: bool = True) -> torch.Tensor:
    """XOR error, (B, C), of two (B, C, ...) masks. See `Confusion.xor`."""
    return count_pixels(y_pred, y, include_background).xor()


class OverlapMetric(CumulativeIterationMetric):
    """Collects one overlap score for each image and channel, over batches and processes.

    Call it with ``y_pred`` and ``y``, each (B, C, ...) or a list of (C, ...), one channel for each label. Values
    over 0.5 are object, so 0/1 masks, 0/255 masks and probabilities serve; logits do not.

    Args:
        include_background: whether to score the first of several channels.
        reduction: how `aggregate` reduces the scores. Undefined ones are left out.
        get_not_nans: whether `aggregate` also returns how many scores were defined.
    """

    score: Callable[[torch.Tensor, torch.Tensor, bool], torch.Tensor]

    def __init__(
        self,
        include_background: bool = True,
        reduction: MetricReduction | str = MetricReduction.MEAN,
        get_not_nans: bool = False,
    ) -> None:
        super().__init__()
        self.include_background = include_background
        self.reduction = reduction
        self.get_not_nans = get_not_nans

    def _compute_tensor(self, y_pred: torch.Tensor, y: torch.Tensor | None = None, **kwargs: Any) -> torch.Tensor:
        if y is None:
            raise ValueError(f"{self} needs the true mask y.")
        return self.score(y_pred, y, self.include_background)

    def _sync(self) -> None:
        # MONAI's version skips the gathering in a process that was given no image, and the others wait for ever.
        if self._synced or not dist.is_initialized():
            return super()._sync()
        shards: list[Any] = [None] * dist.get_world_size()
        dist.all_gather_object(shards, torch.stack(self._buffers[0]).tolist() if self._buffers else [])
        self._synced_tensors = [torch.tensor([row for shard in shards for row in shard])] if any(shards) else None
        self._synced = True

    def aggregate(
        self, reduction: MetricReduction | str | None = None
    ) -> torch.Tensor | tuple[torch.Tensor, torch.Tensor]:
        """Reduce the scores of all processes. A mean of no defined score is NaN, where MONAI's would be a perfect 0."""
        scores = self.get_buffer()
        if scores is None:
            raise ValueError(f"{self} has no scores to aggregate.")
        reduced, not_nans = do_metric_reduction(scores, reduction or self.reduction)
        reduced = reduced.masked_fill(not_nans == 0, torch.nan)
        return (reduced, not_nans) if self.get_not_nans else reduced


class DSCMetric(OverlapMetric):
    """Dice similarity coefficient, 2TP / (2TP + FP + FN). Arguments are those of `OverlapMetric`.

    Example:
        >>> metric = DSCMetric()
        >>> _ = metric(torch.tensor([[[255, 255, 0, 0]]]), torch.tensor([[[0, 1, 1, 0]]]))
        >>> metric.aggregate().item()
        0.5
    """

    score = staticmethod(compute_dsc)


class HammoudMetric(OverlapMetric):
    """Hammoud distance, (FP + FN) / (TP + FP + FN); lower is better. Arguments are those of `OverlapMetric`."""

    score = staticmethod(compute_hammoud)


class XORMetric(OverlapMetric):
    """XOR error, (FP + FN) / (TP + FN); lower is better. Arguments are those of `OverlapMetric`."""

    score = staticmethod(compute_xor)
