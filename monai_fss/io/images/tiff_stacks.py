"""What ImageJ, OME and tifffile say of a TIFF's pages: slices, channels or time points, and the size of a voxel."""

import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from monai_fss.io.guards import UnusableError, check_size
from monai_fss.io.units import millimetres

_AXES = {"Z": "slices", "T": "time points", "C": "channels"}


class Stack(NamedTuple):
    """The number of frames and of channels in separate pages, and `Geometry.voxel_size`."""

    frames: int
    channels: int
    voxel_size: tuple[float, float, float] | None


def read_layout(path: Path) -> Stack | None:
    """None where the pages are no more than a list of pictures."""
    with _open(path) as tiff:
        series = tiff.series[0]
        if series.kind not in ("imagej", "ome", "shaped", "lsm"):
            if tiff.is_imagej or tiff.is_ome:
                raise UnusableError("is cut off, or its pages are not those that its description lists")
            return None
        sizes = [(axis, size) for axis, size in zip(series.axes, series.shape, strict=True) if size > 1]
        across = [(axis, size) for axis, size in sizes if axis not in "YXSC"]
        channels = dict(sizes).get("C", 1)
        if len(across) > 1 or channels > (1 if "S" in dict(sizes) else 3):
            counts = " x ".join(f"{size} {_AXES.get(axis, 'pictures')}" for axis, size in sizes if axis not in "YXS")
            raise UnusableError(f"holds {counts}: save one stack of slices, with at most three channels, to a file")
        if series.kind == "shaped" and channels == 1:
            return None
        if (count := sum(other.shape == series.shape for other in tiff.series)) > 1:
            raise UnusableError(f"holds {count} images (positions or wells): save one to a file")
        axis, frames = across[0] if across else ("Z", 1)
        check_size(frames, series.keyframe.imagelength, series.keyframe.imagewidth)
        if series.kind == "ome" and any(page is None for page in series):
            raise UnusableError("is cut off, or keeps some of its planes in other files: save it as one file")
        between, down, along = _voxel_size(tiff)
        return Stack(frames, channels, (between * (axis == "Z"), down, along) if down and along else None)


def read_stack(path: Path, stack: Stack) -> np.ndarray:
    """(frames, rows, columns, channels). Two channels are red and green."""
    with _open(path) as tiff:
        values, axes = tiff.series[0].asarray(), tiff.series[0].axes
    last = [axes.index(axis) for axis in "YXCS" if axis in axes]
    values = np.moveaxis(values, last, range(-len(last), 0))
    rows, columns, *colours = values.shape[-len(last) :]
    values = values.reshape(stack.frames, rows, columns, math.prod(colours))
    return np.pad(values, [(0, 0)] * 3 + [(0, 1)]) if stack.channels == 2 else values


def _open(path: Path) -> Any:
    import tifffile

    return tifffile.TiffFile(path, _multifile=False)  # OME-XML can name any file.


def _voxel_size(tiff: Any) -> list[float]:
    """Millimetres along Z, Y and X; 0 where they are not stated."""
    if tiff.series[0].kind == "ome":
        from xml.etree import ElementTree

        pixels: Any = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        sizes = [(pixels.get(f"PhysicalSize{axis}", 0), pixels.get(f"PhysicalSize{axis}Unit", "um")) for axis in "ZYX"]
    else:
        stated, tags = tiff.imagej_metadata or {}, tiff.pages.first.tags
        sizes = [(stated.get("spacing", 0), stated.get("zunit", stated.get("unit", "")))]
        for axis in "YX":
            count, length = tags.valueof(f"{axis}Resolution", (0, 0))
            sizes.append((count and length / count, stated.get(f"{axis.lower()}unit", stated.get("unit", ""))))
    return np.nan_to_num([abs(float(size)) * millimetres(str(unit)) for size, unit in sizes], posinf=0).tolist()
