"""Any image as upright 8-bit slices.

The content decides the format, so a PNG named ``.jpg`` works. Lossless forms of one picture give identical pixels.
Transparent pixels are black, and a colour profile is applied only to CMYK. Animations, floating-point colour, complex
voxels and TIFFs with more than three channels or several positions are refused.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from monai_fss.errors import InputError
from monai_fss.io.folders.sources import PathLike, Source, as_source
from monai_fss.io.formats import Format, format_by_content, header_of
from monai_fss.io.geometry import Geometry
from monai_fss.io.guards import UnusableError, check_resized, check_size, naming
from monai_fss.io.images.frames import Extent, Frames
from monai_fss.io.images.intensity import Curve, display_map
from monai_fss.io.images.joining import join_channels
from monai_fss.io.images.nifti import read_nifti
from monai_fss.io.images.pictures import read_picture
from monai_fss.io.images.volumes import read_metaimage, read_nrrd
from monai_fss.io.sampling import bands


@dataclass(frozen=True, eq=False)
class Scan:
    """An image ready for the network.

    Attributes:
        pixels: uint8 (D, H, W, C): upright slices, scaled for display. C is 1 or 3, and D is 1 for a picture.
            An image of several channels has them mixed into three.
        geometry: its full size, and what it takes to put a mask back on the source.
        draft: the same for a large JPEG as it was decoded, at a fraction of its size but before it was squashed.
    """

    pixels: np.ndarray
    geometry: Geometry
    draft: np.ndarray | None = None


def read_image(source: Source | PathLike, size: int | None = None) -> Scan:
    """Read a photograph, a DICOM file or series, or a volume, whatever its suffix says.

    Args:
        source: a file, the folder of one DICOM series, or a source from `find_images`.
        size: squash each slice to `size` x `size` pixels.

    Raises:
        InputError: it cannot be read; the message names the file and the cause.
    """
    source = as_source(source)
    with naming(source):
        return to_scan(_read_whole(source, size), size)


def scan_from_array(array: np.ndarray, size: int | None = None) -> Scan:
    """Treat an (H, W) or (H, W, C) array as `read_image` treats a picture with those values."""
    array = np.asarray(array)
    if array.dtype.kind not in "biuf" or not (array.ndim == 2 or (array.ndim == 3 and 1 <= array.shape[2] <= 4)):
        raise InputError(f"an image must be an (H, W) or (H, W, 3) array of numbers, not {array.dtype} {array.shape}")
    with naming("the array"):
        shape = (1, array.shape[0], array.shape[1])
        check_size(*shape)
        return to_scan(Frames(np.atleast_3d(array)[None], Geometry(shape)), size)


def read_values(source: Source | PathLike) -> tuple[np.ndarray, Geometry]:
    """The upright slices (D, H, W, C) of `read_image` with the file's own values, such as Hounsfield units.

    Channels are not mixed, so C may be up to 4.
    """
    source = as_source(source)
    with naming(source):
        frames = _read_whole(source)
        values = frames.geometry.upright(_without_alpha(frames))
        return values.astype(values.dtype.newbyteorder("="), copy=False), frames.geometry


def read_geometry(source: Source | PathLike) -> Geometry:
    """The geometry that `read_image` would give. It decodes the file too, so a damaged one is refused alike."""
    source = as_source(source)
    with naming(source):
        return _read_whole(source, size=1).geometry


def format_of(source: Source) -> Format:
    """The format of a source's content."""
    format = format_by_content(source.files[0])
    if format is None:
        if not source.files[0].stat().st_size:
            raise UnusableError("is empty")
        if header := header_of(source.files[0]):
            raise UnusableError(f"holds only the voxels of {header.name}: give that file")
        raise UnusableError(
            "is not a PNG, JPEG, BMP, TIFF, WebP, GIF, DICOM, NIfTI, Analyze, NRRD or MetaImage file, or is cut off"
        )
    return format


