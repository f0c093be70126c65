"""A support set's running sums on disk, which spare a later run from encoding every support again."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch
from torch import Tensor

from monai_fss.cache import recall, remember
from monai_fss.errors import InputError
from monai_fss.networks.sums import SupportSums
from monai_fss.networks.weights import nest, unnest
from monai_fss.support.dermoscopy import Statistics
from monai_fss.support.files import Loader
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
        write_tensors(path, _KIND, self._tensors(exact=False), {"basis": basis, "records": self.records})

    @classmethod
    def read(cls, path: Path, basis: list[Any]) -> Self | None:
        """Return None if the file is missing, damaged, or of another basis."""
        try:
            tensors, header = read_tensors(path, _KIND)
        except InputError:
            return None
        return cls._of(tensors, header["records"]) if header["basis"] == basis else None

    def remember(self, key: str) -> None:
        """Keep it in the user's cache, exactly, so that a later run gives the very same masks. It holds no pixels."""
        records = torch.frombuffer(bytearray(json.dumps(self.records).encode()), dtype=torch.uint8)
        tensors = {name: tensor.clone() for name, tensor in self._tensors(exact=True).items()}
        remember(key, safetensors.torch.save(tensors | {"records": records}))

    @classmethod
    def recall(cls, key: str) -> Self | None:
        """Undo `remember`, if the cache still has it."""
        if (content := recall(key)) is None:
            return None
        tensors = safetensors.torch.load(content)
        return cls._of(tensors, json.loads(tensors["records"].numpy().tobytes()))

    def holds(self, loaders: Mapping[str, Loader]) -> bool:
        """Whether these are its supports, and each still reads as it did."""
        try:
            is_same = (load().digest == self.records[key].digest for key, load in loaders.items())
            return list(loaders) == list(self.records) and all(is_same)
        except InputError, OSError:
            return False

    def _tensors(self, exact: bool) -> dict[str, Tensor]:
        groups = (nest(group, total.to_tensors(exact)) for group, total in self.totals.items())
        return {name: tensor for group in groups for name, tensor in group.items()}

    @classmethod
    def _of(cls, tensors: dict[str, Tensor], stored: dict[str, list[Any]]) -> Self:
        records = {
            key: Record(digest, tuple(values), origin, note, Statistics(*skin), image, tuple(channels))
            for key, (digest, values, origin, note, skin, image, channels) in stored.items()
        }
        groups = {record.group for record in records.values()}
        return cls(records, {group: SupportSums.from_tensors(unnest(group, tensors)) for group in groups})
