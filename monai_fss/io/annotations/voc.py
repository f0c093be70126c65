"""Pascal VOC's mask folders, as CVAT and LabelMe also export them, and other masks with a list of classes."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from monai_fss.io.annotations.annotation import VOID, Annotation, Drawn, Renumbering, renumber
from monai_fss.io.geometry import Geometry
from monai_fss.io.guards import UnusableError, naming
from monai_fss.io.images.pictures import open_picture

Colour = tuple[int, ...]

_VOID_INDEX, _VOID_COLOUR = 255, (224, 224, 192)
_COLOUR_LISTS = ("labelmap.txt", "label_colors.txt")  # CVAT's
_INDEX_LISTS = ("class_names.txt", "label_names.txt", "_classes.csv")  # LabelMe's and Roboflow's
_BACKGROUNDS = ("background", "_background_", "__background__")


def _standard_colour(index: int) -> Colour:
    """VOC deals an index's bits out to red, green and blue, from the top bit down."""
    return tuple(sum((index >> 3 * bit + channel & 1) << 7 - bit for bit in range(3)) for channel in range(3))


def class_list(root: Path) -> Path | None:
    """The file that names the classes of the export in `root`."""
    return next(filter(Path.is_file, (root / name for name in (*_COLOUR_LISTS, *_INDEX_LISTS))), None)


def _entries(path: Path) -> Iterator[tuple[int, str, Colour]]:
    """Each class's index, name and colour."""
    lines = [line.strip() for line in path.read_text("utf-8-sig").splitlines()]
    for index, line in enumerate(line for line in lines if line and not line.startswith("#")):
        if path.suffix == ".csv":
            number, name = (cell.strip() for cell in line.split(",", 1))
            if index or number.isdecimal():
                yield int(number), name, _standard_colour(int(number))
        elif path.name == "label_colors.txt" and (match := re.fullmatch(r"(\d+)\s+(\d+)\s+(\d+)\s+(.+)", line)):
            yield index, match[4], tuple(map(int, match.groups()[:3]))
        else:
            name, colour, *_ = *(line.rsplit(":", 3) if line.count(":") >= 3 else line.split(":")), ""
            yield index, name, tuple(map(int, colour.split(","))) if colour else _standard_colour(index)


class Classes:
    """The classes of the export in `root`, from its `class_list`."""

    def __init__(self, root: Path) -> None:
        path = class_list(root)
        self.names: dict[int, str] = {}
        self.value_of_index: dict[int, int] = {}
        self.value_of_colour: dict[Colour, int] = {}
        if path:
            with naming(path):
                self._read(path)
        else:
            self.names = {index: f"label_{index}" for index in range(1, _VOID_INDEX)}
            self.value_of_index = {index: index for index in range(_VOID_INDEX)}
            self.value_of_colour = {_standard_colour(index): index for index in range(_VOID_INDEX)}
        self.void = max(_VOID_INDEX, len(self.names) + 1)
        self.names[self.void] = VOID
        self.value_of_index = {0: 0, _VOID_INDEX: self.void} | self.value_of_index
        self.value_of_colour = {(0, 0, 0): 0, _VOID_COLOUR: self.void} | self.value_of_colour
        self.states_colours = path is not None and path.name in _COLOUR_LISTS

    def _read(self, path: Path) -> None:
        for index, name, colour in _entries(path):
            value = 0 if name.lower() in _BACKGROUNDS else len(self.names) + 1
            if value:
                self.names[value] = name
            self.value_of_index[index] = value
            self.value_of_colour[colour] = value
        if 0 not in self.value_of_index.values():  # A list of the objects alone counts from 1.
            self.value_of_index = {value: value for value in self.names}

    def open_mask(self, path: Path, has_instances: bool = False) -> Annotation:
        """With `has_instances` its colours number objects, which are all of one class."""
        names = {1: "object", self.void: VOID} if has_instances else self.names
        return Annotation(names, partial(self._draw, path, has_instances), is_numbered=True, lists_images=True)

    def _draw(self, path: Path, has_instances: bool, like: Geometry | None, values: Renumbering) -> Drawn:
        with open_picture(path) as image:
            if image.format == "JPEG":
                raise UnusableError("is a JPEG, whose colours cannot tell classes apart: export PNG masks")
            red, green, blue = np.array(image.convert("RGB"), np.int32).transpose(2, 0, 1)
            indices = np.array(image, np.int32) if image.mode in ("P", "I;16", "I") else None
        codes, places = np.unique(red << 16 | green << 8 | blue, return_inverse=True)
        colours = [(code >> 16, code >> 8 & 255, code & 255) for code in codes.tolist()]
        is_grey = all(len(set(colour)) == 1 for colour in colours)
        if has_instances:
            table = [self.void if colour == _VOID_COLOUR else int(any(colour)) for colour in colours]
            labels = np.array(table)[places]
        elif self.value_of_colour.keys() >= set(colours) and (self.states_colours or (indices is None and not is_grey)):
            labels = np.array([self.value_of_colour[colour] for colour in colours])[places]
        elif indices is not None or is_grey:
            labels = self._by_index(red if indices is None else indices, codes.tolist() == [0, 0xFFFFFF])
        else:
            stray = next(colour for colour in colours if colour not in self.value_of_colour)
            raise UnusableError(f"has the colour {stray}, which no labelmap.txt beside its folder names")
        shape = (1, red.shape[0], red.shape[1])
        return renumber(labels.reshape(shape), self.names, values), Geometry(shape)

    def _by_index(self, indices: np.ndarray, is_black_and_white: bool) -> np.ndarray:
        table: Mapping[int, int] = self.value_of_index
        if is_black_and_white and indices.max() == _VOID_INDEX:  # White alone is the object, not void.
            if len(self.names) > 2 and self.names[1] != "label_1":
                raise UnusableError("is black and white, which does not tell which of the classes it shows")
            table = {_VOID_INDEX: 1}
        return renumber(indices, table, table)
