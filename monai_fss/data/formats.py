"""Which format a file is in, by its name and by its first bytes."""

import re
from enum import Enum, auto
from pathlib import Path


class Format(Enum):
    PICTURE = auto()
    DICOM = auto()
    NIFTI = auto()
    NRRD = auto()


_SUFFIXES = {
    **dict.fromkeys(("png", "jpg", "jpeg", "jpe", "jfif", "bmp", "tif", "tiff", "webp", "gif"), Format.PICTURE),
    **dict.fromkeys(("dcm", "dicom", "dic", "ima"), Format.DICOM),
    **dict.fromkeys(("nii", "nii.gz"), Format.NIFTI),
    **dict.fromkeys(("nrrd", "seg.nrrd", "nhdr"), Format.NRRD),
}
_SUFFIX = re.compile(rf"\.({'|'.join(map(re.escape, _SUFFIXES))})$", re.IGNORECASE)

_SIGNATURES = {
    # First, since the 128 bytes before DICM are free, and some scanners put a TIFF header there.
    Format.DICOM: rb".{128}DICM|[\x02\x08]\x00[\x00-\x20]\x00(?:[A-Z]{2}|..\x00\x00)|\x00\x08\x00[\x00-\x20][A-Z]{2}",
    Format.PICTURE: rb"\x89PNG|\xff\xd8\xff|BM.{12}[\x0c-\x7c]\x00\x00\x00|II[*+]\x00|MM\x00[*+]|RIFF....WEBP|GIF8",
    Format.NIFTI: rb".{344}n\+1\x00|.{4}n\+2\x00",
    Format.NRRD: rb"NRRD000",
}
_HEAD_BYTES = 348


def stem(name: str) -> str:
    """`name` without the suffix of a format that is read. Other dots are part of the name."""
    return _SUFFIX.sub("", name)


def format_by_name(name: str) -> Format | None:
    suffix = _SUFFIX.search(name)
    return _SUFFIXES[suffix[1].lower()] if suffix else None


def format_by_content(path: Path) -> Format | None:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if head.startswith(b"\x1f\x8b") and format_by_name(path.name) is Format.NIFTI:
        return Format.NIFTI
    return next((format for format, pattern in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL)), None)


def data_files(path: Path) -> tuple[Path, ...]:
    """The other files that hold the voxels of the header at `path`. No format that is read has any."""
    return ()


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts ``IM2`` before ``IM10``: text at even places, numbers at odd ones."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", name))]
