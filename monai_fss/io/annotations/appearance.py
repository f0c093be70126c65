"""Telling a mask from an image by its values, where its name leaves doubt."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from monai_fss.errors import InputError
from monai_fss.io.formats import Format, format_by_content
from monai_fss.io.guards import naming
from monai_fss.io.images.nifti import read_nifti
from monai_fss.io.images.pictures import read_picture
from monai_fss.io.images.volumes import read_metaimage, read_nrrd

_READERS = {
    Format.PICTURE: read_picture,
    Format.NIFTI: read_nifti,
    Format.NRRD: read_nrrd,
    Format.METAIMAGE: read_metaimage,
}
_FEW_LEVELS = 16
_FLAT_SHARE = 0.8
_QUICKLY_READ = 2**18  # bytes
_MASK_COMPRESSION = 100


def is_drawn(path: Path) -> bool | None:
    """Whether it has flat regions, as no camera or scanner gives. None if it cannot be read."""
    with suppress(InputError), naming(path):
        if (format := format_by_content(path)) in _READERS:
            values = _READERS[format](path).values[..., :3].max(axis=-1)
            is_marked = values[..., 1:] != 0
            marked = values[..., 1:][is_marked]
            has_few_levels = len(np.unique(marked[:: 1 + len(marked) // 10**5])) <= _FEW_LEVELS
            return has_few_levels or bool(np.mean(marked == values[..., :-1][is_marked]) > _FLAT_SHARE)
    return None


def are_images(paths: Sequence[Path]) -> bool:
    """Whether the first, the middle and the last of some files come from a camera or a scanner."""
    samples = {paths[0], paths[len(paths) // 2], paths[-1]} if paths else ()
    return bool(samples) and all(is_drawn(path) is False for path in samples)


def is_class_file(path: Path) -> bool:
    """`is_drawn`, quick enough for a hundred volumes a case: noise keeps an image from packing as tightly."""
    with suppress(OSError), path.open("rb") as file:
        size = file.seek(-4, 2) + 4
        unpacked = int.from_bytes(file.read(), "little") if path.suffix.lower() == ".gz" else size
        return unpacked > _MASK_COMPRESSION * size or (size < _QUICKLY_READ and bool(is_drawn(path)))
    return False
