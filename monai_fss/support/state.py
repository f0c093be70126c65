"""A support set's running sums on disk, which spare a restart from encoding every support again."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from monai_fss.errors import InputError
from monai_fss.networks.sums import SupportSums
from monai_fss.networks.weights import nest, unnest
from monai_fss.support.dermoscopy import Statistics
from monai_fss.support.prototype_file import read_tensors, write_tensors
from monai_fss.support.selection import Record

_KIND = "monai-fss support state"


@dataclass(frozen=True, eq=False)
class SupportState:
    """Each support's record by its key, and the sums of each of their groups."""

    records: dict[str, Record]
    totals: dict[str, SupportSums]

    def write(self, path: Path, basis: list[Any]) -> None:
        """Write it with its ``basis``: all that it depends on besides the supports."""
        tensors: dict[str, Tensor] = {}
        for group, total in self.totals.items():
            tensors |= nest(group, total.to_tensors())
        write_tensors(path, _KIND, tensors, {"basis": basis, "records": self.records})

    @classmethod
    def read(cls, path: Path, basis: list[Any]) -> SupportState | None:
        """Return None if the file is missing, damaged, or of another basis."""
        try:
            tensors, header = read_tensors(path, _KIND)
        except InputError:
            return None
        if header["basis"] != basis:
            return None
        records = {
            key: Record(digest, tuple(values), origin, note, Statistics(*skin), image, tuple(channels))
            for key, (digest, values, origin, note, skin, image, channels) in header["records"].items()
        }
        groups = {record.group for record in records.values()}
        totals = {group: SupportSums.from_tensors(unnest(group, tensors)) for group in groups}
        return cls(records, totals)
