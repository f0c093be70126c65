"""The mean IoU of few-shot segmentation benchmarks, which sums over each class's episodes before it divides."""

from typing import Any

import numpy as np
import torch
from monai.metrics import CumulativeIterationMetric
from torch import Tensor

from monai_fss.metrics.overlap import count_pixels


def compute_class_miou(counts: Tensor) -> Tensor:
    """The mIoU of (episodes, 3) rows of class, intersection and union. A class whose union is empty scores 1."""
    classes, members = counts[:, 0].unique(return_inverse=True)
    intersection, union = counts.new_zeros(len(classes), 2).index_add(0, members, counts[:, 1:]).double().unbind(1)
    return torch.where(union > 0, intersection / union, 1.0).mean()


def class_miou_interval(counts: Tensor, resamples: int = 2000, seed: int = 0) -> tuple[float, float]:
    """The 95% bootstrap interval of `compute_class_miou`, with episodes drawn again within each class."""
    counts = counts[counts[:, 0].argsort()].cpu()
    _, members, sizes = counts[:, 0].unique(return_inverse=True, return_counts=True)
    uniform = torch.rand(resamples, len(counts), generator=torch.Generator().manual_seed(seed))
    draws = (sizes.cumsum(0) - sizes)[members] + (uniform * sizes[members]).long()
    low, high = np.percentile([compute_class_miou(counts[rows]).item() for rows in draws], (2.5, 97.5))
    return float(low), float(high)


class ClassMeanIoU(CumulativeIterationMetric):
    """FSS-1000's mIoU: the object's intersections and unions are summed per class, and the ratios averaged.

    MONAI's ``MeanIoU`` averages over images, which is another number. Call this with (B, 1, ...) masks, where values
    over 0.5 are the object, and each episode's class::

        metric = ClassMeanIoU()
        metric(y_pred, y, class_id=[3, 3, 7])
        metric.aggregate()

    ``get_buffer()`` has a row of class, intersection and union for each episode, from all processes.
    """

    def _compute_tensor(self, y_pred: Tensor, y: Tensor | None = None, **kwargs: Any) -> Tensor:
        if y is None or len(kwargs.get("class_id", ())) != len(y):
            raise ValueError("the mIoU needs each episode's true mask y and its class_id")
        tp, fp, fn, _ = (count.sum(1) for count in count_pixels(y_pred, y))
        return torch.stack([torch.as_tensor(kwargs["class_id"], device=y.device), tp, tp + fp + fn], 1)

    def _compute_list(self, y_pred: Any, y: Any = None, **kwargs: Any) -> Tensor:
        return self._compute_tensor(torch.stack(list(y_pred)), None if y is None else torch.stack(list(y)), **kwargs)

    def aggregate(self) -> Tensor:
        """The mIoU of every episode since the last ``reset()``."""
        counts = self.get_buffer()
        if not isinstance(counts, Tensor):
            raise ValueError("no episode has been scored")
        return compute_class_miou(counts)
