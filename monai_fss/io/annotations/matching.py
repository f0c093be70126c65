"""Matching labels by name, between files that number them differently.

Letter case and separators do not count. Made-up names, such as ``Segment_2``, go by their number.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from monai_fss.errors import InputError, some_of
from monai_fss.io.annotations.annotation import VOID, Annotation, Renumbering, distinct_values

_PLACEHOLDER = re.compile(r"(?:segment|label|object|) ?(\d{0,5})")
_MOST_LISTED = 12


def fold_label(name: str) -> str:
    """``Left kidney`` and ``left_kidney`` are one label."""
    return re.sub(r"[\s_-]+", " ", unicodedata.normalize("NFC", name).casefold()).strip()


def real_names(annotation: Annotation | None) -> dict[int, str]:
    """Its labels' names, or none if a program made them all up, as ``Segment_1`` and ``label_128``."""
    names = {value: name for value, name in annotation.names.items() if name != VOID} if annotation else {}
    return {} if all(_PLACEHOLDER.fullmatch(fold_label(name)) for name in names.values()) else names


def listed(names: Iterable[str]) -> str:
    return some_of(list(names), _MOST_LISTED)


@dataclass(frozen=True)
class Numbering:
    """One value for each label of many files.

    Attributes:
        names: of each value.
        value_of: each folded name that is kept.
        notes: for the user, on labels that were given another name.
    """

    names: dict[int, str] = field(default_factory=dict)
    value_of: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def renumbering(self, annotation: Annotation, void: int = 0) -> Renumbering:
        """The value of each of one file's labels. Those with made-up names keep the number in them, or their own."""
        if names := real_names(annotation):
            values = {own: self.value_of.get(fold_label(name), 0) for own, name in names.items()}
        else:
            numbers = {own: re.sub(r"\D", "", name) for own, name in annotation.names.items()}
            values = {own: int(number or 0) or own for own, number in numbers.items()}
        values |= {own: void for own, name in annotation.names.items() if name == VOID}
        return {own: value for own, value in values.items() if value}


def number_labels(annotations: Iterable[Annotation | None], picked: Mapping[int, str] | None = None) -> Numbering:
    """Give each name one value: the one in `picked`, or else its own in the file that names the most labels.

    Raises:
        InputError: `picked` has a name that no file has, and that cannot be a new name for the files' own value.
    """
    annotations = list(annotations)
    shared = {id(each and each.names): each for each in annotations}  # The masks of a data set share their names.
    files = {tuple(real_names(each).items()) for each in shared.values()}
    first: dict[str, tuple[int, str]] = {}
    for file in sorted(files, key=lambda file: (-len(file), file)):
        for value, name in file:
            first.setdefault(fold_label(name), (value, " ".join(name.split())))
    value_of = dict(zip(first, distinct_values(value for value, _ in first.values()), strict=True))
    names = {value_of[key]: name for key, (_, name) in first.items()}
    if not picked or not names:
        return Numbering(dict(sorted(names.items())), value_of)

    is_fixed = all(each.is_numbered for each in shared.values() if each and real_names(each))
    is_fixed &= len(names) == 1 or all(value_of[fold_label(name)] == value for file in files for value, name in file)
    kept, notes = {fold_label(name): value for value, name in picked.items() if name}, []
    for value, name in picked.items():
        if fold_label(name) in value_of:
            continue
        own = next(iter(names.values())) if len(names) == len(picked) == 1 else names.get(value)
        if own and fold_label(own) not in kept and (is_fixed or not name):
            kept[fold_label(own)] = value
            notes += [f"The masks' label {own} is called {name} here."] if name else []
        elif () not in files:
            known = listed(f"{value}={name}" for value, name in sorted(names.items()))
            raise InputError(f"labels: no mask has the label {name or value}; they have {known}")
    own_names = {value: names[value_of[key]] for key, value in kept.items() if key in value_of}
    return Numbering({value: name or own_names.get(value, "") for value, name in picked.items()}, kept, notes)
