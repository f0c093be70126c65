"""The result for a scan that was drawn on."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from monai_fss.inference.confidence import REVIEW_BELOW
from monai_fss.inference.drawn.completion import Completion
from monai_fss.inference.drawn.drawing import Slices
from monai_fss.inference.result import Result
from monai_fss.io.geometry import Geometry
from monai_fss.networks.views import INPUT_SIZE
from monai_fss.transforms.restore import CERTAIN


class Completed(NamedTuple):
    """A drawing's completion, its result's labels, those that are left to the support, and where they cannot be."""

    completion: Completion
    labels: dict[int, str]
    undrawn: list[int]
    empty_slices: Slices


@dataclass(frozen=True, eq=False, kw_only=True)
class CompletedResult(Result):
    """Its mask and probabilities come from a close view of each drawn label, and its `logits` are a small copy."""

    completion: Completion = field(repr=False)
    by_support: Result | None = field(repr=False)

    @cached_property
    def probabilities(self) -> np.ndarray:
        probabilities = np.zeros((len(self.labels), *self.mask.shape), np.float32)
        for row, value in enumerate(self.labels):
            if value in self.completion.patches:
                voxels = self.geometry.to_source(self.completion.probabilities(value))
                probabilities[row] = self.geometry.as_given(voxels)
            elif self.by_support:
                probabilities[row] = self.by_support.probabilities[row] * (self.mask == self.by_support.mask)
        return probabilities


def completed_result(completed: Completed, geometry: Geometry, by_support: Result | None) -> Result:
    """Lay a completion over the result ``by_support``, which is needed if there are undrawn labels."""
    completion, labels, undrawn, empty_slices = completed
    mask, confidences = completion.mask, {value: completion.confidence(value) for value in completion.patches}
    doubtful = [labels[value] for value, confidence in confidences.items() if confidence < REVIEW_BELOW]
    reasons = [f"the outline of {', '.join(doubtful)} is uncertain: draw more slices"] * bool(doubtful)
    confidence = float(np.mean(list(confidences.values()))) if confidences else 1.0
    size = by_support.logits.shape[1:3] if by_support else (INPUT_SIZE // 2,) * 2
    logits = torch.full((len(labels), *size, len(mask)), -CERTAIN, dtype=torch.float16)
    if by_support:
        others = by_support.slices * np.isin(by_support.slices, undrawn, kind="sort")  # in less memory
        for axis, indices in empty_slices.items():
            np.moveaxis(others, axis, 0)[indices] = 0
        mask, confidence = np.where(mask > 0, mask, others), min(confidence, by_support.confidence)
        reasons += [f"by the support, {by_support.message}"] * bool(by_support.message)
        logits[: len(by_support.logits)] = by_support.logits.reshape(-1, *logits.shape[1:])
    for row, value in enumerate(labels):
        if value in completion.patches:
            logits[row] = torch.from_numpy(completion.small_logits(value, size)).permute(1, 2, 0)
    return CompletedResult(
        voxels=geometry.to_source(mask),
        confidence=confidence,
        message="; ".join(reasons),
        unlike=bool(by_support and by_support.unlike),
        logits=logits if geometry.is_volume else logits[..., 0],
        single_object=[False] * len(labels),
        geometry=geometry,
        labels=labels,
        completion=completion,
        by_support=by_support,
    )
