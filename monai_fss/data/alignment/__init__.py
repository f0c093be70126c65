"""Laying a mask's voxels on its image's."""

from monai_fss.data.alignment.grids import align

__all__ = ["align"]
