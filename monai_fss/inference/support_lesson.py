"""What the network learns from one support, and what is remembered about it."""

import functools
import math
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
from monai_fss.networks.evidence import main_response, standardise
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.networks.sums import hypercolumns, token_grid
from monai_fss.networks.views import INPUT_SIZE

Origin = Literal["mask", "boxes", "found", "doubtful", "blank"]

VIEWS_AT_ONCE = 16
AUGMENTED_SLICES = 12  # more slices than this vary enough by themselves
THUMBNAIL_STEP = 2
LESION_RESPONSE, CLEAR_RESPONSE = 0.3, 0.7  # on the ridge's scale, from -1 for background to 1 for object


@dataclass(frozen=True)
class Facts:
    """The little that is kept of a support besides its share of the sums.

    Attributes:
        origin: where its masks came from. The spectral step's are ``found``, ``doubtful`` or, if empty, ``blank``.
        distance: of its image from the built-in prototype's; infinite where that could not explain it anyway.
        contrast: that prototype's standardised response inside the mask less outside; high even for a faint lesion.
        clarity: from 0 to 1, how clearly that prototype sees a lesion in the image.
        omitted: the share of that lesion which the mask leaves out.
    """

    digest: str
    values: Values
    origin: Origin
    note: str = ""
    distance: float = math.inf
    contrast: float = 0.0
    clarity: float = 0.0
    omitted: float = 0.0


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
        levels = network.encode(image)
        tokens = hypercolumns(levels)
        response = main_response(built_in(tokens)[0].unflatten(2, token_grid(levels)))[0, 0]
        mask = F.adaptive_avg_pool2d((self.masks > 0).float(), (response.shape[0], response.shape[1]))[0]
        standard, lesion = standardise(response, 0.01), (response - LESION_RESPONSE).clamp(min=0)
        inside, outside = ((standard * side).sum() / side.sum().clamp(min=1) for side in (mask, 1 - mask))
        clarity = (lesion.max() / (CLEAR_RESPONSE - LESION_RESPONSE)).clamp(max=1)
        omitted = (lesion * (1 - mask)).sum() / lesion.sum().clamp(min=1e-6)
        return Facts(*known, *map(float, (built_in.distance(tokens), inside - outside, clarity, omitted)))

    def example(self, name: str) -> Example:
        """Show the slice with the most object in it."""
        index = int((self.masks > 0).sum((1, 2)).argmax())
        image = F.avg_pool2d(self.images[index].float(), THUMBNAIL_STEP).byte().permute(1, 2, 0).cpu().numpy()
        mask = self.masks[index, ::THUMBNAIL_STEP, ::THUMBNAIL_STEP].cpu().numpy().copy()
        fiedler = None if self.fiedler is None else self.fiedler[index].cpu().numpy()
        return Example(name, image, mask, fiedler, True, self.sample.note)
