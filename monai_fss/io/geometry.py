"""Where an image's pixels lie: in its file, in the upright slices that the network sees, and in the patient.

Volumes are cut into axial slices. Where slices are more than 1.9 times as thick as their pixels are wide, or the volume
is a thin slab, the acquired plane is kept. So a volume gives the same slices in any format and orientation. Frames at
no known distance, as in a cine, have an area and a diameter but no volume.
"""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from monai_fss.io.channels import Channels

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])

# For slices across each RAS axis: the (axis, sign) along which slices, rows and columns advance, as radiologists look.
_VIEWS = {
    0: ((0, -1), (2, -1), (1, -1)),  # sagittal
    1: ((1, -1), (2, -1), (0, -1)),  # coronal
    2: ((2, 1), (1, -1), (0, -1)),  # axial
}


@dataclass(frozen=True, eq=False)
class Geometry:
    """What it takes to put a mask back on its source.

    Attributes:
        stored_shape: frames, rows and columns in the file's own order. A photograph's are after its EXIF rotation.
        is_volume: whether it is a volume or a cine, whose mask is not a PNG.
        placement: the 4 x 4 matrix from (column, row, frame) to the patient's RAS space, where the file gives one.
        pixel_spacing: millimetres between rows and between columns, for a picture that has no placement.
        itk_spacing: the same as ITK reads it from a DICOM picture or cine, without its calibration.
        millimetres_per_unit: the unit of `placement`.
        evenly_spaced: false where slices lie at distances that `placement` can only approximate.
        slice_heights: each frame's distance along their normal, where they are not evenly spaced.
        exif_orientation: the EXIF value, 1 to 8, that was applied to a photograph.
        dicom_files: the source's files, in the order of its frames.
        slices_by_name: the frames of a series, listed in the order of their files' names.
        voxel_size: millimetres between frames, rows and columns, 0 where unknown, if `affine` does not tell them.
        is_2d: whether a file in a volume's format has only two axes.
        nifti_header: the fields that place a NIfTI or Analyze file's voxels, as its mask's header has them.
        follows_itk: false for a NIfTI file that ITK did not write, whose writer probably read headers as nibabel does.
        says_upright: whether a mask's file says that it needs no rotation, whatever its photograph's EXIF orientation.
        file: the picture or NIfTI file that was read.
        columns_first: whether a picture came as a (W, H) tensor, as MONAI's own readers give it.
        channels: those of an image of several, such as MR contrasts, which the network sees mixed into colours.
    """

    stored_shape: tuple[int, int, int]
    is_volume: bool = False
    placement: np.ndarray | None = field(default=None, repr=False)
    pixel_spacing: tuple[float, float] | None = None
    millimetres_per_unit: float = 1.0
    evenly_spaced: bool = True
    exif_orientation: int = 1
    dicom_files: tuple[Path, ...] = field(default=(), repr=False)
    slices_by_name: tuple[int, ...] = field(default=(), repr=False)
    voxel_size: tuple[float, float, float] | None = None
    is_2d: bool = False
    nifti_header: dict[str, Any] | None = field(default=None, repr=False)
    follows_itk: bool = field(default=True, repr=False)
    says_upright: bool = field(default=False, repr=False)
    file: Path | None = field(default=None, repr=False)
    columns_first: bool = field(default=False, repr=False)
    slice_heights: tuple[float, ...] = field(default=(), repr=False)
    itk_spacing: tuple[float, float] | None = field(default=None, repr=False)
    channels: Channels = ()

    @property
    def shape(self) -> tuple[int, int, int]:
        """(D, H, W) of the upright slices, at full size."""
        depth, height, width = (self.stored_shape[axis] for axis in self._view[0])
        return depth, height, width

    @property
    def spacing(self) -> tuple[float, float, float] | None:
        """Millimetres along (D, H, W), where all are known. A picture's first is its slice thickness, or 1."""
        depth, height, width = self._millimetres
        return (depth or 1.0, height, width) if height and width and (depth or self.shape[0] == 1) else None

    @property
    def plane_spacing(self) -> tuple[float, float] | None:
        """Millimetres along (H, W), where known. A cine has these, but no `spacing`: its frames span no distance."""
        _, height, width = self._millimetres
        return (height, width) if height and width else None

    @property
    def voxel_volumes(self) -> np.ndarray | None:
        """Cubic millimetres of each voxel (D, H, W). Tilt thins a slice, and one at a gap reaches to its middle."""
        if self.spacing is None or self.shape[0] == 1:
            return None
        volumes = np.array(np.prod(self.spacing) * abs(np.linalg.det(self.affine)) / self._steps.prod(), ndmin=3)
        if self.slice_heights:
            shares = np.gradient(self.slice_heights) / np.diff(self.slice_heights).mean()
            volumes = volumes * shares[:, None, None]
        return self.upright(np.broadcast_to(volumes, self.stored_shape))

    @property
    def affine(self) -> np.ndarray:
        """The RAS matrix of the array that `to_source` gives. For a picture, the one that ITK's viewers assume."""
        if self.placement is not None:
            return self.placement
        between_rows, between_columns = self.pixel_spacing or (1.0, 1.0)
        return LPS_TO_RAS @ np.diag([between_columns, between_rows, 1.0, 1.0])

    @property
    def tilt(self) -> float:
        """How many voxels the last slice lies to the side of the first one's normal."""
        sideways = np.linalg.lstsq(self.affine[:3, :2], self.affine[:3, 2])[0]
        return float(np.abs(sideways).max() * (self.stored_shape[0] - 1))

    @property
    def upright_affine(self) -> np.ndarray:
        """The RAS matrix from an index (D, H, W) of the upright slices."""
        return self.affine @ self.upright_to_source

    @property
    def upright_to_source(self) -> np.ndarray:
        """The 4 x 4 matrix from an index (D, H, W) of the upright slices to the file's (column, row, frame)."""
        order, flipped = self._view
        to_stored = np.diag([0.0, 0.0, 0.0, 1.0])
        for axis, stored in enumerate(order):
            to_stored[2 - stored, axis] = -1 if axis in flipped else 1
            to_stored[2 - stored, 3] = self.stored_shape[stored] - 1 if axis in flipped else 0
        return to_stored

    def in_patient(self, indices: np.ndarray) -> np.ndarray | None:
        """The RAS millimetres of (N, 3) indices (column, row, frame), where the file gives its place and its unit."""
        if self.placement is None or self.plane_spacing is None:
            return None
        columns, rows, frames = indices.T
        if heights := self.slice_heights:  # `placement` spreads the slices evenly between the first and the last
            frames = (np.interp(frames, range(len(heights)), heights) - heights[0]) / np.diff(heights).mean()
        unit = self.plane_spacing[1] / self._steps[self._view[0][2]]
        return unit * (self.placement[:3] @ [columns, rows, frames, np.ones(len(indices))]).T

    def upright(self, frames: np.ndarray) -> np.ndarray:
        """View an array in the file's order (frames, rows, columns[, C]) as upright slices (D, H, W[, C])."""
        order, flipped = self._view
        return np.flip(frames.transpose(*order, *range(3, frames.ndim)), flipped)

    def to_source(self, slices: np.ndarray) -> np.ndarray:
        """View upright slices (D, H, W) as nibabel and MONAI index the file: (columns, rows, frames)."""
        order, flipped = self._view
        return np.flip(slices, flipped).transpose(np.argsort(order)).T

    def as_given(self, voxels: np.ndarray) -> np.ndarray:
        """View what `to_source` gives with the axes of the image as its user has it, which for a picture are two."""
        if self.is_volume:
            return voxels
        return voxels[..., 0] if self.columns_first else voxels[..., 0].T

    def from_source(self, voxels: np.ndarray) -> np.ndarray:
        """Undo `to_source`."""
        return self.upright(voxels.T)

    @property
    def _steps(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, 2::-1], axis=0)

    @property
    def _millimetres(self) -> list[float]:
        """Along (D, H, W); 0 where unknown."""
        unplaced = (0, *(self.pixel_spacing or (0, 0)))
        sizes = self.voxel_size or (unplaced if self.placement is None else self._steps * self.millimetres_per_unit)
        return [float(sizes[axis]) for axis in self._view[0]]

    @cached_property
    def _view(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """The stored axes that become D, H and W, and which of those three are then reversed."""
        if not self.is_volume or self.placement is None:
            return (0, 1, 2), ()
        from nibabel.orientations import io_orientation

        anatomy, signs = io_orientation(self.placement)[::-1].T.astype(int).tolist()
        across = self._slice_axis()
        view = _VIEWS[2 if across is None else anatomy[across]]
        order = tuple(anatomy.index(axis) for axis, _ in view)
        return order, tuple(place for place, (_, sign) in enumerate(view) if signs[order[place]] != sign)

    def _slice_axis(self) -> int | None:
        """The stored axis across a slab or across thick slices. Axial cuts through those would be slivers."""
        fewest, next_fewest = np.argsort(self.stored_shape)[:2]
        if self.stored_shape[fewest] == 1 or 4 * self.stored_shape[fewest] < self.stored_shape[next_fewest]:
            return int(fewest)
        steps = self.voxel_size if self.voxel_size and all(self.voxel_size) else self._steps
        next_thickest, thickest = np.argsort(steps)[1:]
        return int(thickest) if steps[thickest] > 1.9 * steps[next_thickest] else None


def without_shear(affine: np.ndarray) -> np.ndarray:
    """The matrix with the same origin, voxel size and slice plane whose axes are at right angles."""
    directions, shear = np.linalg.qr(affine[:3, :3])
    square = affine.copy()
    square[:3, :3] = directions * np.sign(shear.diagonal()) * np.linalg.norm(affine[:3, :3], axis=0)
    return square


def drift(change: np.ndarray, shape: tuple[int, ...]) -> float:
    """The farthest that a matrix from index to index moves any voxel of (columns, rows, frames) along an axis."""
    corners = np.array([(*corner, 1) for corner in product(*((0, length - 1) for length in shape))]).T
    return float(np.abs(change @ corners - corners).max())
