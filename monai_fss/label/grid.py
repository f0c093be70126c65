"""The voxels in which a client sees an image, which need not be in the order of its file."""

from dataclasses import dataclass, field, replace
from itertools import permutations, product
from typing import Self

import numpy as np
from nibabel.orientations import apply_orientation, inv_ornt_aff, io_orientation, ornt_transform

from monai_fss.io.geometry import Geometry
from monai_fss.io.images.itk_geometry import itk_affine

_UNTURNED = np.array([[0, 1], [1, 1], [2, 1]])
_JPEG_NOISE = 2.0  # the mean difference in levels between two decoders


@dataclass(frozen=True, eq=False)
class Grid:
    """A client's (X, Y, Z) voxels of an image.

    Attributes:
        geometry: the image's.
        affine: the RAS matrix of the client's voxels, as ITK has it.
        turn: nibabel's orientation array from the file's voxels to the client's.
        is_clients_own: whether the client read the image itself, and so draws on no grid that the image's file tells.
    """

    geometry: Geometry
    affine: np.ndarray
    turn: np.ndarray = field(default_factory=_UNTURNED.copy)
    is_clients_own: bool = False

    @classmethod
    def of_file(cls, geometry: Geometry) -> Self:
        return cls(geometry, itk_affine(geometry))

    @classmethod
    def of_view(cls, geometry: Geometry) -> Self:
        """Right-handed. Since 5.8, Slicer reverses the slices of any other volume, and sends its own indices."""
        turn, affine = _UNTURNED.copy(), itk_affine(geometry)
        turn[2, 1] = np.sign(np.linalg.det(affine))
        return cls(geometry, affine @ inv_ornt_aff(turn, geometry.stored_shape[::-1]), turn)

    @classmethod
    def of_copy(cls, image: tuple[np.ndarray, Geometry], copy: tuple[np.ndarray, Geometry]) -> Self | None:
        """The grid of a copy that a client saved of an image, both from `read_values`; None if it is another image.

        The values tell how it was turned, since Slicer ignores EXIF and gives a photograph a spacing of its own.
        """
        ours, theirs = (own.to_source(values.mean(axis=-1, dtype=np.float32)) for values, own in (image, copy))
        geometry, affine = image[1], itk_affine(copy[1])
        turns = [io_orientation(np.linalg.solve(affine, itk_affine(geometry)))]  # first, to settle a tie
        turns += [np.c_[axes, signs] for axes in permutations(range(3)) for signs in product((1, -1), repeat=3)]

        def difference(turn: np.ndarray, samples: int = 64) -> float:
            if (turned := apply_orientation(ours, turn)).shape != theirs.shape:
                return np.inf
            some = tuple(slice(None, None, 1 + length // samples) for length in theirs.shape)
            return float(np.abs(np.nan_to_num(turned[some] - theirs[some])).mean())

        turn = min(turns, key=difference)
        is_lossy = not geometry.is_volume and image[0].dtype == np.uint8
        noise = _JPEG_NOISE if is_lossy else 1e-5 * np.abs(np.nan_to_num(ours)).mean()
        return cls(geometry, affine, turn.astype(int), True) if difference(turn, ours.size + 1) <= noise else None

    @property
    def size(self) -> tuple[int, ...]:
        return tuple(self.geometry.stored_shape[2 - axis] for axis in np.argsort(self.turn[:, 0]))

    @property
    def to_slices(self) -> np.ndarray:
        """The matrix from a voxel (x, y, z) to an index (D, H, W) of the upright slices."""
        to_file = inv_ornt_aff(self.turn, self.geometry.stored_shape[::-1])
        return np.linalg.solve(self.geometry.upright_affine, self.geometry.affine @ to_file)

    def voxels(self, slices: np.ndarray) -> np.ndarray:
        """View upright slices (D, H, W) as the client's (X, Y, Z)."""
        return apply_orientation(self.geometry.to_source(slices), self.turn)

    def slices(self, voxels: np.ndarray) -> np.ndarray:
        """Undo `voxels`."""
        return self.geometry.from_source(apply_orientation(voxels, ornt_transform(_UNTURNED, self.turn)))


def as_offered(geometry: Geometry) -> Geometry:
    """The server offers a photograph upright and stores its label so, which leaves no doubt about EXIF rotation."""
    return replace(geometry, exif_orientation=1)
