"""A support set's running sums on disk, which spare a restart from encoding every support again."""

from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from monai_fss.errors import InputError
from monai_fss.inference.prototype_file import read_tensors, write_tensors
from monai_fss.inference.support_lesson import Facts
from monai_fss.inference.support_rules import group_of
from monai_fss.inference.support_sums import LabelledSums
from monai_fss.networks.weights import nest, unnest

_KIND = "monai-fss support state"


@dataclass(frozen=True, eq=False)
class SupportState:
    """Each support's facts by its key, the sums of each of their groups, and any fine-tuned decoder."""

    facts: dict[str, Facts]
    totals: dict[str, LabelledSums]
    decoder: dict[str, Tensor]

    def write(self, path: Path, basis: list[Any]) -> None:
        """Write it with its ``basis``: all that it depends on besides the supports."""
        tensors = nest("decoder", self.decoder)
        for group, total in self.totals.items():
            tensors |= nest(group, total.to_tensors())
        facts = {key: astuple(facts) for key, facts in self.facts.items()}
        write_tensors(path, _KIND, tensors, {"basis": basis, "facts": facts})

    @classmethod
    def read(cls, path: Path, basis: list[Any]) -> "SupportState | None":
        """Return None if the file is missing, damaged, or of another basis."""
        try:
            tensors, header = read_tensors(path, _KIND)
        except InputError:
            return None
        if header["basis"] != basis:
            return None
        facts = {key: Facts(digest, tuple(shown), *rest) for key, (digest, shown, *rest) in header["facts"].items()}
        groups = set(map(group_of, facts.values()))
        totals = {group: LabelledSums.from_tensors(unnest(group, tensors)) for group in groups}
        return cls(facts, totals, unnest("decoder", tensors))
