"""The readers and the writer, as classes for MONAI's `LoadImage` and `SaveImage`."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from monai.data import ImageReader, ImageWriter
from monai.utils import MetaKeys, SpaceKeys, convert_to_numpy, ensure_tuple

from monai_fss.errors import InputError
from monai_fss.io.folders.sources import PathLike, Source, as_source
from monai_fss.io.formats import Format, format_by_content, format_by_name
from monai_fss.io.geometry import Geometry
from monai_fss.io.images.reading import read_geometry, read_image, read_values
from monai_fss.io.masks.reading import read_mask_with_geometry
from monai_fss.io.masks.writing import write_mask

FILES_KEY = "source_files"
CHANNELS_KEY = "source_channels"


class ScanReader(ImageReader):
    """Reads photographs, DICOM and volumes for `LoadImage`, upright and as a viewer shows them.

    With ``ensure_channel_first=True``, a picture comes as (C, H, W) and a volume as (C, H, W, D), where C is 1 or 3,
    with the affine of that array. A DICOM series is given as its folder, or as a list of its files.
    A list of volumes is the channels of one image.

    Args:
        display: scale the values to [0, 1], as the network takes them. Otherwise keep the file's own, such as
            Hounsfield units, and up to four channels unmixed.

    Example:
        >>> load = LoadImaged("image", reader=ScanReader(), ensure_channel_first=True)
    """

    formats: tuple[Format, ...] = tuple(Format)

    def __init__(self, display: bool = True) -> None:
        self.display = display

    def verify_suffix(self, filename: Sequence[PathLike] | PathLike) -> bool:
        """Whether each name is a folder, or a file in one of this reader's formats, by its suffix or its content."""
        return all(
            path.is_dir() or (format_by_name(path.name) or (path.is_file() and format_by_content(path))) in self.formats
            for path in map(Path, ensure_tuple(filename))
        )

    def read(self, data: Sequence[PathLike] | PathLike, **kwargs: Any) -> tuple[Path, ...]:
        """Only note the paths: were this to raise, `LoadImage` would silently try its stock readers instead."""
        return tuple(map(Path, ensure_tuple(data)))

    def get_data(self, img: tuple[Path, ...]) -> tuple[np.ndarray, dict[str, Any]]:
        """Decode the files that `read` noted, to a channel-last array and its metadata."""
        source = _source(img)
        slices, geometry = self._decode(source)
        array = np.moveaxis(slices, 0, 2) if geometry.is_volume else slices[0]
        affine = geometry.upright_affine[:, [1, 2, 0, 3]]
        return np.ascontiguousarray(array), {
            MetaKeys.AFFINE: affine,
            MetaKeys.ORIGINAL_AFFINE: affine.copy(),
            MetaKeys.SPACE: SpaceKeys.RAS,
            MetaKeys.SPATIAL_SHAPE: np.array(array.shape[:-1]),
            MetaKeys.ORIGINAL_CHANNEL_DIM: -1,
            FILES_KEY: "\0".join(map(str, source.parts)),  # One string, so that series of any length can be collated.
            CHANNELS_KEY: json.dumps(geometry.channels),
        }

    def _decode(self, source: Source) -> tuple[np.ndarray, Geometry]:
        if not self.display:
            return read_values(source)
        scan = read_image(source)
        return scan.pixels / np.float32(255), scan.geometry


class DicomReader(ScanReader):
    """`ScanReader` for DICOM: colour, palettes, MONOCHROME1, cines and series, in every common transfer syntax."""

    formats = (Format.DICOM,)


class MaskReader(ScanReader):
    """Reads a mask's label values for `LoadImage`, with one channel, in the layout that `ScanReader` gives.

    Args:
        binary: make every object 1, as MONAI's losses and metrics expect of a 0/255 mask.
    """

    def __init__(self, binary: bool = False) -> None:
        self.binary = binary

    def _decode(self, source: Source) -> tuple[np.ndarray, Geometry]:
        labels, geometry = read_mask_with_geometry(source)
        return (labels.clip(max=1) if self.binary else labels)[..., None], geometry


class MaskWriter(ImageWriter):
    """Writes a mask for `SaveImage` as PNG, NIfTI or DICOM SEG, by ``output_ext``, so that it lies on its source.

    The mask holds label values, as (1, H, W) or (1, H, W, D), and carries the metadata that `ScanReader` gave.

    Args:
        labels: the name of each value.
        overwrite: replace a file at the same path. Otherwise that is an error, since `SaveImage` gives
            images with equal stems the same path. Set both with ``SaveImage.set_options(init_kwargs=...)``.
    """

    def __init__(self, labels: Mapping[int, str] | None = None, overwrite: bool = False, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.labels = labels
        self.overwrite = overwrite

    def set_data_array(self, data_array: Any, channel_dim: int | None = 0, **kwargs: Any) -> None:
        array = convert_to_numpy(data_array)
        if channel_dim is not None and array.shape[channel_dim] != 1:
            raise InputError(f"a mask has one channel of label values, not {array.shape[channel_dim]}")
        array = array if channel_dim is None else array.squeeze(channel_dim)
        self.slices = np.moveaxis(np.atleast_3d(array), 2, 0)

    def set_metadata(self, meta_dict: Mapping | None, **options: Any) -> None:
        if not meta_dict or FILES_KEY not in meta_dict:
            raise InputError("the mask has no metadata from ScanReader, so its source is unknown")
        self.geometry = read_geometry(_source(tuple(map(Path, meta_dict[FILES_KEY].split("\0")))))
        now, at_first = (convert_to_numpy(meta_dict[key]) for key in (MetaKeys.AFFINE, MetaKeys.ORIGINAL_AFFINE))
        if not np.allclose(now, at_first, atol=1e-3):
            raise InputError("the mask is still flipped, cropped or resampled: undo that first, with Invertd")

    def write(self, filename: PathLike, verbose: bool = False, **kwargs: Any) -> None:
        super().write(filename, verbose=verbose)
        if not self.overwrite and Path(filename).exists():
            raise InputError(f"{filename}: exists already, and overwrite is not set")
        write_mask(self.slices, self.geometry, filename, labels=self.labels)


def _source(paths: tuple[Path, ...]) -> Source:
    if len(paths) > 1 and format_by_name(paths[0].name) in (Format.DICOM, None):
        return Source(paths[0].parent.name, paths, is_volume=True)
    first = as_source(paths[0])
    if len(paths) == 1 or paths == first.parts:
        return first
    if format_by_name(paths[0].name) is Format.PICTURE:
        raise InputError(
            f"{paths[0]}: a list of pictures is not one image; give a DICOM series, or volumes as channels"
        )
    return Source(first.name, first.files, is_volume=True, channel_files=paths)
