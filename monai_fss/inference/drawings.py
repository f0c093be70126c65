"""Which drawing belongs to an image: one that the user gave, or the mask of a support that is this very image.

A drawn label is one of the support's if both have the same name or, where either has none, the same value. The
support's examples then join the drawn slices, and its other labels are segmented round the completed ones.

A support's volume is recognised by its pixels, whatever its file's name, and a complete mask of it comes back as it is.
A saved prototype holds no image, so it recognises none.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from monai.utils import convert_to_numpy
from torch import Tensor

from monai_fss.errors import InputError
from monai_fss.inference.completed import Completed
from monai_fss.inference.drawn.completion import complete
from monai_fss.inference.drawn.drawing import EMPTY, Drawing
from monai_fss.io.annotations.annotation import distinct_values
from monai_fss.io.annotations.matching import Numbering, fold_label, number_labels
from monai_fss.io.annotations.owners import pair_annotations
from monai_fss.io.folders.sources import Source, as_source
from monai_fss.io.geometry import Geometry
from monai_fss.io.guards import MAX_LABELS
from monai_fss.io.images.reading import read_geometry
from monai_fss.io.masks.reading import read_mask_with_geometry
from monai_fss.support.files import array_mask, mask_at
from monai_fss.support.labels import Labels, default_name, is_binary, parse_labels
from monai_fss.support.support import image_digest
from monai_fss.support.support_set import SupportSet
from monai_fss.transforms.dictionary import geometry_of, original_of
from monai_fss.transforms.loading import to_pixels

EMPTY_NAME = "empty"  # a segment of this name marks slices as `EMPTY` does


@dataclass(frozen=True, eq=False)
class GivenDrawing:
    """A drawing as the user gave it, still unread.

    Attributes:
        mask: a mask's files, or an array with the axes of `Result.mask`.
        picked: the only values to keep, if any were picked.
    """

    mask: Source | np.ndarray
    numbering: Numbering = field(default_factory=Numbering)
    picked: Sequence[int] = ()

    @property
    def files(self) -> tuple[Path, ...]:
        return self.mask.files if isinstance(self.mask, Source) else ()

    def read(self, geometry: Geometry) -> np.ndarray:
        """Return the (D, H, W) label values."""
        if isinstance(self.mask, Source):
            mask = read_mask_with_geometry(self.mask, geometry, self.numbering)[0]
        elif (mask := array_mask(self.mask, geometry)).shape != geometry.shape:
            wanted = geometry.as_given(geometry.to_source(np.broadcast_to(0, geometry.shape))).shape
            raise InputError(f"the drawing's shape is {self.mask.shape}, and its image's is {wanted}")
        if mask.max() > EMPTY:
            raise InputError(f"{self}: holds values above {EMPTY}")
        if len(self.picked) == 1 and is_binary(_values(mask)):
            return np.where(mask == EMPTY, mask, (mask > 0) * np.uint16(self.picked[0]))
        return mask * np.isin(mask, [*self.picked, EMPTY], kind="sort") if self.picked else mask

    def digest(self) -> str:
        """Differs between any two drawings that give different masks."""
        content = self.mask.digest().encode() if isinstance(self.mask, Source) else self.mask.tobytes()
        return sha256(content + repr((self.numbering, self.picked)).encode()).hexdigest()

    def __str__(self) -> str:
        return str(self.mask) if isinstance(self.mask, Source) else "the drawing"


class Labelled(NamedTuple):
    """A drawing; all the labels of its result; and, for each drawn value that the support has too, its value there."""

    drawing: Drawing
    labels: dict[int, str]
    in_support: dict[int, int]


class Drawings:
    """Finds and reads the drawings of a pipeline's images.

    Args:
        support: its labels' names keep their values, and its volumes count as drawn on.
        drawn: a drawing's file, or a folder in which they are paired with images as a support's masks are.
        labels: the values to complete and their names. By default, all that were drawn.
    """

    def __init__(self, support: SupportSet, drawn: Path | None = None, labels: Labels = None) -> None:
        if not isinstance(drawn, Path | None):
            raise InputError("drawn must be a file or a folder here: give an array with its image, in the call")
        self.drawn, self._support, self._picked = drawn, support, parse_labels(labels) or {}

    @property
    def support_labels(self) -> dict[int, str]:
        """Those of the user's support; none for the built-in prototype."""
        return self._support.labels if self._support.has_object else {}

    def find(self, images: Sequence[Source]) -> dict[Source, GivenDrawing]:
        """Pair images with the drawings in ``drawn``."""
        if self.drawn is None:
            return {}
        pairs = pair_annotations(images, self.drawn).pairs
        pairs = {image: mask for image, mask in pairs.items() if mask.files != image.files}
        if not pairs and not (self.support_labels and len(images) == 1):
            raise InputError(f"{self.drawn}: has no drawing that is named after an image, such as {images[0].name}")
        numbering = self._numbering(list(pairs.values()))
        return {image: GivenDrawing(mask, numbering, list(self._picked)) for image, mask in pairs.items()}

    def of(self, image: Any, drawn: Any = None) -> GivenDrawing | None:
        """Return one image's drawing: ``drawn``, a path or an array, or else any that `find` pairs it with."""
        image = Path(image) if isinstance(image, str) else image
        drawn = self.drawn if drawn is None and self.drawn and self.drawn.is_file() else drawn
        if drawn is None:
            is_file = self.drawn is not None and isinstance(image, Path | Source)
            return next(iter(self.find([as_source(image)]).values()), None) if is_file else None
        if not isinstance(drawn, str | Path):
            return GivenDrawing(np.asarray(convert_to_numpy(drawn)), self._numbering([]), list(self._picked))
        mask = mask_at(Path(drawn).expanduser(), image)
        return GivenDrawing(mask, self._numbering([mask]), list(self._picked))

    def labels(self, drawings: Mapping[Source, GivenDrawing]) -> dict[int, str]:
        """Return the labels that any of these images' masks, or any other's, can hold."""
        values: set[int] = set()
        for image, given in drawings.items():
            with suppress(InputError, OSError):  # that image fails later, by itself
                values.update(_values(given.read(read_geometry(image))))
        names = {value: name for given in drawings.values() for value, name in given.numbering.names.items()}
        return self._labels(sorted(values), names)[0] or self._support.labels

    def read(self, image: Tensor, given: GivenDrawing | None) -> Labelled | None:
        """Read the drawing on what `LoadScand` gave, if there is one."""
        if given is None:
            return self._of_support(image)
        original, geometry = original_of(image), geometry_of(image)
        if original is None:
            raise InputError("a drawing needs its image as LoadScand gives it, with no other transform")
        drawing = Drawing(original.read().permute(0, 2, 3, 1).numpy(), given.read(geometry), geometry)
        if not drawing.boxes:
            raise InputError(f"{given}: has nothing drawn" + " with the values of labels" * bool(given.picked))
        if len(drawing.boxes) > MAX_LABELS:
            raise InputError(f"{given}: has {len(drawing.boxes)} labels: pick at most {MAX_LABELS} with --labels")
        return Labelled(drawing, *self._labels(list(drawing.boxes), given.numbering.names))

    def complete(self, drawn: Labelled) -> Completed:
        """Complete a drawing, with the help of the support where that has the same label."""
        drawing, labels, in_support = drawn
        support, helps = self._support, in_support and not (drawing.is_whole or self._support.selection.unannotated)
        sums = support.sums() if helps else None
        supports = {value: sums.select_labels([own]) for value, own in in_support.items()} if sums else {}
        undrawn = [] if drawing.is_whole else [value for value in labels if value not in drawing.boxes]
        return Completed(complete(support.network, drawing, supports), labels, undrawn, drawing.empty_slices)

    def _of_support(self, image: Tensor) -> Labelled | None:
        if self.drawn is not None and not self.support_labels:
            raise InputError(f"has no drawing in {self.drawn}, and there is no support to segment it by")
        geometry = geometry_of(image)
        if geometry.shape[0] == 1 or not self.support_labels:
            return None
        if (drawing := self._support.drawing_on(image_digest(to_pixels(image), geometry))) is None:
            return None
        drawing = replace(drawing, geometry=geometry)
        return Labelled(drawing, self._support.labels, {value: value for value in drawing.boxes})

    def _labels(self, drawn: Sequence[int], names: Mapping[int, str]) -> tuple[dict[int, str], dict[int, int]]:
        """The support's labels and then the other drawn ones; and the values that both have."""
        known = self.support_labels
        if len(known) == len(drawn) == 1 and is_binary(tuple(drawn)) and is_binary(tuple(known)):
            ((value, name),) = known.items()
            if fold_label(names.get(drawn[0]) or name) == fold_label(name) or name == default_name(value, known):
                return {drawn[0]: names.get(drawn[0]) or name}, {drawn[0]: value}
        names = _named(known) | {value: name for value, name in names.items() if name}
        values = list(dict.fromkeys([*known, *drawn]))
        labels = {value: names.get(value) or default_name(value, values) for value in values}
        return labels, {value: value for value in drawn if value in known}

    def _numbering(self, masks: Sequence[Source]) -> Numbering:
        """A name takes the value that was picked for it or that the support has for it, and else its own."""
        annotations = [mask.annotation for mask in masks]
        own = number_labels(annotations)
        if self._picked:
            numbering = number_labels(annotations, self._picked)
            return Numbering(self._picked | numbering.names, numbering.value_of | {EMPTY_NAME: EMPTY})
        known = {fold_label(name): value for value, name in _named(self.support_labels).items()}
        wishes = {name: value for name, value in own.value_of.items() if name != EMPTY_NAME} | known
        names = sorted(wishes, key=lambda name: name not in known)
        value_of = dict(zip(names, distinct_values(wishes[name] for name in names), strict=True))
        spelt = {value_of[name]: own.names[own.value_of[name]] for name in names if name not in known}
        return Numbering(spelt, value_of | {EMPTY_NAME: EMPTY})


def _named(labels: Mapping[int, str]) -> dict[int, str]:
    """The labels whose names the user gave."""
    return {value: name for value, name in labels.items() if name != default_name(value, labels)}


def _values(mask: np.ndarray) -> tuple[int, ...]:
    return tuple(value for value in np.unique(mask[mask != 0]).tolist() if value != EMPTY)
