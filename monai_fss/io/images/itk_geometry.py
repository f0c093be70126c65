"""Where ITK puts an image, and so Slicer, ITK-SNAP and nnU-Net."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from monai_fss.io.geometry import LPS_TO_RAS, Geometry, without_shear
from monai_fss.io.images.nifti_header import with_fields

_ONE_AT_A_TIME = threading.Lock()  # ITK's switch for warnings is global, and so is some of its readers' state.


def itk_affine(geometry: Geometry) -> np.ndarray:
    """`Geometry.affine` as ITK has it.

    ITK stands a tilted series upright, has its own rules for a NIfTI header, and converts its units to millimetres.
    """
    if not geometry.nifti_header:
        return without_shear(geometry.affine) if geometry.dicom_files else geometry.affine
    voxels = np.zeros((2, 2) if geometry.is_2d else (2, 2, 2), np.uint8)
    with TemporaryDirectory() as folder, suppress(RuntimeError):
        path = Path(folder, "header.nii")
        path.write_bytes(with_fields(voxels, geometry.nifti_header).to_bytes())
        with open_with_itk(path, "NiftiImageIO") as reader:
            return itk_placement(reader)
    return np.diag([*[geometry.millimetres_per_unit] * 3, 1]) @ geometry.affine  # ITK refuses that header.


@contextmanager
def open_with_itk(path: Path, image_io: str) -> Iterator[Any]:
    """Yield an `ImageFileReader` that has read the header, and prints no warnings."""
    import SimpleITK

    reader: Any = SimpleITK.ImageFileReader()
    reader.SetImageIO(image_io)
    reader.SetFileName(str(path))
    with _ONE_AT_A_TIME:
        warns = reader.GetGlobalWarningDisplay()
        reader.SetGlobalWarningDisplay(False)
        try:
            reader.ReadImageInformation()
            yield reader
        finally:
            reader.SetGlobalWarningDisplay(warns)


def itk_placement(reader: Any) -> np.ndarray:
    """The RAS matrix of a reader's first three axes."""
    axes, matrix = reader.GetDimension(), np.eye(4)
    steps = (np.reshape(reader.GetDirection(), (axes, axes)) * reader.GetSpacing())[:3, :3]
    matrix[: len(steps), : len(steps)], matrix[: len(steps), 3] = steps, reader.GetOrigin()[:3]
    return LPS_TO_RAS @ matrix
