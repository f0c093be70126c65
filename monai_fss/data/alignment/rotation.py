"""Whether a photograph's mask was drawn on it upright, or on its stored pixels by a program that ignores EXIF."""

import hashlib
import os
from pathlib import Path

import numpy as np

from monai_fss.data.geometry import Geometry
from monai_fss.data.guards import UnusableError
from monai_fss.data.ledger import LEDGER_FOLDER
from monai_fss.data.pictures import turn_upright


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
