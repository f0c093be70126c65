"""Masks for supports that came with boxes, with a few drawn slices, or with nothing."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from skimage.color import rgb2lab
from torch import Tensor
from torch.nn import functional as F

from monai_fss.inference.drawn.completion import complete
from monai_fss.networks import sam
from monai_fss.networks.blocks import resize
from monai_fss.networks.encoder import unit_rgb
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.networks.spectral import SpectralPartition
from monai_fss.networks.sums import hypercolumns
from monai_fss.networks.views import INPUT_SIZE, sample_view, to_input_size
from monai_fss.prompts.plane import Plane
from monai_fss.prompts.views import Views
from monai_fss.support.labels import OBJECT
from monai_fss.support.support import Box, Origin, Support, support_of

SLICES_AT_ONCE = 8
CONTEXT = 4 / 3  # the width of a box's view, in widths of the box
GRID = 56
COLOUR_SPREAD = 0.3
ELLIPSE_WEIGHT = 4


def with_masks(network: FewShotSegNet, support: Support) -> Support:
    """Return the support with masks for the objects that it had none for. A volume drops its doubtful slices."""
    if support.masks is not None:
        return _completed(network, support)
    images, _ = support.tensors(network.prototype.readout.device)
    if support.boxes:
        masks = (_outlined if box_engine() == "SAM 2.1" else _voted)(network, images, _largest_first(support.boxes))
        return replace(support, masks=masks, origin="boxes")
    masks, fiedler, doubtful = (part.cpu().numpy() for part in spectral_masks(network, images))
    origin: Origin = "blank" if not masks.any() else "doubtful" if doubtful.all() else "found"
    kept = ~doubtful if origin == "found" else slice(None)
    masks = np.uint16(OBJECT) * masks[kept]
    return replace(support, pixels=support.pixels[kept], masks=masks, origin=origin, fiedler=fiedler[kept])


def _completed(network: FewShotSegNet, support: Support) -> Support:
    """A few drawn slices would teach nothing of the slices that lack the object, nor of its size and shape."""
    drawing = support.drawing
    if drawing is None or drawing.is_whole or not drawing.boxes:
        return support
    whole = support_of(replace(drawing, mask=complete(network, drawing).mask, is_whole=True))
    return replace(whole, note=f"{support.note}, and it was completed from those")


def spectral_masks(network: FewShotSegNet, images: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the spectral masks of (N, C, S, S) images, their Fiedler maps, and which masks are doubtful."""
    batches = (to_input_size(unit_rgb(batch)) for batch in images.split(SLICES_AT_ONCE))
    partitions = [SpectralPartition()(network.encode(batch), batch) for batch in batches]
    fiedler, masks, _, doubtful = map(torch.cat, zip(*partitions, strict=True))
    return resize(masks[:, None].float(), list(images.shape[2:]))[:, 0] > 0.5, fiedler, doubtful


def box_engine() -> str:
    """Name what fills boxes. SAM is an extra, and is never downloaded for a support."""
    return "SAM 2.1" if sam.is_installed() and sam.stored_weights() else "colour and texture"


def _largest_first(boxes: Sequence[Box]) -> list[Box]:
    """So that a nucleus is drawn over its cell."""
    return sorted(boxes, key=lambda box: -(box.x1 - box.x0) * (box.y1 - box.y0))


def _outlined(network: FewShotSegNet, image: Tensor, boxes: Sequence[Box]) -> np.ndarray:
    """Return the (1, S, S) label values of the objects in the boxes of a (1, C, S, S) image."""
    views, size = Views(image[0].permute(1, 2, 0).cpu().numpy(), image.device), image.shape[-1]
    ends = [((box.y0, box.y1), (box.x0, box.x1)) for box in boxes]
    spans = [tuple(slice(int(size * low), math.ceil(size * high)) for low, high in each) for each in ends]
    inside = {}
    for span in sorted(spans, key=views.around):  # each window is then encoded once
        (plane := Plane(views, np.zeros((size, size), bool))).fill_box(span)
        inside[span] = plane.mask[span].copy()
    mask = np.zeros((size, size), np.uint16)
    for box, span in zip(boxes, spans, strict=True):
        mask[span][inside[span]] = box.value or OBJECT
    return mask[None]


def _voted(network: FewShotSegNet, image: Tensor, boxes: Sequence[Box]) -> np.ndarray:
    """`_outlined`, without SAM."""
    image, size = unit_rgb(image), image.shape[-1]
    mask = torch.zeros_like(image[:, 0], dtype=torch.int32)
    for box in boxes:
        width, height = CONTEXT * (box.x1 - box.x0), CONTEXT * (box.y1 - box.y0)
        window = image.new_tensor([[width, 0, box.x0 + box.x1 - 1], [0, height, box.y0 + box.y1 - 1], [0, 0, 1]])
        seen = sample_view(torch.ones_like(image[:, :1]), window[None, :2], GRID, "zeros")
        share = _fill_box(network, sample_view(image, window[None, :2], INPUT_SIZE), seen)
        mask[sample_view(share, window.inverse()[None, :2], size, "zeros")[:, 0] > 0.5] = box.value or OBJECT
    return mask.cpu().numpy().astype(np.uint16)


def _fill_box(network: FewShotSegNet, view: Tensor, seen: Tensor) -> Tensor:
    """Return the (1, 1, GRID, GRID) probability of object in a ``view`` of a box. ``seen`` is 0 off the image's edge.

    It starts as the ellipse in the box. Then each place takes the vote of those with like features, and of those
    with like colours. The spectral step, which knows nothing of the box's margin, does worse than the ellipse alone.
    """
    levels = network.encode(view)
    tokens = hypercolumns(levels)[0]
    tokens = F.normalize(tokens - tokens.mean(0), dim=1)
    lab = rgb2lab(F.adaptive_avg_pool2d(view, GRID)[0].cpu().numpy(), channel_axis=0)
    colours = torch.from_numpy(lab).to(view).flatten(1).T
    colours = (colours - colours.mean(0)) / colours.var(0).sum().sqrt().clamp(min=1)
    voters = slice(None, None, 5)
    like_features = (10 * tokens @ tokens.T).exp()
    like_colours = (-torch.cdist(colours, colours[voters]).square() / (2 * COLOUR_SPREAD**2)).exp()

    def vote(likeness: Tensor, shares: Tensor, weights: Tensor) -> Tensor:
        return ((likeness @ (shares * weights) + 1e-6) / (likeness @ weights + 2e-6)).logit(0.02)

    across = CONTEXT * torch.linspace(1 / GRID - 1, 1 - 1 / GRID, GRID, device=view.device).abs()
    inside = (across < 1) & (across[:, None] < 1)
    ellipse = ELLIPSE_WEIGHT * (0.97 - across.hypot(across[:, None]))
    share, grid = ((2 * ellipse).sigmoid() * inside)[None, None], list(levels[2].shape[2:])
    for _ in range(2):
        coarse = (F.adaptive_avg_pool2d(part, (grid[0], grid[1])).flatten() for part in (share, seen))
        by_features = resize(vote(like_features, *coarse).view(1, 1, *grid), [GRID, GRID])
        by_colour = vote(like_colours, share.flatten()[voters], seen.flatten()[voters]).view(GRID, GRID)
        share = F.avg_pool2d(ellipse + by_features + by_colour, 3, 1, 1).sigmoid() * inside
    return share
