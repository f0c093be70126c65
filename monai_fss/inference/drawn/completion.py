"""From a drawing to a mask of the whole volume."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy.special import expit
from tqdm import tqdm

from monai_fss.inference.drawn.drawing import Box, Drawing, bounding_box
from monai_fss.inference.drawn.walk import Walk
from monai_fss.io.sampling import nearest
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.networks.sums import SupportSums
from monai_fss.transforms.restore import CERTAIN

SURROUNDINGS = 4  # voxels round a label whose logits are kept
STEPS = 20  # to a logit, so that one fits a byte
SURE = int(STEPS * CERTAIN)


class Patch(NamedTuple):
    """A label's logits in a box, as int8 `STEPS`. Outside it, the label is surely absent."""

    box: Box
    logits: np.ndarray

    def within(self, box: Box) -> np.ndarray:
        """Return its logits in a box that holds its own."""
        pads = [(own.start - span.start, span.stop - own.stop) for own, span in zip(self.box, box, strict=True)]
        return np.pad(self.logits, pads, constant_values=-SURE)


@dataclass(frozen=True, eq=False)
class Completion:
    """The (D, H, W) ``mask`` of label values, and each label's logits by its value."""

    mask: np.ndarray
    patches: dict[int, Patch]

    def probabilities(self, value: int) -> np.ndarray:
        """Return one label's (D, H, W) probabilities."""
        probabilities, (box, logits) = np.zeros(self.mask.shape, np.float32), self.patches[value]
        probabilities[box] = expit(logits / np.float32(STEPS))
        return probabilities

    def small_logits(self, value: int, size: Sequence[int]) -> np.ndarray:
        """Return one label's logits on (D, *size)."""
        (depths, *plane), logits = self.patches[value]
        small, whole = np.full((len(self.mask), *size), -CERTAIN, np.float16), np.full(self.mask.shape[1:], -SURE)
        for index, own in enumerate(logits, depths.start):
            whole[*plane] = own
            small[index] = nearest(whole, (size[0], size[1])) / STEPS
        return small

    def confidence(self, value: int) -> float:
        """Return the DSC of a label's mask with its own probabilities."""
        counts = sum(np.bincount(plane.view(np.uint8).ravel(), minlength=256) for plane in self.patches[value].logits)
        logits = np.arange(256).astype(np.int8) / STEPS
        expected, inside = counts * expit(logits), logits > 0
        return float(2 * expected[inside].sum() / (expected.sum() + (counts * inside).sum()))


@torch.no_grad()
def complete(network: FewShotSegNet, drawing: Drawing, supports: Mapping[int, SupportSums] | None = None) -> Completion:
    """Follow each label from its drawn slices. What was drawn stays as it is.

    Args:
        supports: for some of the labels' values, the sums of other scans for that label alone.
    """
    mask = np.zeros(drawing.mask.shape, np.min_scalar_type(max(drawing.boxes, default=0)))
    best, patches = np.zeros(mask.shape, np.int8), {}
    for value in tqdm(drawing.boxes, "Completing", unit="label", disable=None, delay=1, leave=False):
        box, logits = patches[value] = _label(network, drawing, value, (supports or {}).get(value))
        wins = logits > best[box]
        mask[box][wins], best[box][wins] = value, logits[wins]
    for value, (box, logits) in patches.items():
        np.negative(logits, out=logits, where=(logits > 0) & (mask[box] != value))
    return Completion(mask, patches)


def _label(network: FewShotSegNet, drawing: Drawing, value: int, support: SupportSums | None) -> Patch:
    box = drawing.boxes[value]
    if drawing.is_whole or len(drawing.mask) == 1:
        return Patch(box, np.where(drawing.mask[box] == value, np.int8(SURE), np.int8(-SURE)))
    slices, empty = drawing.slices[value], drawing.empty_slices
    patches = [_along(network, drawing, value, axis, support) for axis in slices]
    box = tuple(
        slice(min(span.start for span in spans), max(span.stop for span in spans))
        for spans in zip(*(patch.box for patch in patches), strict=True)
    )
    logits = (np.sum([patch.within(box) for patch in patches], 0, np.int16) // len(patches)).astype(np.int8)
    for axis, indices in (*slices.items(), *empty.items()):
        inside = [index - box[axis].start for index in indices if box[axis].start <= index < box[axis].stop]
        np.moveaxis(logits, axis, 0)[inside] = -SURE
    logits[drawing.mask[box] != 0] = -SURE
    logits[drawing.mask[box] == value] = SURE
    return Patch(box, logits)


def _along(network: FewShotSegNet, drawing: Drawing, value: int, axis: int, support: SupportSums | None) -> Patch:
    """What the slices across one axis say of a label."""
    order = [axis, *(other for other in range(3) if other != axis)]
    masks, indices = drawing.mask.transpose(order), drawing.slices[value][axis] + drawing.empty_slices.get(axis, [])
    drawn = {index: masks[index] == value for index in indices}
    # The supports were seen across the first axis, and look quite different across another.
    pixels, spacing = drawing.pixels.transpose(*order, 3), np.take(drawing.spacing, order).tolist()
    walk = Walk(network, pixels, spacing, drawn, support if axis == 0 else None)
    visited = walk.logits(None if drawing.geometry.spacing else 1)
    plane = bounding_box(reduce(np.logical_or, (logits > 0 for logits in visited.values())), SURROUNDINGS)
    first, last = min(visited), max(visited)
    logits = np.stack(list(_interpolated({index: logits[plane] for index, logits in visited.items()})))
    box, back = (slice(first, last + 1), *plane), np.argsort(order)
    return Patch(tuple(box[place] for place in back), logits.transpose(back))


def _interpolated(visited: Mapping[int, np.ndarray]) -> Iterator[np.ndarray]:
    """Every slice's logits from the first that was visited to the last, as int8 `STEPS`."""
    for low, high in pairwise([*visited, max(visited) + 1]):
        below, above = (visited.get(index, visited[low]).astype(np.float32) for index in (low, high))
        for share in np.arange(high - low) / (high - low):
            yield np.rint(STEPS * ((1 - share) * below + share * above)).astype(np.int8)
