"""Labels in a support that seems to have none."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from monai_fss.errors import InputError, some_of
from monai_fss.io.annotations.class_files import MASK_WORD
from monai_fss.io.folders.sources import Source
from monai_fss.io.formats import stem
from monai_fss.io.images.reading import read_values

_LABEL_FOLDER = re.compile(rf"mask.*|maks|labels?t[rs]|segs|ann|ground|(.*[ _.-])?({MASK_WORD})|ground.?truth.*|rois?")
_BOX_TABLE = re.compile(r".*box.*\.(csv|tsv|txt|xlsx?|ods|numbers|json)")
_MASK_FILE = re.compile(rf"(^|[/ _.-])({MASK_WORD})(_\d)?$", re.IGNORECASE)
_ARRAYS = (".npy", ".npz", ".mat", ".h5", ".stl", ".vtk")
_MOST_LEVELS = 16


def refuse_stray_labels(folder: Path, images: Sequence[Source]) -> None:
    """A slip in a name must not turn labelled examples into guessed ones, or their masks into images."""
    paths = sorted(path.relative_to(folder) for path in folder.rglob("*"))
    paths = [path for path in paths if not any(part.startswith(".") for part in path.parts)]
    stems = {stem(image.files[0].name) for image in images}
    strays = [path.as_posix() for path in paths if _holds_labels(folder, path, stems)]
    strays += [image.name for image in images if _MASK_FILE.search(stem(image.name))]
    if not strays:
        strays = [image.name for image in images if _is_label_map(image)]
        strays = strays if len(strays) < len(images) else []  # With no other kind of image, they are drawings.
    if strays:
        raise InputError(
            f"{folder}: {some_of(strays)} would not be read as labels; use images/ with masks/ or with boxes.csv"
        )


def _holds_labels(folder: Path, path: Path, stems: set[str]) -> bool:
    name = path.name.lower()
    if path.suffix.lower() in _ARRAYS:
        return path.stem in stems or bool(_MASK_FILE.search(path.stem))
    return bool(_BOX_TABLE.match(name) or (_LABEL_FOLDER.fullmatch(name) and (folder / path).is_dir()))


def _is_label_map(image: Source) -> bool:
    """Whether it has a few flat regions on black, as no camera or scanner gives."""
    if len(image.files) > 1 or image.files[0].suffix.lower() in (".jpg", ".jpeg", ".dcm"):
        return False
    values = read_values(image)[0]
    if values.min() != 0 or not values.any():
        return False
    drawn = values[values != 0]
    return len(np.unique(drawn[:: 1 + len(drawn) // 10**5])) <= _MOST_LEVELS
