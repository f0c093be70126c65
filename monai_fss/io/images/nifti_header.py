"""The fields of a NIfTI header that place its voxels. Programs disagree on them, so a mask gets its image's own."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from monai_fss.io.geometry import LPS_TO_RAS, Geometry, drift, without_shear

MILLIMETRES_PER_UNIT = {1: 1000.0, 2: 1.0, 3: 0.001}
ROUNDING = 0.1
"""Shear that moves no voxel by more than this part of a voxel comes from rounded numbers."""

_FIELDS = (
    *("qform_code", "quatern_b", "quatern_c", "quatern_d", "qoffset_x", "qoffset_y", "qoffset_z"),
    *("sform_code", "srow_x", "srow_y", "srow_z", "pixdim", "xyzt_units"),
)
_MILLIMETRES = 2


def is_itks(header: Any) -> bool:
    """Whether a header is as ITK writes them. nibabel leaves ``regular`` empty."""
    return bool(header.get("regular") == b"r" and header.get("qform_code") == 1 and header["sform_code"] <= 1)


def copied_fields(stored: Any, affine: np.ndarray, shape: tuple[int, ...]) -> dict[str, Any]:
    """The fields of a file's header, unrepaired, which nibabel reads as `affine` for (columns, rows, frames)."""
    import nibabel

    header = nibabel.Nifti2Header()
    if "sform_code" in stored:
        for name in _FIELDS:
            header[name] = stored[name]
        header["xyzt_units"] = unit if (unit := int(stored["xyzt_units"]) % 8) in MILLIMETRES_PER_UNIT else 0
        directions = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
        itk_refuses = not header["qform_code"] and np.abs(directions @ directions.T - np.eye(3)).max() > 1e-4
        if itk_refuses and _shear(affine, shape) < 0.5:
            header.set_qform(without_shear(affine), "scanner")
    else:
        header.set_data_shape(shape)
        header["pixdim"][1:4] = stored["pixdim"][1:4]
        if not np.allclose(affine, header.get_base_affine(), atol=1e-4):
            # Of an Analyze file, nibabel reads SPM's origin and ITK does not. Each prefers one of these two forms.
            header.set_sform(affine, "aligned")
            header.set_qform(LPS_TO_RAS @ np.diag([*np.nan_to_num(stored["pixdim"][1:4]), 1]), "scanner")
    return {name: header[name].tolist() for name in _FIELDS}


def fields_for(geometry: Geometry) -> Mapping[str, Any]:
    """The fields that put a mask on its source."""
    if geometry.nifti_header:
        return geometry.nifti_header
    import nibabel

    if geometry.placement is None and geometry.itk_spacing:
        geometry = replace(geometry, pixel_spacing=geometry.itk_spacing)
    header, square = nibabel.Nifti2Header(), without_shear(geometry.affine)
    shear = _shear(geometry.affine, geometry.stored_shape[::-1])
    header.set_sform(square if shear <= ROUNDING else geometry.affine, "scanner")
    # ITK opens a sheared file by its qform, or not at all. That is better than on the wrong voxels.
    header.set_qform(square, "scanner" if shear < 0.5 or geometry.tilt <= ROUNDING else "unknown")
    # ITK converts the units of NIfTI and of no other format, so those that it takes for millimetres go unstated.
    header["xyzt_units"] = 0 if geometry.voxel_size else _MILLIMETRES
    return {name: header[name].tolist() for name in _FIELDS}


def with_fields(voxels: np.ndarray, fields: Mapping[str, Any]) -> Any:
    """A nibabel image with exactly these fields: NIfTI-1 where that holds it, since ITK reads no other."""
    import nibabel

    image = (nibabel.Nifti1Image if max(voxels.shape) < 2**15 else nibabel.Nifti2Image)(voxels, None)
    for name in _FIELDS:
        image.header[name] = fields[name]
    return image


def _shear(affine: np.ndarray, shape: tuple[int, ...]) -> float:
    return drift(np.linalg.solve(affine, without_shear(affine)), shape)
