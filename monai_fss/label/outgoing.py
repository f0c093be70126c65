"""Images and masks in the forms that viewers ask for."""

import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import nibabel
import nrrd
import numpy as np
from PIL import Image
from skimage import measure
from skimage.util import map_array

from monai_fss.errors import InputError
from monai_fss.io.folders.sources import Source
from monai_fss.io.formats import Format, format_by_name
from monai_fss.io.geometry import LPS_TO_RAS, Geometry
from monai_fss.io.images.itk_geometry import itk_affine
from monai_fss.io.images.reading import read_image, read_values
from monai_fss.io.masks.writing import write_mask
from monai_fss.label.grid import Grid

MASK_SUFFIXES = (".nrrd", ".nii.gz", ".nii", ".png")
_AS_THEY_ARE = {1: "", 2: ""}  # unless it is told of several labels, `write_mask` may turn a PNG's 1 into 255


def view_suffix(source: Source) -> str:
    """The format in which an image is downloaded. It is told from the listing, which opens no picture."""
    return ".png" if format_by_name(source.files[0].name) is Format.PICTURE and not source.is_volume else ".nrrd"


def write_view(source: Source, path: Path) -> None:
    """Write a copy of an image for a viewer, on its `Grid.of_view`.

    Slicer's own readers ignore a photograph's EXIF rotation, and take a series only as one file.
    """
    scan = read_image(source)
    if path.suffix == ".png":
        if scan.geometry.is_volume:
            raise InputError(f"{source}: is a volume with a picture's suffix; give it its own")
        picture = scan.pixels[0]
        Image.fromarray(picture[..., 0] if picture.shape[2] == 1 else picture).save(path, compress_level=1)
    else:
        grid = Grid.of_view(scan.geometry)
        is_scaled = scan.geometry.placement is None or scan.geometry.channels  # A viewer shows a vector as colours.
        values = scan.pixels if is_scaled else read_values(source)[0]
        channels = [grid.voxels(channel) for channel in np.moveaxis(values, -1, 0)]
        write_nrrd(channels[0] if len(channels) == 1 else np.stack(channels), grid, path, compress=False)


def write_file(mask: np.ndarray, geometry: Geometry, path: Path) -> None:
    """Write a (D, H, W) mask as a PNG or NIfTI file, with its values as they are, in the order of the image's file."""
    if geometry.dicom_files and geometry.is_volume:  # A tilted or uneven series is drawn on an even grid.
        even = Geometry(geometry.stored_shape, True, itk_affine(geometry), slices_by_name=geometry.slices_by_name)
        mask, geometry = even.from_source(geometry.to_source(mask)), even
    write_mask(mask, geometry, path, labels=_AS_THEY_ARE)


def write_renumbered(nifti: Path, values: Mapping[int, int], path: Path) -> Path:
    """Write a copy of a NIfTI mask with other ``values``, as the only file in its folder."""
    image = nibabel.Nifti1Image.from_filename(nifti)
    voxels = np.asarray(image.dataobj)
    shutil.rmtree(path.parent, ignore_errors=True)
    path.parent.mkdir()
    renumbered = map_array(voxels, np.array(list(values)), np.array(list(values.values()), np.uint8))
    nibabel.Nifti1Image(renumbered, None, image.header).to_filename(path)
    return path


def contours(mask: np.ndarray, labels: Mapping[int, str]) -> list[dict[str, Any]]:
    """A picture's (1, H, W) mask as the ``annotations`` that CVAT reads: each object's outline, as (x, y) points."""
    if len(mask) > 1:
        raise InputError("a volume has no contours: ask for a mask")
    elements = [{"label": name, "contours": _outlines(mask[0] == value)} for value, name in labels.items()]
    return [{"annotation": {"elements": [element for element in elements if element["contours"]]}}]


def _outlines(mask: np.ndarray) -> list[list[list[int]]]:
    outlines = []
    for region in measure.regionprops(measure.label(mask, connectivity=1)):
        # Just under 1, so that the line runs through the object's outermost pixels. A polygon has no holes.
        line = max(measure.find_contours(np.pad(region.image_filled, 1), 0.99), key=len)
        corners = measure.approximate_polygon(line, 0.5)[:-1] + region.bbox[:2] - 1
        if len(corners) >= 3:
            outlines.append(np.rint(corners[:, ::-1]).astype(int).tolist())
    return outlines


def write_nrrd(voxels: np.ndarray, grid: Grid, path: Path, compress: bool) -> None:
    """Write (X, Y, Z) or (3, X, Y, Z) voxels."""
    to_lps = LPS_TO_RAS @ grid.affine
    colour = voxels.ndim - 3
    header = {
        "space": "left-posterior-superior",
        "space directions": np.vstack([np.full((colour, 3), np.nan), to_lps[:3, :3].T]),
        "space origin": to_lps[:3, 3],
        "kinds": ["vector"] * colour + ["domain"] * 3,
        "encoding": "gzip" if compress else "raw",
    }
    nrrd.write(str(path), voxels, header, compression_level=1)
