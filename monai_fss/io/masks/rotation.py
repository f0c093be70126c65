"""Whether a photograph's mask was drawn on it upright, or on its stored pixels by a program that ignores EXIF.

Any of these tells: its size, after a quarter turn; its own EXIF orientation; the comment in the masks that this product
writes; or its place in an output folder or among the label server's labels. With none, it is refused unless it is the
same either way.
"""

import re
import zlib
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np

from monai_fss.io.geometry import Geometry
from monai_fss.io.guards import UnusableError
from monai_fss.io.images.nifti import open_unzipped
from monai_fss.io.images.pictures import UPRIGHT, rotate_upright
from monai_fss.io.ledger import record_path
from monai_fss.io.own_folders import holds_final_labels

_HEADER_BYTES = 512


def settle_rotation(labels: np.ndarray, own: Geometry, like: Geometry) -> np.ndarray:
    """`labels` upright, if either way up they have the photograph's size."""
    rotated = rotate_upright(labels, like.exif_orientation)
    if like.exif_orientation == 1 or own.exif_orientation != 1 or rotated.shape != like.stored_shape:
        return labels
    if labels.shape != like.stored_shape:
        return rotated
    if own.says_upright or np.array_equal(rotated, labels) or (own.file and _is_ours(own.file)):
        return labels
    raise UnusableError(
        f"is ambiguous: its photograph has EXIF orientation {like.exif_orientation}, and the mask fits it both rotated "
        "and unrotated. Tag a PNG of the mask with `exiftool -n -Orientation=1` if it was drawn as viewers show the "
        f"photograph, or with -Orientation={like.exif_orientation} if on the stored pixels; "
        "or save both upright, with no tag"
    )


def noted_orientation(mask: Path) -> int:
    """The EXIF orientation of the photograph that we wrote a mask for, by the comment in its header, or 1."""
    with suppress(OSError, EOFError, zlib.error), ExitStack() as files:
        if note := re.search(f"{UPRIGHT}([2-8])".encode(), open_unzipped(mask, files).read(_HEADER_BYTES)):
            return int(note[1])
    return 1


def _is_ours(mask: Path) -> bool:
    """Whether a run or the label server wrote a mask at this place. An editor may since have dropped its note."""
    return any(
        record_path(folder, path.relative_to(folder).as_posix()).is_file() or holds_final_labels(folder)
        for path in (mask.absolute(), mask.resolve())
        for folder in path.parents
    )
