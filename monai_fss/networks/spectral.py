"""The spectral step: find the object in an image that has no mask."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
from scipy import ndimage
from skimage.color import rgb2lab
from skimage.morphology import convex_hull_image
from torch import Tensor, nn
from torch.nn import functional as F

from monai_fss.networks.blocks import resize
from monai_fss.networks.encoder import unit_rgb

WORKING_SIZE = 112  # of the masks, while their shape is judged
DARK_LIGHTNESS = 20  # on Lab's scale of 100
LENS_MARGIN = 5
RIM_REACH = 5  # an object this near the view's edge was stopped by the rim, not by its own outline
MIN_SOLIDITY = 0.9
LENS_SOLIDITY = 0.97
MIN_STABILITY = 0.4  # the object's area at a higher threshold, over its area at a lower one
GROUND_DEPTH, GROUND_SHARE, HIGHEST_GROUND = 3, 0.35, 0.7  # the object may cover most of that ring, or all of it
RIM_WEIGHT = 4  # of the edges that tie the rim together, as a multiple of all other edges


class Partition(NamedTuple):
    """The spectral cut of B images."""

    fiedler: Tensor  # (B, g, g), positive on the object's side and 0 outside the field of view
    mask: Tensor  # (B, S, S) bool
    box: Tensor  # (B, 4): x0, y0, x1, y1, the last two exclusive; all 0 for an empty mask
    doubtful: Tensor  # (B,) bool: the mask is empty, ragged or vague, or runs off the field of view


def fiedler_vector(affinity: Tensor, start: Tensor, steps: int) -> Tensor:
    """Return y1 of L = D^-1/2 (D - W) D^-1/2, (B, N), for affinities W, (B, N, N), by deflated power iteration.

    Nodes of no degree get 0, and so does every node where ``start`` is flat.
    """
    degree = affinity.sum(2)
    first = F.normalize(degree.sqrt(), dim=1)  # y0, whose eigenvalue is 0
    scale = torch.where(degree > 0, degree.rsqrt(), 0)
    operator = scale[:, :, None] * affinity * scale[:, None] - first[:, :, None] * first[:, None]  # I - L, without y0
    vector = (start - start.mean(1, keepdim=True))[:, None] * first[:, None]
    for _ in range(steps):
        vector = F.normalize(vector @ operator, dim=2)
    return vector[:, 0]


def field_of_view(lightness: np.ndarray) -> np.ndarray:
    """Return where a (S, S) image of Lab lightness is not the dark surround of a lens."""
    dark, _ = ndimage.label(lightness < DARK_LIGHTNESS)
    corners = dark[[0, 0, -1, -1], [0, -1, 0, -1]]
    surround = np.isin(dark, corners[corners > 0])
    view = ~ndimage.binary_dilation(surround, iterations=LENS_MARGIN)
    # A lens leaves a convex opening. Any other dark surround is background, against which the object is cut.
    return view if view.mean() > 0.1 and _solidity(~surround) > LENS_SOLIDITY else np.ones_like(view)


def is_doubtful(mask: np.ndarray, view: np.ndarray) -> bool:
    """Whether a mask is empty, ragged, or reaches the edge of ``view``. Both are bool, at the working size."""
    runs_off = (mask & ~ndimage.binary_erosion(view, iterations=RIM_REACH)).any()
    return bool(not mask.any() or runs_off or _solidity(mask) < MIN_SOLIDITY)


def tie_rim(affinity: Tensor, rim: Tensor) -> Tensor:
    """Join all the (B, N) ``rim`` nodes to each other, so that no cheap cut divides the background."""
    share = rim / rim.sum(1, keepdim=True).clamp(min=1)
    return affinity + RIM_WEIGHT * affinity.sum((1, 2), keepdim=True) * share[:, :, None] * share[:, None]


def mask_boxes(masks: Tensor) -> Tensor:
    """Return the (B, 4) boxes x0, y0, x1, y1 of (B, H, W) masks."""
    columns, rows = masks.any(1).int(), masks.any(2).int()
    starts = [line.argmax(1) for line in (columns, rows)]
    ends = [line.shape[1] - line.flip(1).argmax(1) for line in (columns, rows)]
    return torch.stack(starts + ends, 1) * rows.amax(1, keepdim=True)


class SpectralPartition(nn.Module):
    """Cut each image in two by the Fiedler vector of its features' affinity, and say which side is the object.

    Args:
        rule: ``"paper"`` cuts the clipped correlation of hypercolumns by sign, and takes the smaller side.
            ``"default"`` multiplies the deepest level's correlation by a colour kernel, leaves out a lens's dark
            surround, and ties the rim of the view together. It cuts midway between the background and the peak,
            and takes the most central large component, with its holes filled.
        grid: the graph has ``grid`` x ``grid`` nodes.
        steps: of power iteration. The default rule stops early, before one part of the object outweighs the rest.
    """

    def __init__(self, rule: Literal["default", "paper"] = "default", grid: int = 28, steps: int | None = None) -> None:
        super().__init__()
        if rule not in ("default", "paper"):
            raise ValueError(f"rule must be 'default' or 'paper', not {rule!r}")
        self.rule, self.grid = rule, grid
        self.steps = {"default": 20, "paper": 200}[rule] if steps is None else steps

    def affinity(self, levels: Sequence[Tensor], colour: Tensor | None = None, view: Tensor | None = None) -> Tensor:
        """Return W, (B, N, N). ``colour`` is (B, N, 3) in Lab, and ``view`` (B, N) is 1 for the nodes that count."""
        on_grid = [resize(level, [self.grid, self.grid]) for level in levels]
        columns = torch.cat([F.normalize(level, dim=1) for level in on_grid], 1).flatten(2).transpose(1, 2)
        view = torch.ones_like(columns[..., 0]) if view is None else view
        share = (view / view.sum(1, keepdim=True).clamp(min=1))[:, None]  # (B, 1, N)
        columns = F.normalize(columns - share @ columns, dim=2) * view[..., None]
        affinity = (columns @ columns.transpose(1, 2)).clamp(min=0)
        if colour is None:
            return affinity
        distance = torch.cdist(colour, colour).square()
        return affinity * torch.exp(-3 * distance / (share @ distance @ share.transpose(1, 2)).clamp(min=1e-3))

    @torch.no_grad()
    def forward(self, levels: Sequence[Tensor], images: Tensor) -> Partition:
        """Cut (B, 1 or 3, S, S) ``images``, whose features are ``levels``."""
        with torch.autocast(images.device.type, enabled=False):
            small = F.adaptive_avg_pool2d(unit_rgb(images), WORKING_SIZE)
            levels = [level.float() for level in levels]
            fiedler, soft, doubtful = (self._paper_cut if self.rule == "paper" else self._default_cut)(levels, small)
            blank = (small.amax((2, 3)) - small.amin((2, 3))).amax(1) < 2 / 255
            mask = (resize(soft[:, None], list(images.shape[2:]))[:, 0] > 0) & ~blank[:, None, None]
        return Partition(fiedler * ~blank[:, None, None], mask, mask_boxes(mask), doubtful | ~mask.flatten(1).any(1))

    def _paper_cut(self, levels: Sequence[Tensor], small: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        fiedler = fiedler_vector(self.affinity(levels), _pool(small.mean(1), self.grid).flatten(1), self.steps)
        larger = (fiedler > 0).sum(1) > (fiedler < 0).sum(1)
        fiedler = torch.where(larger[:, None], -fiedler, fiedler).view(-1, self.grid, self.grid)
        return fiedler, fiedler, torch.zeros_like(larger)

    def _default_cut(self, levels: Sequence[Tensor], small: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        lab = rgb2lab(small.cpu().numpy(), channel_axis=1)
        views = np.stack([field_of_view(image[0]) for image in lab])
        colour = F.adaptive_avg_pool2d(torch.from_numpy(lab).to(small), self.grid).flatten(2).transpose(1, 2)
        view = _pool(torch.from_numpy(views).to(small), self.grid) > 0.5
        rim = _rim(view).flatten(1).float()
        view = view.flatten(1).float()
        affinity = tie_rim(self.affinity(levels[-1:], colour, view), rim)
        degree = affinity.sum(2)
        height = fiedler_vector(affinity, view - rim, self.steps)
        height = height * torch.where(degree > 0, degree.rsqrt(), 0)
        height = F.normalize(height.clamp(min=0), p=torch.inf, dim=1)
        ground = _ground(height, view.view(-1, self.grid, self.grid) > 0)
        height = ((height - ground) / (1 - ground)).clamp(min=0)
        fiedler = ((height - 0.5) * view).view(-1, self.grid, self.grid)
        fields = resize(fiedler[:, None], [WORKING_SIZE, WORKING_SIZE])[:, 0].cpu().numpy()
        masks = np.stack(list(map(_central_component, (fields > 0) & views)))
        soft = F.avg_pool2d(torch.from_numpy(masks).to(small), 3, 1, 1, count_include_pad=False) - 0.5
        vague = (height > 0.65).sum(1) < MIN_STABILITY * (height > 0.35).sum(1)
        return fiedler, soft, vague | vague.new_tensor(list(map(is_doubtful, masks, views, strict=True)))


def _pool(maps: Tensor, size: int) -> Tensor:
    return F.adaptive_avg_pool2d(maps.float(), size)


def _solidity(mask: np.ndarray) -> float:
    return 1.0 if mask.all() else mask.sum() / convex_hull_image(mask).sum()


def _rim(view: Tensor) -> Tensor:
    """Return the (B, g, g) nodes at the edge of the view, which are taken for background."""
    return view & (F.max_pool2d(F.pad((~view).float(), (1, 1, 1, 1), value=1), 3, 1) > 0)


def _ground(height: Tensor, view: Tensor) -> Tensor:
    """Return the (B, 1) height of the background. A dim or blurred rim lies lower than that, so look further in."""
    for _ in range(GROUND_DEPTH):
        view = view & ~_rim(view)
    ring = height.where(_rim(view).flatten(1), torch.nan)
    return ring.nanquantile(GROUND_SHARE, 1, keepdim=True).nan_to_num().clamp(max=HIGHEST_GROUND)


def _central_component(side: np.ndarray) -> np.ndarray:
    """Return the large component of a side that lies nearest the middle, with its holes filled."""
    components, count = ndimage.label(side)
    if not count:
        return np.zeros_like(side)
    distance = np.hypot(*(np.indices(side.shape) - (len(side) - 1) / 2))
    areas = np.bincount(components.ravel())[1:]
    large = 1 + np.flatnonzero(areas >= 0.25 * areas.max())
    return ndimage.binary_fill_holes(components == large[np.argmin(ndimage.mean(distance, components, large))])
