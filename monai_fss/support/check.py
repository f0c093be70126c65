"""What the supports say of their own task, when each is segmented by the others."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

MOST_CHECKED = 24  # supports; their own sums are kept for it, at 5 MB each


@dataclass(frozen=True)
class SupportCheck:
    """The outcome of leaving supports out.

    Attributes:
        expected: each label's mean DSC, by its value.
        count: how many supports were left out.
        offset: by how many logits their confidence fell short of their DSC, as far as so few can show it.
        disagreeing: the DSC of those that did far worse than the rest, by their keys. It is never saved.
    """

    expected: Mapping[int, float]
    count: int
    offset: float
    disagreeing: Mapping[str, float] = field(default_factory=dict)

    def note(self, labels: Mapping[int, str]) -> str:
        """Tell the user what DSC to expect of these labels."""
        scores = [
            f"{self.expected[value]:.2f}" if len(labels) == 1 else f"{name} {self.expected[value]:.2f}"
            for value, name in labels.items()
            if value in self.expected
        ]
        return f"Expected DSC: {', '.join(scores) or 'unknown'}, from leaving out each of {self.count} supports."

    @property
    def warnings(self) -> list[str]:
        """A line for each support that disagrees with the others."""
        return [
            f"{key} disagrees with the other supports (DSC {dsc:.2f}): check its mask."
            for key, dsc in self.disagreeing.items()
        ]

    def to_json(self) -> dict[str, Any]:
        """Return what a saved prototype keeps of it."""
        return {"expected": list(self.expected.items()), "count": self.count, "offset": self.offset}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Undo `to_json`."""
        expected = {int(value): float(dsc) for value, dsc in stored["expected"]}
        return cls(expected, int(stored["count"]), float(stored["offset"]))
