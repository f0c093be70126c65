"""Which labels there are, and which supports count. Each depends on all the supports, but not on their pixels.

A spectral mask that is ragged or runs off the image is doubtful, and stays out. If all are, the built-in prototype
serves for skin. For anything else they serve after all, and the run says so. An image with no mask stays out of a
support with several labels, since nothing tells which one it shows.
"""

from collections.abc import Mapping
from typing import NamedTuple

from monai_fss.io.channels import Channels
from monai_fss.support.dermoscopy import BuiltIn, Statistics, is_skin
from monai_fss.support.labels import OBJECT, UNNAMED, Values, is_binary, labels_in
from monai_fss.support.prototype_file import SavedPrototype
from monai_fss.support.support import SPECTRAL, Origin

_DOUBTFUL = "its spectral mask is ragged or runs off the image"
_BLANK = "the spectral step found no object"
_UNNAMED = "without a mask it is not known which label its object has"


class Record(NamedTuple):
    """The little that is kept of a `Support` besides its share of the sums."""

    digest: str
    values: Values
    origin: Origin
    note: str
    skin: Statistics
    image: str = ""  # as `Support.image`
    channels: Channels = ()

    @property
    def group(self) -> str:
        """Supports are summed in a few groups, since whether one counts, and as which label, depends on the others."""
        if self.origin in SPECTRAL:
            return self.origin
        return f"only {self.values[0]}" if self.values and is_binary(self.values) else "labelled"


class Selection:
    """What some supports, by their keys, and perhaps a saved prototype make between them.

    Attributes:
        values: the labels: those ``picked``, or else all that the masks hold.
        shown: the values in the masks, picked or not.
        one_object: whether all masks show the same single object, which an object with no label can be taken for.
        left_out: the reason for each support that stays out.
        kept: the other supports, in an order that does not depend on when they were added.
        blend: the built-in prototype's part.
        unannotated: whether the spectral step found every object.
    """

    def __init__(
        self, records: Mapping[str, Record], saved: SavedPrototype | None, picked: Values, built_in: BuiltIn
    ) -> None:
        base = saved.sums.values if saved else tuple(built_in.prototype.values)
        masks = [record.values for record in records.values() if record.origin != "blank"] + [base] * bool(saved)
        self.values = picked or (labels_in(masks) if records else base)
        self.shown = sorted({value for mask in masks for value in mask})
        self.one_object = len(self.values) == 1 and all(map(is_binary, masks))
        self.left_out = _left_out(records, self.one_object, saved is not None)
        keys = sorted(records.keys() - self.left_out, key=lambda key: records[key].digest)
        self.kept = {key: records[key] for key in keys}
        self.blend = built_in.blend([record.skin for record in self.kept.values()], len(self.values), saved)
        is_spectral = all(record.origin in SPECTRAL for record in self.kept.values())
        self.unannotated = is_spectral and not self.blend.added and (saved is None or saved.unannotated)

    @property
    def missing(self) -> list[int]:
        """The labels that no support shows."""
        shown = list(self.shown)
        if shown and self.one_object:
            shown += self.values if UNNAMED in shown else (1, OBJECT)
        return [value for value in self.values if value not in shown]


def _left_out(records: Mapping[str, Record], one_object: bool, has_prototype: bool) -> dict[str, str]:
    trusted = any(record.values and record.origin not in ("doubtful", "blank") for record in records.values())
    has_better = trusted or has_prototype or is_skin([record.skin for record in records.values()])
    reasons = {}
    for key, record in records.items():
        if record.origin == "blank":
            reasons[key] = _BLANK
        elif record.values == (UNNAMED,) and not one_object:
            reasons[key] = _UNNAMED
        elif record.origin == "doubtful" and has_better:
            reasons[key] = _DOUBTFUL
    return reasons
