"""What the network learns from one support, and what is remembered about it."""

import functools
import operator
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from monai_fss.errors import InputError
from monai_fss.inference.support_labels import MAX_LABELS, OBJECT, Values, is_binary
from monai_fss.inference.support_objects import boxed_objects, own_objects
from monai_fss.inference.support_sample import Sample
from monai_fss.inference.support_sums import LabelledSums
from monai_fss.networks.evidence import standardise
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.networks.views import INPUT_SIZE

Origin = Literal["mask", "boxes", "found", "doubtful", "blank"]

VIEWS_AT_ONCE = 16
AUGMENTED_SLICES = 12  # more slices than this vary enough by themselves
THUMBNAIL_STEP = 2


@dataclass(frozen=True)
class Facts:
    """The little that is kept of a support besides its share of the sums.

    Attributes:
        origin: where its masks came from. The spectral step's are ``found``, ``doubtful`` or, if empty, ``blank``.
        likeness: to the built-in prototype; 0 where that could not explain it anyway.
        dice: of the built-in prototype's prediction with its mask.
        contrast: its standardised logits inside the mask less those outside; high even for a faint lesion it missed.
    """

    digest: str
    values: Values
    origin: Origin
    note: str = ""
    likeness: float = 0.0
    dice: float = 0.0
    contrast: float = 0.0


@dataclass(frozen=True, eq=False)
class Example:
    """A support as the report shows it: (h, w, C) uint8 pixels, the (h, w) mask used, and any Fiedler map."""

    name: str
    thumbnail: np.ndarray
    mask: np.ndarray
    fiedler: np.ndarray | None
    kept: bool
    note: str


@dataclass(frozen=True, eq=False)
class Lesson:
    """A support's (N, C, S, S) uint8 slices with their (N, S, S) masks, whether those were given or found."""

    sample: Sample
    images: Tensor
    masks: Tensor
    origin: Origin
    fiedler: Tensor | None = None

    @classmethod
    def of(cls, network: FewShotSegNet, sample: Sample) -> "Lesson":
        """Find the objects that ``sample`` has no mask for."""
        images = torch.from_numpy(sample.pixels).permute(0, 3, 1, 2).to(network.prototype.readout.device)
        if sample.masks is not None:
            return cls(sample, images, torch.from_numpy(sample.masks.astype(np.int32)).to(images.device), "mask")
        if sample.boxes:
            return cls(sample, images, boxed_objects(network, images, sample.boxes), "boxes")
        masks, fiedler, doubtful = own_objects(network, images)
        origin: Origin = "blank" if not masks.any() else "doubtful" if doubtful.all() else "found"
        kept = ~doubtful if origin == "found" else torch.ones_like(doubtful)
        return cls(sample, images[kept], OBJECT * masks[kept].int(), origin, fiedler[kept])

    def targets(self, values: Values, part: slice = slice(None)) -> Tensor:
        """Return (N, L, S, S) masks, one for each of ``values``."""
        return torch.stack([self.masks[part] == (value or OBJECT) for value in values], 1).float()

    def sums(self, network: FewShotSegNet, picked: Collection[int] | None) -> LabelledSums:
        """Sum it up for the ``picked`` labels, or for all. The same lesson always gives the same sums."""
        values = self.sample.values
        if picked is not None and not is_binary(values):
            values = tuple(value for value in values if value in picked)
        if len(values) > MAX_LABELS:
            raise InputError(f"its mask has {len(values)} labels: pick at most {MAX_LABELS} with --labels")
        values = values or (OBJECT,)
        augment = len(self.images) <= AUGMENTED_SLICES and self.origin != "doubtful"
        step = VIEWS_AT_ONCE // 4 if augment else VIEWS_AT_ONCE
        parts = (slice(start, start + step) for start in range(0, len(self.images), step))
        each = (network.summarise(self.images[part], self.targets(values, part), augment) for part in parts)
        sums = functools.reduce(operator.add, each)
        if self.sample.whole is None:
            return LabelledSums.of_pictures(sums, values)
        shapes = torch.from_numpy(np.stack([self.sample.whole == value for value in values]))
        return LabelledSums(sums, values, F.avg_pool3d(shapes.float(), 2))

    def facts(self, network: FewShotSegNet, built_in: Prototype) -> Facts:
        """Describe it, and measure how well ``built_in`` explains it."""
        sample = self.sample
        known = (sample.digest, sample.values, self.origin, sample.note)
        if len(sample.pixels) > 1 or len(sample.values) > 1:
            return Facts(*known)
        image = F.adaptive_avg_pool2d(self.images.float() / 255, INPUT_SIZE)
        logits, likeness = network.decode(network.encoder(image), image, built_in)
        predicted = (logits[0, 0] > 0).float()
        mask = F.adaptive_avg_pool2d((self.masks > 0).float(), (predicted.shape[0], predicted.shape[1]))[0]
        standard = standardise(logits[0, 0], 0.01)
        inside, outside = ((standard * side).sum() / side.sum().clamp(min=1) for side in (mask, 1 - mask))
        dice = 2 * (predicted * mask).sum() / (predicted.sum() + mask.sum()).clamp(min=1)
        return Facts(*known, float(likeness), float(dice), float(inside - outside))

    def example(self, name: str) -> Example:
        """Show the slice with the most object in it."""
        index = int((self.masks > 0).sum((1, 2)).argmax())
        image = F.avg_pool2d(self.images[index].float(), THUMBNAIL_STEP).byte().permute(1, 2, 0).cpu().numpy()
        mask = self.masks[index, ::THUMBNAIL_STEP, ::THUMBNAIL_STEP].cpu().numpy().copy()
        fiedler = None if self.fiedler is None else self.fiedler[index].cpu().numpy()
        return Example(name, image, mask, fiedler, True, self.sample.note)
