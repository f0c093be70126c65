"""What the pipeline gives for one image."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import torch

from monai_fss.io.geometry import Geometry
from monai_fss.transforms.restore import clean_up, restore_probabilities


@dataclass(frozen=True, eq=False)
class Result:
    """One image's mask, and how far to trust it.

    Attributes:
        voxels: (X, Y, Z) label values, as the post-processing gave them. `mask` and `slices` are views of these.
        confidence: an estimate of the mask's DSC, in [0, 1].
        message: why a person should review the mask, or "".
        unlike: whether the image is unlike the support.
        logits: (L, s, s) or (L, s, s, D), before post-processing. A very large image's are float16.
        single_object: for each label, whether it is cleaned up as one object.
        geometry: the image's size, spacing and place.
        labels: the name of each value that the mask can hold, in the order of `logits` and `probabilities`.
        own_pixels: reads the pixels whose edges the outline followed, if it did.
    """

    voxels: np.ndarray = field(repr=False)
    confidence: float
    message: str
    unlike: bool
    logits: torch.Tensor = field(repr=False)
    single_object: Sequence[bool] = field(repr=False)
    geometry: Geometry = field(repr=False)
    labels: Mapping[int, str] = field(default_factory=dict, repr=False)
    own_pixels: Callable[[], np.ndarray | None] | None = field(default=None, repr=False)

    @property
    def mask(self) -> np.ndarray:
        """Label values, 0 for background: (H, W) for a picture, and with the file's or tensor's own axes otherwise."""
        return self.geometry.as_given(self.voxels)

    @property
    def slices(self) -> np.ndarray:
        """(D, H, W) label values, upright and in the order that they are displayed; D is 1 for a picture."""
        return self.geometry.from_source(self.voxels)

    @cached_property
    def probabilities(self) -> np.ndarray:
        """(labels, *mask.shape) float32: each label against the rest, after the clean-up. Computed when first read."""
        geometry = self.geometry
        pixels = self.own_pixels() if self.own_pixels else None
        upright = restore_probabilities(clean_up(self.logits, self.single_object), geometry.shape, pixels)
        labels = [geometry.as_given(geometry.to_source(label)) for label in upright]
        return np.stack(labels) if len(labels) > 1 else labels[0][None]

    @property
    def status(self) -> Literal["ok", "review"]:
        """Whether a person should look at the mask."""
        return "review" if self.message else "ok"
