"""Reading ``boxes.csv``."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PureWindowsPath

from monai_fss.data.names import NameFinder
from monai_fss.data.sources import Source
from monai_fss.data.tables import parse_number, read_table
from monai_fss.errors import InputError
from monai_fss.inference.support_labels import UNNAMED, parse_labels
from monai_fss.inference.support_notes import some_of
from monai_fss.inference.support_sample import Box

_IMAGE_COLUMNS = ("image", "filename", "file", "imagename", "imageid", "path", "name")
_CORNER_COLUMNS = (
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    ("xmin", "ymin", "xmax", "ymax"),
    ("left", "top", "right", "bottom"),
)
_SIZE_COLUMNS = (("x", "y", "width", "height"), ("x", "y", "w", "h"), ("left", "top", "width", "height"))


def read_boxes(
    path: Path, images: Sequence[Source], labels: Mapping[int, str] | None = None
) -> tuple[dict[Source, list[Box]], dict[int, str]]:
    """Return every image's boxes, and the names of the labels if a ``label`` column has several.

    A row with a name and no numbers says that its image shows no object.
    """
    rows = [{re.sub(r"[\W_]", "", column): cell for column, cell in row.items()} for row in read_table(path)]
    if not rows:
        raise InputError(f"{path}: has no rows")
    image_column, box_columns = _columns(path, rows[0])
    values = _label_values({row.get("label", "") for row in rows if any(map(row.get, box_columns))}, labels or {})
    by_name = {image.name: image for image in images}
    finder = NameFinder(by_name)
    boxes: dict[Source, list[Box]] = {}
    for row in rows:
        try:
            of_image = boxes.setdefault(by_name[_only_name(finder, row[image_column])], [])
            if any(map(row.get, box_columns)):
                x0, y0, x1, y1 = (parse_number(row[column]) for column in box_columns)
                if box_columns in _SIZE_COLUMNS:
                    x1, y1 = x0 + x1, y0 + y1
                if (label := row.get("label", "")) not in values:
                    raise InputError("its label is empty")
                of_image.append(Box(x0, y0, x1, y1, values[label]))
        except InputError as error:
            raise InputError(f"{path}, row of {row[image_column]!r}: {error}") from error
    if without := [image.name for image in images if image not in boxes]:
        raise InputError(f"{path}: has no row for {some_of(without)}; for no object, give a row with no numbers")
    return boxes, {value: name for name, value in values.items() if value and not name.isdecimal()}


def _columns(path: Path, header: Collection[str]) -> tuple[str, tuple[str, ...]]:
    image = next((column for column in _IMAGE_COLUMNS if column in header), None)
    box = next((columns for columns in _CORNER_COLUMNS + _SIZE_COLUMNS if set(columns) <= set(header)), None)
    if image is None or box is None:
        raise InputError(f"{path}: needs the columns image, x0, y0, x1, y1; it has {some_of(list(header))}")
    return image, box


def _label_values(cells: set[str], labels: Mapping[int, str]) -> dict[str, int]:
    """Numbers are mask values. Names take their value from ``labels``, or else the next free one."""
    if len(cells) < 2 and len(labels) < 2:
        return dict.fromkeys(cells, UNNAMED)
    names = sorted(cells - {""})
    if all(name.isdecimal() for name in names):
        return {name: value for name in names for value in parse_labels(name) or ()}
    known = {name: value for value, name in labels.items()}
    first_free = max(labels, default=0) + 1
    return {name: known.get(name, first_free + index) for index, name in enumerate(names)}


def _only_name(finder: NameFinder, cell: str) -> str:
    """A labelling tool may write folders of its own, so where none fits, the file's name alone decides."""
    found = finder.find(cell) or finder.find(PureWindowsPath(cell).name)
    if len(found) != 1:
        raise InputError(f"it could be {found[0]} or {found[1]}" if found else "there is no such image")
    return found[0]
