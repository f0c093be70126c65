"""What an annotator has said of one label."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from monai_fss.errors import InputError
from monai_fss.inference.drawn.drawing import Box
from monai_fss.io.geometry import Geometry

MOST_CLICKS = 500  # of each kind

Voxel = tuple[int, ...]  # slice, row and column of the upright slices


class Click(NamedTuple):
    """A voxel, and whether it is on the object."""

    voxel: Voxel
    side: bool


@dataclass(frozen=True)
class Prompts:
    """Clicks on and off the object, each kind in the order that it was placed, and a box round the object."""

    foreground: tuple[Voxel, ...] = ()
    background: tuple[Voxel, ...] = ()
    box: Box | None = None

    def __bool__(self) -> bool:
        return bool(self.foreground or self.background or self.box)

    @classmethod
    def on_grid(
        cls, foreground: ArrayLike, background: ArrayLike, box: np.ndarray | None, size: Voxel, to_slices: np.ndarray
    ) -> Self:
        """Read prompts in voxels (x, y[, z]) of another grid.

        Args:
            box: the (2, 3) voxels at two opposite corners, both inside it.
            size: of that grid.
            to_slices: the matrix from it to the upright slices.
        """

        def upright(voxels: np.ndarray) -> np.ndarray:
            voxels = np.floor(voxels + 0.5).clip(0, np.subtract(size, 1))
            return np.rint(voxels @ to_slices[:3, :3].T + to_slices[:3, 3]).astype(int)

        kinds = {"foreground": foreground, "background": background}
        on, off = (tuple(map(tuple, upright(_points(name, kinds[name], size)).tolist())) for name in kinds)
        if box is None:
            return cls(on, off)
        box = np.sort(box, axis=0)
        if ((box[1] <= -1) | (box[0] >= size)).any():
            raise InputError(f"the box is outside the image of {list(size)}")
        low, high = np.sort(upright(box), axis=0).tolist()
        return cls(on, off, tuple(slice(start, end + 1) for start, end in zip(low, high, strict=True)))

    @classmethod
    def on_image(cls, foreground: ArrayLike, background: ArrayLike, box: ArrayLike | None, geometry: Geometry) -> Self:
        """Read prompts as `Segmenter` takes them. A box's far corner is just outside it."""
        size = geometry.stored_shape[::-1]
        corners = None if box is None else numbers("box", box).ravel()
        if corners is not None:
            if len(corners) not in (6, 4 if size[2] == 1 else 6):
                raise InputError("box must be (x0, y0, x1, y1) on a picture, and (x0, y0, z0, x1, y1, z1) in a volume")
            low, high = np.sort(corners.reshape(2, -1), axis=0)
            if np.count_nonzero(high - low >= 2) < 2:
                raise InputError("the box is under 2 pixels across: give its corners in pixels")
            corners = np.pad([low, np.maximum(high - 1, low)], ((0, 0), (0, 3 - len(low))))
        to_slices = np.linalg.solve(geometry.upright_affine, geometry.affine)
        return cls.on_grid(foreground, background, corners, size, to_slices)


def numbers(name: str, values: ArrayLike) -> np.ndarray:
    """Return a user's finite numbers as an array."""
    try:
        return np.atleast_1d(np.asarray_chkfinite(values, dtype=float))
    except TypeError, ValueError, OverflowError:
        raise InputError(f"{name} must hold lists of numbers, all of one length") from None


def _points(name: str, values: ArrayLike, size: Voxel) -> np.ndarray:
    if not (points := numbers(name, values)).size:
        return np.zeros((0, 3))
    if points.ndim != 2 or points.shape[1] not in (3, 2 if size[2] == 1 else 3):
        raise InputError(f"{name} must be a list of [x, y, z] points, or of [x, y] on a picture")
    if len(points) > MOST_CLICKS:
        raise InputError(f"{name} has {len(points)} clicks, which is past the limit of {MOST_CLICKS}")
    points = np.pad(points, ((0, 0), (0, 3 - points.shape[1])))
    if (outside := ((points < -0.5) | (points > np.subtract(size, 0.5))).any(axis=1)).any():
        raise InputError(f"the click at {points[outside][0].tolist()} is outside the image of {list(size)}")
    return points
