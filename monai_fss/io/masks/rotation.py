"""Whether a photograph's mask was drawn on it upright, or on its stored pixels by a program that ignores EXIF."""

import gzip
import hashlib
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np

from monai_fss.io.geometry import Geometry
from monai_fss.io.guards import UnusableError
from monai_fss.io.images.pictures import UPRIGHT, turn_upright
from monai_fss.io.ledger import LEDGER_FOLDER

_HEADER_BYTES = 512


def settle_rotation(labels: np.ndarray, own: Geometry, like: Geometry) -> np.ndarray:
    """`labels` upright, if either way up they have the photograph's size."""
    turned = turn_upright(labels, like.exif_orientation)
    if like.exif_orientation == 1 or own.exif_orientation != 1 or turned.shape != like.stored_shape:
        return labels
    if labels.shape != like.stored_shape:
        return turned
    if own.says_upright or np.array_equal(turned, labels) or (own.file and _is_ours(own.file)):
        return labels
    raise UnusableError(
        f"is ambiguous: its photograph has EXIF orientation {like.exif_orientation}, and the mask fits it both turned "
        "and unturned. Tag a PNG of the mask with `exiftool -n -Orientation=1` if it was drawn as viewers show the "
        f"photograph, or with -Orientation={like.exif_orientation} if on the stored pixels; "
        "or save both upright, with no tag"
    )


def noted_orientation(mask: Path) -> int:
    """The EXIF orientation of the photograph that we wrote a mask for, by the comment in its header, or 1."""
    with suppress(OSError, EOFError, zlib.error), gzip.open(mask) if mask.suffix == ".gz" else mask.open("rb") as file:
        if note := re.search(f"{UPRIGHT}([2-8])".encode(), file.read(_HEADER_BYTES)):
            return int(note[1])
    return 1


def _is_ours(mask: Path) -> bool:
    """Whether a run or the label server wrote a mask at this place. An editor may since have dropped its note."""
    for path in (mask.absolute(), mask.resolve()):
        for folder in path.parents:
            key = hashlib.sha256(os.fsencode(path.relative_to(folder).as_posix())).hexdigest()[:32]
            if (folder / LEDGER_FOLDER / "records" / f"{key}.json").is_file():
                return True
            if folder.name == "final" and folder.with_name("labels.json").is_file():
                return True
    return False
