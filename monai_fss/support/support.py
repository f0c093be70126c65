"""One support, cut down to what a prototype learns from it.

A volume's mask counts as a few drawn slices if `Drawing.is_partial` says so, and is then completed before it is learnt.
In any other, the blank slices are background. Up to `OBJECT_SLICES` labelled slices are learnt, shared among the
labels, and up to `BACKGROUND_SLICES` blank ones.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from monai_fss.errors import InputError
from monai_fss.inference.drawn.drawing import EMPTY, Drawing
from monai_fss.io.channels import Channels
from monai_fss.io.geometry import Geometry
from monai_fss.io.images.reading import Scan
from monai_fss.io.sampling import middles, nearest
from monai_fss.networks.sums import SHAPE_GRID
from monai_fss.networks.views import INPUT_SIZE, SUPPORT_SIZE
from monai_fss.support.labels import MAX_VALUE, UNNAMED, Values
from monai_fss.transforms.loading import squashed

# Neighbouring slices say nearly the same, so a volume of any depth is learnt from this many at most.
OBJECT_SLICES = 40
BACKGROUND_SLICES = 24

Origin = Literal["mask", "boxes", "found", "doubtful", "blank"]
SPECTRAL = ("found", "doubtful", "blank")  # the origins of the spectral step's masks; the last is empty


class Box(NamedTuple):
    """A box round one object, in pixels of the upright image from its top left corner."""

    x0: float
    y0: float
    x1: float
    y1: float
    value: int = UNNAMED


@dataclass(frozen=True, eq=False)
class Support:
    """The slices of a support, with what the user said about them.

    Attributes:
        pixels: (N, H, W, C) uint8, at the image's own size if it came with a mask. A picture has one slice.
        masks: (N, H, W) label values, or ``None`` until `with_masks` has found the object.
        boxes: with corners as fractions of the width and height.
        values: the labels that it shows.
        whole: a coarse copy of a fully labelled volume's mask.
        note: how a volume's mask was read.
        origin: where its masks came from.
        fiedler: (N, g, g), the spectral step's maps, if that made the masks.
        drawing: all of a volume that came with a mask.
        channels: those that its pixels were mixed from.
    """

    pixels: np.ndarray
    masks: np.ndarray | None = None
    boxes: tuple[Box, ...] = ()
    values: Values = (UNNAMED,)
    whole: np.ndarray | None = None
    note: str = ""
    origin: Origin = "mask"
    fiedler: np.ndarray | None = None
    drawing: Drawing | None = None
    channels: Channels = ()

    def tensors(self, device: torch.device | str = "cpu", size: int | None = SUPPORT_SIZE) -> tuple[Tensor, Tensor]:
        """Return the (N, C, H, W) uint8 images and (N, 1, H, W) label values, squashed to ``size`` if there is one.

        The values are 0 while it has no masks.
        """
        pixels = squashed(self.pixels, size)
        masks = np.zeros(pixels.shape[:3], np.uint8) if self.masks is None else self.masks
        masks = _shrunk(masks, np.arange(len(masks)), size) if size else masks
        masks = masks.astype(np.uint8 if masks.max() < 256 else np.int32, copy=False)
        images = torch.from_numpy(np.require(pixels, requirements="W")).permute(0, 3, 1, 2)
        return images.to(device), torch.from_numpy(masks)[:, None].to(device)

    @cached_property
    def digest(self) -> str:
        """Differs between any two supports that give different sums."""
        digest = hashlib.sha256(repr((self.pixels.shape, self.boxes, self.values, self.channels)).encode())
        for array in (self.pixels, self.masks, self.whole, self.drawing.mask if self.drawing else None):
            digest.update(b"none" if array is None else np.ascontiguousarray(array).data)
        digest.update(f"{self.image} {self.drawing and self.drawing.geometry.spacing}".encode())
        return digest.hexdigest()

    @cached_property
    def image(self) -> str:
        """The `image_digest` of its drawing's volume, or ""."""
        return image_digest(squashed(self.drawing.pixels, INPUT_SIZE), self.drawing.geometry) if self.drawing else ""


def image_digest(pixels: np.ndarray, geometry: Geometry) -> str:
    """Tell a volume by its slices as the network gets them, whatever its file's name, format or orientation."""
    return f"{geometry.shape} {hashlib.sha256(np.ascontiguousarray(pixels).data).hexdigest()}"


def make_support(scan: Scan, mask: np.ndarray | None = None, box: Sequence | None = None) -> Support:
    """Prepare a support.

    Args:
        scan: the image, best at its own size.
        mask: (D, H, W) or (H, W) label values at the image's full size, 0 for background.
        box: ``(x0, y0, x1, y1)`` at the image's full size, or a list of such boxes. An empty list means no object.
    """
    if mask is not None and box is not None:
        raise InputError("a support takes a mask or boxes, not both")
    if mask is not None:
        support = _masked(scan, np.asarray(mask))
    elif box is not None:
        support = _boxed(scan, [box] if len(box) and np.isscalar(box[0]) else box)
    else:
        support = Support(_squash(scan, _spread(np.arange(len(scan.pixels)), OBJECT_SLICES)))
    return replace(support, channels=scan.geometry.channels)


