"""Segmenting supports by a prototype that was solved without them. Sums subtract, so nothing is learnt again."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from monai_fss.inference.confidence import BUILT_IN_OFFSET, Calibration, assess, fit_offset
from monai_fss.inference.inferer import FewShotInferer
from monai_fss.io.geometry import Geometry
from monai_fss.io.images.reading import Scan
from monai_fss.io.sampling import middles
from monai_fss.metrics.overlap import compute_dsc
from monai_fss.networks.prototype import Prototype
from monai_fss.support.check import MOST_CHECKED, SupportCheck
from monai_fss.support.support import Support
from monai_fss.support.support_set import SupportSet
from monai_fss.transforms.dictionary import LoadScand
from monai_fss.transforms.restore import clean_up, restore_mask

FOLDS = 6  # more supports than this are left out several at a time, since each fold is solved anew
MOST_LARGE = 4  # volumes or images in tiles that are left out
MOST_SLICES = 32  # of a volume
FAR_WORSE = 0.4  # in DSC than the median of the others, from which a support disagrees with them


class Outcome(NamedTuple):
    """How one support was segmented: its L labels' DSC, whether it shows each, and the confidence of any mask."""

    by_label: np.ndarray
    shown: np.ndarray
    confidence: float | None

    @property
    def dsc(self) -> float:
        """The mean over the labels."""
        return float(self.by_label.mean())


def calibration_of(supports: SupportSet, check: SupportCheck | None) -> Calibration:
    """Return what the prototype in use, and any ``check`` of its supports, say of every result."""
    prototype = supports.network.prototype
    offset = check.offset if check else BUILT_IN_OFFSET if prototype.distilled or prototype.built_in_share else 0.0
    return Calibration(offset, [value in supports.lacking for value in supports.labels], prototype.unannotated)


@torch.no_grad()
def check_supports(supports: SupportSet) -> SupportCheck | None:
    """Leave out supports that came with masks, if there are two or more.

    Those that add to the built-in prototype are not: they are mostly its hardest images, and say little of the others.
    """
    keys = [key for key, record in supports.selection.kept.items() if record.origin == "mask"][:MOST_CHECKED]
    if len(keys) < 2 or supports.selection.blend.weight or not supports.has_object:
        return None
    if supports.network.prototype.tile or any(supports.selection.kept[key].image for key in keys):
        keys = keys[:MOST_LARGE]
    sums = supports.sums()
    outcomes: dict[str, Outcome] = {}
    for fold in tqdm(range(min(len(keys), FOLDS)), "Checking the supports", disable=None, delay=3, leave=False):
        own, rest = {key: supports.given(key) for key in keys[fold::FOLDS]}, sums
        for key, each in own.items():
            if each.digest != supports.selection.kept[key].digest:  # its files have changed since it was learnt
                return None
            rest -= supports.share_of(each)
        prototype = supports.solve(rest)
        outcomes |= {key: pose(supports, prototype, each) for key, each in own.items()}
    by_label, shown, _ = (np.array(each) for each in zip(*outcomes.values(), strict=True))
    # A support that alone shows a label cannot be expected to have it found.
    counts = shown & (shown.sum(0) > 1)
    expected = {
        value: float(dscs[kept].mean())
        for value, dscs, kept in zip(supports.labels, by_label.T, counts.T, strict=True)
        if kept.any()
    }
    if not expected:
        return None
    disagreeing: dict[str, float] = {}
    for dscs, kept in zip(by_label.T, counts.T, strict=True):
        for row in np.flatnonzero(kept) if kept.sum() > 2 else ():
            if dscs[row] < np.median(np.delete(dscs, row)[np.delete(kept, row)]) - FAR_WORSE:
                key = list(outcomes)[row]
                disagreeing[key] = min(float(dscs[row]), disagreeing.get(key, 1))
    pairs = [(each.confidence, each.dsc) for each in outcomes.values() if each.confidence is not None]
    return SupportCheck(expected, len(keys), fit_offset(pairs), dict(sorted(disagreeing.items())))


def pose(supports: SupportSet, prototype: Prototype, query: Support) -> Outcome:
    """Segment a support as a user's image is, by another ``prototype``, and compare that with its mask."""
    query = _thinned(query)
    images, masks = supports.labelled(query)
    depth, _, height, width = images.shape
    size = None
    if query.drawing is not None and (spacing := query.drawing.geometry.spacing) and query.whole is not None:
        size = (spacing[0] * len(query.drawing.mask) / depth, *spacing[1:])
    scan = Scan(query.pixels, Geometry((depth, height, width), is_volume=depth > 1, voxel_size=size))
    image = LoadScand("image")({"image": scan})["image"]
    answer = FewShotInferer(full_size=False)(
        image[None].to(prototype.readout.device), supports.network.with_prototype(prototype)
    )
    logits, numbers = answer.as_tensor()[0].cpu(), list(range(1, answer.shape[1] + 1))
    found = restore_mask(clean_up(logits, answer.meta["single_object"][0]), scan.geometry.shape, numbers)
    truth = torch.stack([masks.labels(planes) for planes in masks.planes], 1)
    dscs = compute_dsc(torch.from_numpy(np.stack([found == number for number in numbers]))[None], truth[None])
    likeness, quality = float(answer.meta["likeness"][0]), answer.meta["quality"][0].tolist()
    confidence = assess(logits, quality, likeness, calibration_of(supports, None)).confidence if found.any() else None
    return Outcome(dscs[0].numpy(), truth.flatten(1).any(1).numpy(), confidence)


def _thinned(support: Support) -> Support:
    """Evenly spread slices of a complete volume."""
    if support.whole is None or support.drawing is None:
        return support
    volume = support.drawing
    some = middles(len(volume.mask), min(len(volume.mask), MOST_SLICES))
    return replace(support, pixels=volume.pixels[some], masks=volume.mask[some])
