"""Which format a file is in, by its name and by its first bytes."""

import re
from contextlib import suppress
from enum import Enum, auto
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from monai_fss.io.guards import UnusableError


class Format(Enum):
    PICTURE = auto()
    DICOM = auto()
    NIFTI = auto()  # and Analyze
    NRRD = auto()
    METAIMAGE = auto()


MASK_SUFFIXES = {"png": ".png", "nifti": ".nii.gz", "dicom-seg": ".dcm"}
"""The formats that masks are written in."""

_SUFFIXES = {
    **dict.fromkeys(("png", "jpg", "jpeg", "jpe", "jfif", "bmp", "tif", "tiff", "webp", "gif"), Format.PICTURE),
    **dict.fromkeys(("dcm", "dicom", "dic", "ima"), Format.DICOM),
    **dict.fromkeys(("nii", "nii.gz", "hdr", "hdr.gz"), Format.NIFTI),
    **dict.fromkeys(("nrrd", "seg.nrrd", "nhdr"), Format.NRRD),
    **dict.fromkeys(("mha", "mhd"), Format.METAIMAGE),
}
_SUFFIX = re.compile(rf"\.({'|'.join(map(re.escape, _SUFFIXES))})$", re.IGNORECASE)

_SIGNATURES = {
    # First, since the 128 bytes before DICM are free, and some scanners put a TIFF header there.
    Format.DICOM: rb".{128}DICM|[\x02\x08]\x00[\x00-\x20]\x00(?:[A-Z]{2}|..\x00\x00)|\x00\x08\x00[\x00-\x20][A-Z]{2}",
    Format.PICTURE: rb"\x89PNG|\xff\xd8\xff|BM.{12}[\x0c-\x7c]\x00\x00\x00|II[*+]\x00|MM\x00[*+]|RIFF....WEBP|GIF8",
    Format.NIFTI: rb".{344}n[+i]1\x00|.{4}n[+i]2\x00",
    Format.NRRD: rb"NRRD000",
    Format.METAIMAGE: rb"ObjectType *= *Image\s|NDims *=",
}
_HEAD_BYTES = 348
_MOST_TEXT = 2**22
_ANALYZE = rb"\x5c\x01\x00\x00|\x00\x00\x01\x5c"  # the size of its header, which has no other signature
_PAIR_HEADER = re.compile(r"\.hdr(\.gz)?$", re.IGNORECASE)
_VOXELS = re.compile(r"\.(img|z?raw)(\.gz|\.bz2)?$", re.IGNORECASE)
_DATA_FILE_FIELDS = ("ElementDataFile", "data file", "datafile")


def stem(name: str) -> str:
    """`name` without the suffix of a format that is read. Other dots are part of the name."""
    return _SUFFIX.sub("", name)


def format_by_name(name: str) -> Format | None:
    suffix = _SUFFIX.search(name)
    return _SUFFIXES[suffix[1].lower()] if suffix else None


def format_by_content(path: Path) -> Format | None:
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if header_of(path):  # Bare voxels can look like anything.
        return None
    by_name = format_by_name(path.name)
    if by_name is Format.NIFTI and (head.startswith(b"\x1f\x8b") or re.match(_ANALYZE, head)):
        return by_name
    if by_name is Format.METAIMAGE and re.match(rb"\s*\w+ *=", head):  # Its fields come in any order.
        return by_name
    return next((format for format, pattern in _SIGNATURES.items() if re.match(pattern, head, re.DOTALL)), None)


def header_of(path: Path) -> Path | None:
    """The header of the same name beside a file of bare voxels."""
    if not _VOXELS.search(path.name):
        return None
    return _beside(path, _VOXELS.sub("", path.name), ".hdr", ".hdr.gz", ".mhd", ".nhdr")


def data_files(path: Path) -> tuple[Path, ...]:
    """The other files that are read with the header at `path`. None if it is bad, which reading it then reports."""
    with suppress(UnusableError, OSError, ValueError):
        return detached_files(path)
    return ()


def detached_files(path: Path) -> tuple[Path, ...]:
    """The file of a header's voxels, then any in which SPM keeps its orientation. Only a header's suffix allows one."""
    if _PAIR_HEADER.search(path.name):
        name = _PAIR_HEADER.sub("", path.name)
        if not (voxels := _beside(path, name, ".img", ".img.gz")):
            raise UnusableError(f"has no {name}.img beside it")
        return (voxels, orientation) if (orientation := _beside(path, name, ".mat", ".mat.gz")) else (voxels,)
    if path.suffix.lower() not in (".mhd", ".nhdr"):
        return ()
    with path.open("rb") as file:
        fields = text_fields(file)
    name = next((fields[key] for key in _DATA_FILE_FIELDS if key in fields), "LOCAL")
    if name.upper() == "LOCAL":
        return ()
    if re.match(r"LIST\b|.*%\d*d\S* +\d", name):
        raise UnusableError("keeps its voxels in a list of files: save them in one")
    if (named := PureWindowsPath(name)).anchor or ".." in named.parts:  # It knows both kinds of slash.
        raise UnusableError("names a voxel file outside its own folder: put the two together, and name only the file")
    if not (voxels := path.parent.joinpath(*named.parts)).is_file():
        raise UnusableError(f"has no {name[:80]} beside it")
    return (voxels,)


def text_fields(file: BinaryIO) -> dict[str, str]:
    """The fields of a MetaImage or NRRD header, up to the one that names its voxels' file."""
    fields: dict[str, str] = {}
    while not fields.keys() & _DATA_FILE_FIELDS and (line := file.readline(max(_MOST_TEXT - file.tell(), 0))):
        if field := re.match(r"([^=:]+)[=:](.*)", line.decode(errors="surrogateescape")):
            fields[field[1].strip()] = field[2].strip()
    return fields


def _beside(path: Path, name: str, *suffixes: str) -> Path | None:
    others = (path.with_name(name + case) for suffix in suffixes for case in (suffix, suffix.upper()))
    return next(filter(Path.is_file, others), None)


def natural_order(name: str) -> list[str | int]:
    """A sort key that puts ``IM2`` before ``IM10``: text at even places, numbers at odd ones."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"([0-9]+)", name))]