def _masked(scan: Scan, mask: np.ndarray) -> Support:
    mask = mask[None] if mask.ndim == 2 else mask
    if mask.shape != tuple(scan.geometry.shape):
        raise InputError(f"the mask's shape is {mask.shape}, and its image's is {tuple(scan.geometry.shape)}")
    if mask.dtype.kind not in "biu" or mask.min() < 0 or mask.max() > MAX_VALUE:
        raise InputError(f"a mask must hold integers from 0 to {MAX_VALUE}")
    pixels, mask = scan.pixels, mask.astype(np.min_scalar_type(int(mask.max())), copy=False)
    if pixels.shape[1:3] != mask.shape[1:]:
        slices = torch.from_numpy(pixels).permute(0, 3, 1, 2)
        pixels = F.interpolate(slices, mask.shape[1:], mode="bilinear", antialias=True).permute(0, 2, 3, 1).numpy()
    if len(mask) == 1:
        return Support(pixels.copy(), mask.copy(), values=_values(mask))
    drawing = Drawing(pixels, mask, scan.geometry)
    return support_of(drawing if drawing.is_partial() else replace(drawing, is_whole=True))


def support_of(drawing: Drawing) -> Support:
    """Choose the slices of a volume to learn from."""
    mask, whole = drawing.mask, None
    is_marked = mask.any(axis=(1, 2))
    drawn, empty = np.flatnonzero(is_marked), np.flatnonzero(~is_marked)
    slices = np.union1d(_of_every_label(mask, drawn), _spread(empty, BACKGROUND_SLICES * drawing.is_whole))
    masks = mask[slices] * (mask[slices] != EMPTY)
    if drawing.is_whole:
        note = f"labelled on {len(drawn)} of its {len(mask)} slices, and the others are taken as background"
        whole = _shrunk(mask, middles(len(mask), 2 * SHAPE_GRID), 2 * SHAPE_GRID)
    else:
        note = f"{len(drawn)} of its {len(mask)} slices are drawn"
    return Support(drawing.pixels[slices], masks, values=_values(masks), whole=whole, note=note, drawing=drawing)


def _values(mask: np.ndarray) -> Values:
    return tuple((np.flatnonzero(np.bincount(mask[mask != 0].astype(np.uint16))[1:]) + 1).tolist())


def _of_every_label(mask: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """The labels share the slices out, or a small one could fall between those of a large one."""
    if len(drawn) <= OBJECT_SLICES:
        return drawn
    slices_of = defaultdict(list)
    for index in drawn:
        for value in _values(mask[index]):
            slices_of[value].append(index)
    each = max(OBJECT_SLICES // len(slices_of), 2)
    return np.concatenate([_spread(np.array(slices), each) for slices in slices_of.values()])


def _boxed(scan: Scan, boxes: Sequence) -> Support:
    depth, height, width = scan.geometry.shape
    if depth > 1:
        raise InputError("a volume cannot take boxes: give a mask with a few slices drawn")
    pixels = _squash(scan, np.arange(1))
    if not len(boxes):
        return Support(pixels, np.zeros(pixels.shape[:3], np.uint16), values=())
    scaled = tuple(_as_fractions(Box(*box), width, height) for box in boxes)
    return Support(pixels, boxes=scaled, values=tuple(sorted({box.value for box in scaled})))


def _as_fractions(box: Box, width: int, height: int) -> Box:
    corners = ", ".join(f"{corner:g}" for corner in box[:4])
    x0, x1 = sorted((box.x0 / width, box.x1 / width))
    y0, y1 = sorted((box.y0 / height, box.y1 / height))
    # A box dragged a little over the edge is common; one far over it was drawn on another size of the image.
    if min(x0, y0) < -0.05 or max(x1, y1) > 1.05:
        raise InputError(f"the box {corners} lies outside its image of {width} x {height}")
    x0, y0, x1, y1 = (float(np.clip(corner, 0, 1)) for corner in (x0, y0, x1, y1))
    if (x1 - x0) * width < 2 or (y1 - y0) * height < 2:
        raise InputError(f"the box {corners} is under 2 pixels across: give its corners in pixels")
    return Box(x0, y0, x1, y1, int(box.value))


def _spread(indices: np.ndarray, most: int) -> np.ndarray:
    return indices[middles(len(indices), min(most, len(indices)))]


def _shrunk(mask: np.ndarray, slices: np.ndarray, size: int) -> np.ndarray:
    return np.stack([nearest(mask[index], (size, size)) for index in slices]).astype(np.uint16)


def _squash(scan: Scan, slices: np.ndarray) -> np.ndarray:
    return squashed(scan.pixels[slices], SUPPORT_SIZE)
