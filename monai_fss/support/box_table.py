"""Reading ``boxes.csv``.

A box is two corners, or a corner with a width and a height, under any of the headings below. Letter case and separators
in a heading do not count, so ``X_min`` is ``xmin``. An image's name may lack its suffix or its folder, and it has a row
for each of its objects. Coordinates are pixels of the upright image, after any EXIF rotation.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path, PureWindowsPath

from monai_fss.errors import InputError, some_of
from monai_fss.io.folders.names import NameFinder
from monai_fss.io.folders.sources import Source
from monai_fss.io.tables import column_key, number_parser, read_table
from monai_fss.support.labels import UNNAMED, parse_labels
from monai_fss.support.support import Box

_IMAGE_COLUMNS = ("image", "filename", "file", "imagename", "imageid", "path", "name")
# The first that a table has counts, so names come before numbers.
_LABEL_COLUMNS = (
    *("label", "labelname", "labels", "classname", "categoryname", "class", "category", "classlabel", "objectclass"),
    *("classes", "categories", "cls", "labelid", "classid", "categoryid", "classindex", "name"),
)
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
    """Return every image's boxes, and the names of the labels if a ``label`` or ``class`` column has several.

    A row with a name and no numbers says that its image shows no object.
    """
    table = read_table(path)
    if not table:
        raise InputError(f"{path}: has no rows")
    headings = {re.sub(r"[\W_]", "", heading): heading for heading in table[0]}
    image_column, box_columns = _columns(path, headings)
    label_columns = [column for column in _LABEL_COLUMNS if column in headings and column != image_column]
    label_column = next((column for column in label_columns if any(row[headings[column]] for row in table)), "")
    used = {column: headings[column] for column in (image_column, *box_columns, label_column) if column}
    # Asking for the columns by name refuses one that is there twice.
    rows = [{column: row[name] for column, name in used.items()} for row in read_table(path, list(used.values()))]
    parse_number = number_parser(row[column] for row in rows for column in box_columns)
    names = {
        _label_key(row.get(label_column, "")): row.get(label_column, "")
        for row in reversed(rows)  # The first spelling stays.
        if any(map(row.get, box_columns))
    }
    values = _label_values(set(names), labels or {})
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
                if (label := _label_key(row.get(label_column, ""))) not in values:
                    raise InputError("its label is empty")
                of_image.append(Box(x0, y0, x1, y1, values[label]))
        except InputError as error:
            raise InputError(f"{path}, row of {row[image_column]!r}: {error}") from error
    if without := [image.name for image in images if image not in boxes]:
        raise InputError(f"{path}: has no row for {some_of(without)}; for no object, give a row with no numbers")
    return boxes, {value: names[key] for key, value in values.items() if value and key != str(value)}


def _columns(path: Path, header: Collection[str]) -> tuple[str, tuple[str, ...]]:
    image = next((column for column in _IMAGE_COLUMNS if column in header), None)
    box = next((columns for columns in _CORNER_COLUMNS + _SIZE_COLUMNS if set(columns) <= set(header)), None)
    if image is None or box is None:
        raise InputError(f"{path}: needs the columns image, x0, y0, x1, y1; it has {some_of(list(header))}")
    return image, box


def _label_key(cell: str) -> str:
    """``Polyp`` is ``polyp``, and ``1.0``, as pandas writes a column with gaps, is ``1``."""
    number = re.fullmatch(r"0*([0-9]+)(?:[.,]0+)?", cell)
    return number[1] if number else column_key(cell).rstrip(".")


def _label_values(keys: set[str], labels: Mapping[int, str]) -> dict[str, int]:
    """Numbers are mask values, plus one if they count from 0. Names take theirs from ``labels``, or else a free one."""
    if len(keys) < 2 and len(labels) < 2:
        return dict.fromkeys(keys, UNNAMED)
    names = sorted(keys - {""})
    if all(name.isdecimal() for name in names):
        return {name: value for name in names for value in parse_labels(int(name) + ("0" in names)) or ()}
    known = {_label_key(name): value for value, name in labels.items()}
    first_free = max(labels, default=0) + 1
    return {name: known.get(name, first_free + index) for index, name in enumerate(names)}


def _only_name(finder: NameFinder, cell: str) -> str:
    """A labelling tool may write folders of its own, so where none fits, the file's name alone decides."""
    found = finder.find(cell) or finder.find(PureWindowsPath(cell).name)
    if len(found) != 1:
        raise InputError(f"it could be {found[0]} or {found[1]}" if found else "there is no such image")
    return found[0]
