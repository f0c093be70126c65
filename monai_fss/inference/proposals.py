"""What is proposed to an annotator for an image, and what their clicks and box make of that."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import KDTree
from torch.nn import functional as F

from monai_fss.inference.confidence import UNLIKE_BELOW
from monai_fss.inference.drawings import GivenDrawing
from monai_fss.inference.drawn.completion import complete
from monai_fss.inference.drawn.drawing import Drawing
from monai_fss.inference.pipeline import Item, Pipeline
from monai_fss.inference.result import Result
from monai_fss.io.geometry import Geometry
from monai_fss.networks.views import INPUT_SIZE
from monai_fss.prompts.correction import Correction, Start, slice_views
from monai_fss.prompts.prompts import Prompts
from monai_fss.prompts.views import Views
from monai_fss.support.masks import spectral_masks
from monai_fss.transforms.loading import load_scan, to_pixels
from monai_fss.transforms.restore import CERTAIN, clean_up

CUT_LOGIT = 3.0  # the spectral cut has no probabilities, and is far from certain
BESIDE = 0.15  # of the image's longer side: a click this near to an object is taken to be about it
SPECK = 0.1  # a connected component under this share of its label's largest is no object


@dataclass(frozen=True, eq=False, kw_only=True)
class CorrectedResult(Result):
    """A result after prompts on the label ``value``.

    Its `logits` and `confidence` are those of the ``proposal``. If they replaced that, the confidence is SAM's own.
    """

    value: int
    proposal: Result | None = field(repr=False)

    @cached_property
    def probabilities(self) -> np.ndarray:
        decided = np.stack([self.mask == value for value in self.labels]).astype(np.float32)
        if self.proposal is not None:
            known = self.proposal.probabilities
            np.copyto(decided[: len(known)], known, where=self.mask == self.proposal.mask)
        return decided


class Proposal:
    """One image under one support. Nothing is computed until it is needed, and nothing twice.

    While the support shows no object, an image that is not dermoscopy gets its spectral cut. That is only a guess,
    which a box or a foreground click replaces.
    """

    def __init__(self, pipeline: Pipeline, image: Any, drawing: GivenDrawing | None = None) -> None:
        self._pipeline, self._image, self.item = pipeline, image, pipeline.load(image, drawing)
        self.geometry: Geometry = self.item["geometry"]
        self._is_unsupported = not pipeline.support.has_object and drawing is None
        self._corrections: dict[tuple[int, bool], Correction] = {}

    @cached_property
    def _predicted(self) -> Item:
        return self._pipeline.predict([self.item])[0]

    @cached_property
    def result(self) -> Result:
        """The proposal itself."""
        item = self._predicted
        if self._is_unsupported and item["likeness"] < UNLIKE_BELOW:
            item = {**item, "pred": _spectral_logits(self._pipeline, item)}
        return self._pipeline.finish(item)

    @property
    def labels(self) -> dict[int, str]:
        """The name of each value that a result can hold."""
        return self.item["drawn"].labels if self.item["drawn"] else self._pipeline.support.labels

    def prepare(self) -> None:
        """Do a picture's share of a first click's work now, while the annotator looks at it."""
        if self.geometry.shape[0] == 1 and not self._pipeline.network.prototype.tile:
            self._views(0).encode(self._views(0).whole)

    def corrected(self, prompts: Prompts, value: int | None = None) -> CorrectedResult:
        """Return the result after ``prompts`` on one label: by default, the one that they point at."""
        is_replaced = bool(prompts.foreground or prompts.box) and self.is_guess
        proposal, labels, shape = None if is_replaced else self.result, self.labels, self.geometry.shape
        if value is None:
            value = list(labels)[self._pointed_at(prompts) if proposal and len(labels) > 1 else 0]
        if (value, is_replaced) not in self._corrections:
            self._corrections[value, is_replaced] = self._correction(value, is_replaced)
        inside, quality = self._corrections[value, is_replaced](prompts)
        mask = np.zeros(shape, np.min_scalar_type(max(labels)))
        if proposal and len(labels) > 1:
            np.copyto(mask, proposal.slices, "unsafe", where=proposal.slices != value)
        np.copyto(mask, value, where=inside)
        depth = shape[:1] * self.geometry.is_volume
        blank = torch.tensor(-CERTAIN).expand(len(labels), INPUT_SIZE, INPUT_SIZE, *depth)
        return CorrectedResult(
            voxels=self.geometry.to_source(mask),
            confidence=proposal.confidence if proposal else 2 * quality / (1 + quality),
            message="",
            unlike=False,
            logits=proposal.logits if proposal else blank,
            single_object=[False] * len(labels),
            geometry=self.geometry,
            labels=labels,
            value=value,
            proposal=proposal,
        )

    @property
    def is_guess(self) -> bool:
        """Whether nothing has said what the object is, and it is no skin lesion."""
        return self._is_unsupported and (self.geometry.shape[0] > 1 or self._predicted["likeness"] < UNLIKE_BELOW)

    @cached_property
    def _scan(self) -> Drawing:
        pixels = load_scan(self._image, None).pixels
        return Drawing(pixels, np.broadcast_to(np.uint8(0), pixels.shape[:3]), self.geometry)

    @cached_property
    def _views(self) -> Callable[[int], Views]:
        return slice_views(self._scan.pixels, self._pipeline.device)

    @cached_property
    def _planes(self) -> np.ndarray:
        """(L, D, h, w) logits of the proposal. A label that nothing shows yet is absent."""
        logits = clean_up(self.result.logits, self.result.single_object)
        logits = logits[:, None] if logits.ndim == 3 else np.moveaxis(logits, -1, 1)
        return np.pad(logits, [(0, len(self.labels) - len(logits)), *[(0, 0)] * 3], constant_values=-CUT_LOGIT)

    def _correction(self, value: int, is_replaced: bool) -> Correction:
        network, support, scan = self._pipeline.network, self._pipeline.support, self._scan
        start = Start(np.zeros(self.geometry.shape, bool))
        is_taught = support.has_object and value in support.labels and value not in support.selection.missing
        if not is_replaced:
            row = list(self.labels).index(value)
            own = self._planes[row]
            for rival in np.delete(np.arange(len(self._planes)), row):  # where another is likelier, this is absent
                own = np.minimum(own, self._planes[row] - self._planes[rival])
            start = Start(self.result.slices == value, own if own.max() > 0 else None, network.prototype.tile)

        def completed(drawn: np.ndarray) -> np.ndarray:
            helps = is_taught and not support.selection.unannotated
            sums = {1: support.sums().select_labels([value])} if helps else {}
            return complete(network, Drawing(scan.pixels, drawn, scan.geometry), sums).mask > 0

        return Correction(scan, self._views, start, completed)

    def _pointed_at(self, prompts: Prompts) -> int:
        """The place of the label that fills most of the box, or whose object is nearest to the clicks.

        A click goes on what was missed, where the logits are at their least reliable. Only far from every object do
        they decide.
        """
        if not prompts.foreground and prompts.box:
            return int(np.argmax([np.count_nonzero(self.result.slices[prompts.box] == value) for value in self.labels]))
        logits, shape = self._planes, np.array(self.geometry.shape)
        clicks = (np.array(prompts.foreground or prompts.background) + 0.5) / shape
        extent, best = shape * self._scan.spacing, logits.max(axis=0)
        distances = [_distance((own > 0) & (own == best), clicks, extent / extent[1:].max()) for own in logits]
        if min(distances) < BESIDE:
            return int(np.argmin(distances))
        return int(np.argmax([own[tuple((clicks * own.shape).astype(int).T)].mean() for own in logits]))


def _distance(mask: np.ndarray, clicks: np.ndarray, scale: np.ndarray) -> float:
    """The mean distance from clicks, as fractions of the image, to a mask without its specks."""
    components = ndimage.label(mask)[0]
    sizes = np.bincount(components[mask], minlength=1)
    points = (np.argwhere(mask)[sizes[components[mask]] >= SPECK * sizes.max()] + 0.5) / mask.shape
    return float(KDTree(points * scale).query(clicks * scale)[0].mean()) if len(points) else np.inf


@torch.no_grad()
def _spectral_logits(pipeline: Pipeline, item: Item) -> torch.Tensor:
    slices = torch.from_numpy(to_pixels(item["image"])).permute(0, 3, 1, 2).to(pipeline.device)
    masks = spectral_masks(pipeline.network, slices)[0].cpu().float()
    logits = CUT_LOGIT * (2 * F.adaptive_avg_pool2d(masks, item["pred"].shape[1:3]) - 1)
    return logits.permute(1, 2, 0)[None] if item["image"].ndim == 4 else logits
