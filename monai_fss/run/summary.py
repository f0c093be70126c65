"""What a run over a folder did, in words."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from monai_fss.errors import InputError, printable
from monai_fss.inference.confidence import support_advice
from monai_fss.io.ledger import backup_notes
from monai_fss.io.own_folders import MASKS, OBJECTS, RESULTS
from monai_fss.report.page import REPORT
from monai_fss.run.processes import is_first_process
from monai_fss.run.results import Row
from monai_fss.support.support_set import SupportSet

UNASKED_SEG = (
    "NIfTI cannot hold a tilted or unevenly spaced series, so its mask is a DICOM SEG, "
    "which copies the patient's attributes"
)


@dataclass(frozen=True)
class Summary:
    """A run's outcome; ``str`` gives the lines that the command prints.

    Attributes:
        rows: those of ``results.csv``, in its order.
        reused: how many of their masks an earlier run had made.
        others: how many more masks earlier runs left in the folder.
        passed_over: counts of the files that are not images, by kind.
        backups: the folder and the name of each of the user's files that had to make room.
        unasked_segs: how many masks are DICOM SEG because NIfTI cannot hold their series.
        drawn: how many inputs came with a drawing.
        decided: lines on people's decisions.
    """

    output: Path
    rows: Sequence[Row] = field(repr=False)
    reused: int
    others: int
    passed_over: Mapping[str, int]
    support: SupportSet = field(repr=False)
    backups: Sequence[tuple[Path, str]] = ()
    unasked_segs: int = 0
    drawn: int = 0
    decided: Sequence[str] = ()

    @property
    def counts(self) -> Counter[str]:
        """How many rows have each status."""
        return Counter(row["status"] for row in self.rows)

    @property
    def notes(self) -> list[str]:
        """What the run read, and what it left out."""
        passed_over = ", ".join(f"{kind} ({count})" for kind, count in self.passed_over.items())
        drawn = [f"Drawings: {self.drawn} of the {len(self.rows)} inputs have one."] * bool(self.drawn)
        expected = [check.note(self.support.labels)] if (check := self.support.check) else []
        return [
            *self.support.notes,
            *expected,
            *drawn,
            *([f"Passed over: {passed_over}."] if passed_over else []),
            *self.decided,
        ]

    @property
    def warnings(self) -> list[str]:
        """What the user must act on."""
        unlike = sum(row.get("unlike", False) for row in self.rows)
        advice = support_advice(unlike, len(self.rows) - self.counts["failed"], self.support.with_built_in)
        others = f"Left in {MASKS}/ by earlier runs, and not in the table: {self.others}." if self.others else None
        segs = f"{UNASKED_SEG}: {self.unasked_segs}." if self.unasked_segs else None
        disagreeing = check.warnings if (check := self.support.check) else []
        return [line for line in (*disagreeing, advice, others, segs, *backup_notes(self.backups)) if line]

    def show(self) -> None:
        """Print the summary, once however many processes there are."""
        if is_first_process():
            print(self)

    def raise_if_incomplete(self) -> None:
        """Raise ``InputError`` unless every input has its mask."""
        if (failed := self.counts["failed"]) and is_first_process():
            raise InputError(
                f"no mask for {failed} of {len(self.rows)} inputs; the causes are in {self.output / RESULTS}"
            )

    def __str__(self) -> str:
        counts = self.counts
        reused = f" ({self.reused} kept from an earlier run)" if self.reused else ""
        lines = [
            *self.notes,
            f"Results: {counts['ok']} ok, {counts['review']} to review, {counts['failed']} failed{reused}.",
            *self.warnings,
            f"Masks:    {self.output / MASKS}",
            f"Table:    {self.output / RESULTS}",
            f"Objects:  {self.output / OBJECTS}",
            f"Overlays: {self.output / REPORT}",
        ]
        return "\n".join(map(printable, lines))
