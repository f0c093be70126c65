"""What the server proposes for an image, with or without an annotator's clicks."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from monai_fss.inference.confidence import UNLIKE_BELOW
from monai_fss.inference.pipeline import Item, Pipeline
from monai_fss.inference.result import Result
from monai_fss.label.clicks import Prompts, correct
from monai_fss.support.masks import spectral_masks
from monai_fss.transforms.loading import to_pixels
from monai_fss.transforms.restore import clean_up, restore_mask

CUT_LOGIT = 3.0  # the spectral cut has no probabilities, and is far from certain


@dataclass(frozen=True, eq=False)
class Proposal:
    """An image's predicted item, which clicks start from, and the result that it gives by itself."""

    item: Item
    result: Result


@torch.no_grad()
def propose(pipeline: Pipeline, image: Any) -> Proposal:
    """Follow the support. While that shows no object, an image that is not dermoscopy gets its spectral cut."""
    (item,) = pipeline.predict([pipeline.load(image)])
    if not pipeline.support.has_object and item["likeness"] < UNLIKE_BELOW:
        item["pred"] = _spectral_logits(pipeline, item)
    return Proposal(item, pipeline.finish(item))


def corrected(pipeline: Pipeline, proposal: Proposal, prompts: Prompts, value: int | None) -> tuple[np.ndarray, int]:
    """Return the (D, H, W) boolean mask of one label after the prompts, and that label's value.

    Without ``value``, the label is the one that the prompts point at.
    """
    values, item = list(pipeline.support.labels), proposal.item
    logits = clean_up(proposal.result.logits, proposal.result.single_object)
    planes = np.full((len(values), item["geometry"].shape[0], *logits.shape[1:3]), -CUT_LOGIT, np.float32)
    planes[: len(logits)] = logits[:, None] if logits.ndim == 3 else np.moveaxis(logits, -1, 1)
    geometry = item["geometry"]
    spacing = geometry.spacing or (1.0, 1.0, 1.0)
    extent = np.multiply(geometry.shape, [step or spacing[1] for step in spacing])  # a cine's frames are at no distance
    if value is None:
        value = values[prompts.pointed_at(planes, extent)]
    own = planes[values.index(value)]
    if len(values) > 1:  # where another label is likelier, this one is absent
        rival = np.delete(planes, values.index(value), axis=0).max(axis=0)
        own = np.minimum(own, own - rival)
    own = correct(own, to_pixels(item["image"]), extent, prompts)
    return restore_mask(np.moveaxis(own, 0, -1)[None], geometry.shape) > 0, value


def _spectral_logits(pipeline: Pipeline, item: Item) -> torch.Tensor:
    slices = torch.from_numpy(to_pixels(item["image"])).permute(0, 3, 1, 2).to(pipeline.device)
    masks = spectral_masks(pipeline.network, slices)[0].cpu().float()
    logits = CUT_LOGIT * (2 * F.adaptive_avg_pool2d(masks, item["pred"].shape[1:3]) - 1)
    return logits.permute(1, 2, 0)[None] if item["image"].ndim == 4 else logits