def read_frames(source: Source, size: int | None = None) -> Frames:
    """Decode a source. With `size`, a large JPEG may come at a reduced size. Call it inside `naming`."""
    with naming(source.files[0] if len(source.files) > 1 else source):
        format = format_of(source)
    if format is Format.DICOM:
        from monai_fss.io.dicom.image import read_dicom

        return read_dicom(source.files, size)
    if len(source.files) > 1:
        raise UnusableError("are several files, but not a DICOM series")
    if format is Format.PICTURE:
        return read_picture(source.files[0], size)
    return {Format.NIFTI: read_nifti, Format.NRRD: read_nrrd, Format.METAIMAGE: read_metaimage}[format](source.files[0])


def _read_whole(source: Source, size: int | None = None) -> Frames:
    """`read_frames` for an image, with all of its channels, and their names if its data set has them."""
    frames = join_channels(source.channel_files, _read_file) if source.channel_files else read_frames(source, size)
    count, names = len(frames.geometry.channels), source.channel_names
    if count and names:
        if count != len(names):
            raise UnusableError(f"has {count} channels, but its dataset.json names {len(names)}")
        return replace(frames, geometry=replace(frames.geometry, channels=names))
    if frames.are_timed:
        raise UnusableError(
            f"holds {count} volumes that its header calls time points: save one to a file or, if they are channels, "
            "name them as `modality` in a dataset.json beside it"
        )
    return frames


def _read_file(path: Path) -> Frames:
    with naming(path):
        return read_frames(Source(path.name, (path,)))


def to_scan(frames: Frames, size: int | None) -> Scan:
    """Scale decoded frames for display, turn them upright and squash them. Call it inside `naming`."""
    frames = replace(frames, values=_without_alpha(frames))
    colours = 3 if frames.geometry.channels else frames.values.shape[-1]
    check_size(*frames.geometry.shape)  # A DICOM series too may be cut across its stored slices.
    check_resized(frames.geometry.shape[0], size or 1, colours)
    to_levels = display_map(frames)
    slices = frames.geometry.upright(frames.values)
    if not size and to_levels is np.asarray and frames.geometry.file and not frames.geometry.is_volume:
        return Scan(np.require(slices, requirements=["C", "W"]), frames.geometry)  # spares a huge picture a copy
    pixels = np.empty((len(slices), *((size, size) if size else slices.shape[1:3]), colours), np.uint8)
    for index, values in enumerate(slices):
        if not size:
            _fill(pixels[index], values, to_levels)
        elif to_levels is np.asarray:
            pixels[index] = _squash(values, size, frames.extent)
        else:
            levels = _fill(np.empty((*values.shape[:2], colours), np.uint8), values, to_levels)
            pixels[index] = _squash(levels, size, frames.extent)
    is_draft = frames.extent is not None and len(slices) == 1 and to_levels is np.asarray
    return Scan(pixels, frames.geometry, slices if is_draft else None)


def _fill(levels: np.ndarray, values: np.ndarray, to_levels: Curve) -> np.ndarray:
    """A curve works in float64, which a large picture has no room for all at once."""
    for rows in bands(*values.shape[:2]):
        levels[rows] = to_levels(values[rows])
    return levels


def _without_alpha(frames: Frames) -> np.ndarray:
    """What is fully transparent becomes black. An alpha of zero throughout was never filled in."""
    values = frames.values
    if frames.geometry.channels or values.shape[-1] not in (2, 4):
        return values
    colour, alpha = values[..., :-1], values[..., -1:]
    return colour if alpha.all() or not alpha.any() else colour * (alpha != 0)


def _squash(levels: np.ndarray, size: int, extent: Extent | None) -> np.ndarray:
    """Antialiased bilinear resizing of (H, W, C)."""
    if extent:
        image = Image.fromarray(levels[..., 0] if levels.shape[-1] == 1 else levels)
        return np.atleast_3d(np.asarray(image.resize((size, size), Image.Resampling.BILINEAR, extent)))
    import torch

    # The same filter as Pillow's, six times as fast. On channels-last uint8 it stays on the calling thread.
    batch = torch.from_numpy(np.require(levels, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
    resized = torch.nn.functional.interpolate(batch, (size, size), mode="bilinear", antialias=True)
    return resized[0].permute(1, 2, 0).numpy()
