"""The table of labels in a NIfTI file's extension, as TotalSegmentator's ``--ml`` writes it."""

import re
from contextlib import ExitStack
from pathlib import Path

from monai_fss.io.annotations.annotation import Annotation
from monai_fss.io.images.nifti import open_unzipped

_HEADER_BYTES = 348
_MOST_BYTES = 2**20
_LABEL = re.compile(rb'<Label Key="(\d{1,4})"[^>]*><!\[CDATA\[(.*?)\]\]>')


def open_label_table(path: Path) -> Annotation | None:
    """The names of a label map's values, or None if it has no such table."""
    with ExitStack() as files:
        file = open_unzipped(path, files)
        has_extensions = any(file.read(_HEADER_BYTES + 1)[_HEADER_BYTES:])
        table = file.read(_MOST_BYTES).partition(b"</LabelTable>")[0] if has_extensions else b""
    names = {int(value): name.decode(errors="replace") for value, name in _LABEL.findall(table) if int(value)}
    return Annotation(names, is_numbered=True) if names else None
