"""Following one label from slice to slice, away from those on which it was drawn."""

import functools
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.nn import functional as F

from monai_fss.inference.drawn.drawing import bounding_box
from monai_fss.inference.drawn.scoring import Appearance, View, score_slice, signed_distance
from monai_fss.io.sampling import middles
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.networks.sums import SupportSums, hypercolumns
from monai_fss.networks.views import inverse, take_view, window
from monai_fss.transforms.restore import CERTAIN

MARGIN = 1.8  # a window's side, in sides of the object
NARROWEST = 24  # and at least this many pixels
JITTERED_VIEWS = 12
STEPS_ACROSS = 36  # thin slices are skipped, so that about this many steps go as far as a window is wide
LEAST_SHARE = 0.03  # of the drawn area, under which the object has ended
VIEWS_KEPT = 96

Window = tuple[float, float, float]  # centre and half of the side, in millimetres from the slice's centre


class Walk:
    """One label along one axis.

    Args:
        pixels: uint8 (N, H, W, C), with the slices across that axis first.
        spacing: millimetres along N, H and W.
        drawn: the (H, W) boolean mask of each drawn slice. An empty one says that the label is not there.
        support: as for `Appearance`.
    """

    def __init__(
        self,
        network: FewShotSegNet,
        pixels: np.ndarray,
        spacing: Sequence[float],
        drawn: Mapping[int, np.ndarray],
        support: SupportSums | None = None,
    ) -> None:
        self._network, self._pixels, self._drawn = network, pixels, dict(sorted(drawn.items()))
        self._thickness, self._pixel = spacing[0], np.array(spacing[1:])
        self._extent = self._pixel * pixels.shape[1:3]
        self._window = self._around(functools.reduce(np.logical_or, drawn.values()))
        self._appearance = self._learn(support)

    def logits(self, most_stride: int | None = None) -> dict[int, np.ndarray]:
        """Return the (H, W) logits of the slices that were visited. Between them, interpolate."""
        stride = max(int(2 * self._window[2] / STEPS_ACROSS / self._thickness), 1)
        stride = min(stride, most_stride or stride)
        logits = {index: (CERTAIN * (mask - 0.5)).astype(np.float16) for index, mask in self._drawn.items()}
        first, last = min(self._drawn), max(self._drawn)
        for start, end in ((first, 0), (last, len(self._pixels) - 1)):
            logits |= self._follow(start, _path(start, end, stride)[1:], {})
        for low, high in pairwise(self._drawn):
            path = _path(low, high, stride)[1:-1]
            views: dict[tuple[int, Window], View] = {}
            is_enclosed = self._drawn[low].any() and self._drawn[high].any()
            up = self._follow(low, path, views, high if is_enclosed else None)
            down = self._follow(high, path[::-1], views, low if is_enclosed else None)
            for index in up.keys() & down.keys():
                share = (index - low) / (high - low)
                logits[index] = (1 - share) * up.pop(index) + share * down.pop(index)
            logits |= up | down
        return dict(sorted(logits.items()))

    def _follow(
        self, start: int, path: Sequence[int], views: dict[tuple[int, Window], View], goal: int | None = None
    ) -> dict[int, np.ndarray]:
        """Walk from a drawn slice until the object ends, or all the way if it is drawn again at ``goal``."""
        logits: dict[int, np.ndarray] = {}
        last, found, where = start, self._drawn[start], self._window
        drawn_area = least_area = np.count_nonzero(found)
        distance = functools.cache(lambda index, where: signed_distance(self._mask_in(self._drawn[index], where)))

        def view(index: int) -> View:
            seen = views.get((index, where)) or self._view(index, where)
            views[index, where] = seen
            if len(views) > VIEWS_KEPT:
                del views[next(iter(views))]
            return seen

        for index in path if drawn_area else ():
            where = where if self._holds(where, found) else self._around(found, where[2])
            mask = self._mask_in(found, where)
            guess = None
            if goal is not None:
                guess = distance(start, where).lerp(distance(goal, where), (index - start) / (goal - start))
            scores = score_slice(view(index), view(last), mask, 1 - least_area / drawn_area, guess)
            logits[index] = self._on_slice(_connected(scores, mask), where)
            if (area := np.count_nonzero(inside := logits[index] > 0)) > LEAST_SHARE * drawn_area:
                last, found, least_area = index, inside, min(area, least_area)
            else:
                logits[index] = -np.abs(logits[index])
                if goal is None:
                    break
        return logits

    def _learn(self, support: SupportSums | None) -> Appearance:
        """See the drawn slices as they are, and also moved, zoomed, rotated and with another contrast."""
        shown = [index for index, mask in self._drawn.items() if mask.any()]
        shown = [shown[place] for place in middles(len(shown), min(len(shown), JITTERED_VIEWS))]
        jitter = 2 * torch.rand(JITTERED_VIEWS, 5, generator=torch.Generator().manual_seed(0)) - 1
        views, masks = [], []
        for number, change in enumerate([None] * len(shown) + jitter.tolist()):
            index, (y, x, half), degrees, gamma = shown[number % len(shown)], self._window, 0.0, 1.0
            if change:
                y, x = y + 0.15 * half * change[1], x + 0.15 * half * change[0]
                half, degrees, gamma = half * np.exp(0.1 + 0.3 * change[2]), 15 * change[3], np.exp(0.3 * change[4])
            views.append(self._take(self._pixels[index], (y, x, half), degrees) ** gamma)
            masks.append(self._take(np.uint8(255) * self._drawn[index][..., None], (y, x, half), degrees))
        tokens = self._encode(torch.stack(views))
        return Appearance(tokens, torch.stack(masks).to(tokens.device), support)

    def _view(self, index: int, where: Window) -> View:
        view = self._take(self._pixels[index], where)
        return self._appearance.read(view, self._encode(view[None])[0])

    def _encode(self, views: Tensor) -> Tensor:
        return hypercolumns(self._network.encode(views.to(self._network.prototype.readout.device)))

    def _around(self, mask: np.ndarray, least_half: float = 0.0) -> Window:
        """A square round a mask, kept in the slice where that is wide enough."""
        low, high = np.transpose([(span.start, span.stop) for span in bounding_box(mask)]) * self._pixel
        side = max(MARGIN * (high - low).max(), NARROWEST * self._pixel.min(), 2 * least_half)
        half = min(side, self._extent.max()) / 2
        room = np.maximum(self._extent / 2 - half, 0)
        y, x = np.clip((low + high - self._extent) / 2, -room, room).tolist()
        return y, x, float(half)

    def _holds(self, where: Window, mask: np.ndarray) -> bool:
        """Whether a mask has room to grow in a window, as far as the slice goes."""
        box = np.transpose([(span.start, span.stop) for span in bounding_box(mask)]) * self._pixel
        needed = np.clip(box + 0.08 * where[2] * np.array([[-1], [1]]), 0, self._extent) - self._extent / 2
        return bool((np.abs(needed - where[:2]) <= 1.001 * where[2]).all())

    def _matrix(self, where: Window, degrees: float = 0.0) -> Tensor:
        y, x, half = where
        in_millimetres = window(torch.tensor([[x, y]]).float(), torch.tensor([half]).float(), degrees)[0]
        return 2 * in_millimetres / torch.tensor(self._extent[::-1].tolist())[:, None]

    def _take(self, plane: np.ndarray, where: Window, degrees: float = 0.0) -> Tensor:
        """The (C, S, S) view of (H, W, C) bytes."""
        maps = torch.from_numpy(np.array(plane)).permute(2, 0, 1)
        return take_view(maps, self._matrix(where, degrees), lambda crop: crop / 255)

    def _mask_in(self, mask: np.ndarray, where: Window) -> Tensor:
        shares = F.avg_pool2d(self._take(np.uint8(255) * mask[..., None], where), 2)[0]
        return shares > shares.max() / 2

    def _on_slice(self, scores: Tensor, where: Window) -> np.ndarray:
        grid = F.affine_grid(inverse(self._matrix(where)[None]), [1, 1, *self._pixels.shape[1:3]], align_corners=False)
        logits = F.grid_sample(scores.clamp(-CERTAIN, CERTAIN)[None, None], grid, "bilinear", "border", False)[0, 0]
        return logits.masked_fill(grid[0].abs().amax(2) > 1, -CERTAIN).half().numpy()


def _path(start: int, end: int, stride: int) -> list[int]:
    """Evenly spread slices from ``start`` to ``end``, at most ``stride`` apart."""
    return np.linspace(start, end, -(-abs(end - start) // stride) + 1).round().astype(int).tolist()


def _connected(scores: Tensor, before: Tensor) -> Tensor:
    """Turn against the components that do not touch the mask of the slice before."""
    components, _ = ndimage.label(scores.numpy() > 0)
    return torch.where(torch.from_numpy(np.isin(components, components[before.numpy()])), scores, -scores.abs())
