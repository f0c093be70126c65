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
from monai_fss.networks.sums import hypercolumns

WORKING_SIZE = 112  # of the masks, while their shape is judged
DARK_LIGHTNESS = 20  # on Lab's scale of 100
LENS_MARGIN = 5
MIN_SOLIDITY = 0.9


class Partition(NamedTuple):
    """The spectral cut of B images."""

    fiedler: Tensor  # (B, g, g), positive on the object's side and 0 outside the field of view
    mask: Tensor  # (B, S, S) bool
    box: Tensor  # (B, 4): x0, y0, x1, y1, the last two exclusive; all 0 for an empty mask
    doubtful: Tensor  # (B,) bool: the mask is empty, ragged, or runs off the field of view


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
    view = ~ndimage.binary_dilation(np.isin(dark, corners[corners > 0]), iterations=LENS_MARGIN)
    return view if view.mean() > 0.1 else np.ones_like(view)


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
            ``"default"`` multiplies that by a colour kernel, leaves out a lens's dark surround, and takes the most
            central large piece of the more central side, with its holes filled.
        grid: the graph has ``grid`` x ``grid`` nodes.
        steps: of power iteration, from the image's lightness. Stopping early favours cuts between light and dark.
    """

    def __init__(self, rule: Literal["default", "paper"] = "default", grid: int = 28, steps: int | None = None) -> None:
        super().__init__()
        if rule not in ("default", "paper"):
            raise ValueError(f"rule must be 'default' or 'paper', not {rule!r}")
        self.rule, self.grid = rule, grid
        self.steps = {"default": 40, "paper": 200}[rule] if steps is None else steps

    def affinity(self, levels: Sequence[Tensor], colour: Tensor | None = None, view: Tensor | None = None) -> Tensor:
        """Return W, (B, N, N). ``colour`` is (B, N, 3) in Lab, and ``view`` (B, N) is 1 for the nodes that count."""
        columns = hypercolumns([resize(level, [self.grid, self.grid]) for level in levels])
        view = torch.ones_like(columns[..., 0]) if view is None else view
        share = (view / view.sum(1, keepdim=True).clamp(min=1))[:, None]  # (B, 1, N)
        columns = F.normalize(columns - share @ columns, dim=2) * view[..., None]
        affinity = (columns @ columns.transpose(1, 2)).clamp(min=0)
        if colour is None:
            return affinity
        distance = torch.cdist(colour, colour).square()
        return affinity * torch.exp(-3 * distance / (share @ distance @ share.transpose(1, 2)).clamp(min=1e-3))

    @torch.no_grad()
    def forward(self, levels: Sequence[Tensor], images: Tensor, region: Tensor | None = None) -> Partition:
        """Cut (B, 1 or 3, S, S) ``images``, whose features are ``levels``. ``region``, (B, S, S), bounds the object."""
        with torch.autocast(images.device.type, enabled=False):
            small = F.adaptive_avg_pool2d(unit_rgb(images), WORKING_SIZE)
            cut = self._paper_cut if self.rule == "paper" else self._default_cut
            inside = torch.ones_like(small[:, 0]) if region is None else _pool(region, WORKING_SIZE)
            fiedler, soft, doubtful = cut([level.float() for level in levels], small, inside > 0)
            blank = (small.amax((2, 3)) - small.amin((2, 3))).amax(1) < 2 / 255
            mask = (resize(soft[:, None], list(images.shape[2:]))[:, 0] > 0) & ~blank[:, None, None]
        if region is not None:
            mask &= region.bool()
        return Partition(fiedler * ~blank[:, None, None], mask, mask_boxes(mask), doubtful | ~mask.flatten(1).any(1))

    def _paper_cut(self, levels: Sequence[Tensor], small: Tensor, inside: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        fiedler = fiedler_vector(self.affinity(levels), _pool(small.mean(1), self.grid).flatten(1), self.steps)
        larger = (fiedler > 0).sum(1) > (fiedler < 0).sum(1)
        fiedler = torch.where(larger[:, None], -fiedler, fiedler).view(-1, self.grid, self.grid)
        return fiedler, fiedler, torch.zeros_like(larger)

    def _default_cut(self, levels: Sequence[Tensor], small: Tensor, inside: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        lab = rgb2lab(small.cpu().numpy(), channel_axis=1)
        views = np.stack([field_of_view(image[0]) for image in lab])
        colour = F.adaptive_avg_pool2d(torch.from_numpy(lab).to(small), self.grid).flatten(2).transpose(1, 2)
        view = (_pool(torch.from_numpy(views).to(small), self.grid) > 0.5).flatten(1).float()
        affinity = self.affinity(levels, colour, view)
        fiedler = fiedler_vector(affinity, colour[..., 0], self.steps).view(-1, 1, self.grid, self.grid)
        fields = resize(fiedler, [WORKING_SIZE, WORKING_SIZE])[:, 0].cpu().numpy()
        signs, masks, doubts = zip(*map(_pick_object, fields, views, inside.cpu().numpy()), strict=True)
        soft = F.avg_pool2d(torch.from_numpy(np.stack(masks)).to(small), 3, 1, 1, count_include_pad=False) - 0.5
        return fiedler[:, 0] * small.new_tensor(signs)[:, None, None], soft, small.new_tensor(doubts).bool()


def _pool(maps: Tensor, size: int) -> Tensor:
    return F.adaptive_avg_pool2d(maps.float(), size)


def _pick_object(field: np.ndarray, view: np.ndarray, inside: np.ndarray) -> tuple[int, np.ndarray, bool]:
    """Return the object's sign in a Fiedler map, its mask, and whether that is doubtful."""
    sides = {sign: (sign * field > 0) & view & inside for sign in (1, -1)}
    if not all(side.any() for side in sides.values()):
        return 1, np.zeros_like(view), True
    middle = np.array(ndimage.center_of_mass(inside))[:, None, None]
    distance = np.hypot(*(np.indices(field.shape) - middle))
    sign = min(sides, key=lambda sign: distance[sides[sign]].mean())
    pieces, _ = ndimage.label(sides[sign])
    areas = np.bincount(pieces.ravel())[1:]
    large = 1 + np.flatnonzero(areas >= 0.25 * areas.max())
    mask = ndimage.binary_fill_holes(pieces == large[np.argmin(ndimage.mean(distance, pieces, large))])
    runs_off = (mask & ~ndimage.binary_erosion(view)).any()
    return sign, mask, bool(runs_off or mask.sum() < MIN_SOLIDITY * convex_hull_image(mask).sum())
