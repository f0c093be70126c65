"""Which mask values are labels, and what they are called."""

from collections.abc import Collection, Iterable, Mapping

from monai_fss.errors import InputError
from monai_fss.io.guards import MAX_LABELS
from monai_fss.networks.label_values import OBJECT

Labels = str | int | Mapping[int, str] | Iterable[int | str] | None
Values = tuple[int, ...]

UNNAMED = 0  # stands for an object that was found, in a box or with no hint at all: it has no value yet
MAX_VALUE = 65535


def parse_labels(labels: Labels) -> dict[int, str] | None:
    """Read ``"255=nucleus,128=cytoplasm"``, ``"255,128"``, a list of such parts or a dictionary, keeping its order.

    A label that was given no name has an empty one.
    """
    if labels is None:
        return None
    if isinstance(labels, Mapping):
        parts = [f"{value}={name}" for value, name in labels.items()]
    else:
        parts = str(labels).split(",") if isinstance(labels, str | int | float) else list(map(str, labels))
    names: dict[int, str] = {}
    for part in filter(str.strip, parts):
        value, _, name = (text.strip() for text in part.partition("="))
        if not value.isdecimal() or not 0 < int(value) <= MAX_VALUE:
            raise InputError(f"labels: {part!r} must start with a mask value from 1 to {MAX_VALUE}, as in 255=nucleus")
        if int(value) in names or (name and name in names.values()):
            raise InputError(f"labels: {part!r} repeats a value or a name")
        names[int(value)] = name
    if not 0 < len(names) <= MAX_LABELS:
        raise InputError(f"labels: give from 1 to {MAX_LABELS}, as in 255=nucleus,128=cytoplasm")
    return names


def default_name(value: int, values: Collection[int]) -> str:
    """The name of a label that the user did not name."""
    return "object" if len(values) == 1 else f"label_{value}"


def is_binary(values: Values) -> bool:
    """Whether a mask with these values only says "object": tools save that as 1 or as 255."""
    return values in ((), (UNNAMED,), (1,), (OBJECT,))


def labels_in(masks: Collection[Values]) -> Values:
    """The labels that masks with these values hold between them. Masks of 0/1 and of 0/255 show the same object."""
    values = sorted({value for mask in masks for value in mask} - {UNNAMED})
    if not values or (len(values) > 1 and all(map(is_binary, masks))):
        return (OBJECT,)
    return tuple(values)
