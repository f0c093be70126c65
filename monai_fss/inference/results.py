"""The output folder: masks, ``results.csv`` and the report, and what of them an earlier run has done."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from monai_fss.data.ledger import Ledger, make_writable
from monai_fss.data.masks import read_mask
from monai_fss.data.sources import Source
from monai_fss.data.tables import write_table
from monai_fss.data.writing import mask_names, write_mask
from monai_fss.errors import InputError
from monai_fss.inference.pipeline import Item, Pipeline, Result
from monai_fss.metrics.size import measure, size_columns
from monai_fss.report.page import REPORT
from monai_fss.report.segmentation import write_segment_report
from monai_fss.report.thumbnails import save_thumbnail
from monai_fss.transforms.loading import to_pixels

MASKS, TABLE = "masks", "results.csv"
COLUMNS = ("image", "mask", "status", "confidence", "message")

Row = dict[str, Any]


@dataclass(frozen=True)
class Task:
    """One input, and its mask's name in the output folder."""

    source: Source
    mask: str

    @cached_property
    def content(self) -> str:
        """A digest of the input's bytes."""
        return self.source.digest()


class ResultFolder:
    """Writes one pipeline's results through a ledger, which notes the image and settings behind each mask."""

    def __init__(self, ledger: Ledger, pipeline: Pipeline, format: str | None = None) -> None:
        self.ledger = ledger
        self.format = format
        self._support = pipeline.support
        self._settings = f"{pipeline.fingerprint()} {format}"

    def tasks(self, sources: Sequence[Source]) -> list[Task]:
        """Name each input's mask."""
        masks = (self.ledger.output / MASKS).resolve()
        if any(source.files[0].parent.resolve().is_relative_to(masks) for source in sources):
            raise InputError(f"the images are inside {masks}, where the masks go: choose another output folder")
        names = mask_names(sources, self.format)
        return [Task(source, f"{MASKS}/{names[source]}") for source in sources]

    def begin(self, tasks: Sequence[Task]) -> None:
        """Remove an earlier run's table and report, and any mask that it gave these images under another name."""
        self.ledger.check(TABLE, REPORT)
        make_writable(self.ledger.output / MASKS)
        self.ledger.discard(TABLE)
        self.ledger.discard(REPORT)
        masks = {task.source.name: task.mask for task in tasks}
        for name, notes in list(self.ledger.all_notes()):
            if masks.get(notes.get("image", ""), name) != name:
                self.ledger.discard(name)

    def count_others(self, tasks: Sequence[Task]) -> int:
        """Count the masks that earlier runs left and that are not these tasks'."""
        others = {name for name, notes in self.ledger.all_notes() if "image" in notes} - {task.mask for task in tasks}
        return sum((self.ledger.output / name).exists() for name in others)

    def finished_row(self, task: Task) -> Row | None:
        """Return the row of a mask that is intact and up to date. One that is out of date is removed."""
        notes = self.ledger.notes(task.mask) or {}
        if self._is_current(task, notes) and not self.ledger.overwrite and self.ledger.is_intact(task.mask):
            return notes["row"]
        self.ledger.discard(task.mask)
        return None

    def corrected_row(self, task: Task, item: Item) -> Row | None:
        """After ``finished_row``: return the row of a mask that someone has corrected, and which is therefore kept."""
        notes, path = self.ledger.notes(task.mask), self.ledger.output / task.mask
        if self.ledger.overwrite or not notes or not path.exists():
            return None
        if notes["content"] != task.content:
            raise InputError(f"the image changed after {path} was corrected: move that away, or use --overwrite")
        slices = read_mask(path, like=item["geometry"])
        if self._is_current(task, notes):
            return self._row(task, item, slices, status="ok", message="the corrected mask was kept")
        message = "the corrected mask was kept, although the support or the options have changed since"
        return self._row(task, item, slices, status="review", message=message)

    def save(self, task: Task, item: Item, result: Result) -> Row:
        """Write a result's mask and thumbnail, and return its row."""
        verdict = {"status": result.status, "message": result.message, "unlike": result.unlike}
        row = self._row(task, item, result.slices, confidence=round(result.confidence, 3), **verdict)
        notes = {"image": task.source.name, "content": task.content, "settings": self._settings, "row": row}
        notes["labels"] = self._support.labels
        with self.ledger.write(task.mask, notes) as path:
            write_mask(result.slices, result.geometry, path, self.format, self._support.labels)
        return row

    def end(self, rows: Sequence[Row], notes: Sequence[str], warnings: Sequence[str]) -> None:
        """Write the table and the report."""
        labels = self._support.labels
        with self.ledger.write(TABLE) as path:
            write_table(path, [*COLUMNS, *size_columns(labels)], rows)
        write_segment_report(self.ledger, rows, labels, notes=notes, warnings=warnings, examples=self._support.examples)

    def _is_current(self, task: Task, notes: dict[str, Any]) -> bool:
        current = {"image": task.source.name, "content": task.content, "settings": self._settings}
        return all(notes.get(key) == value for key, value in current.items())

    def _row(self, task: Task, item: Item, slices: np.ndarray, **verdict: Any) -> Row:
        name, spacing, labels = task.source.name, item["geometry"].spacing, self._support.labels
        save_thumbnail(self.ledger.output, name, to_pixels(item["image"]), slices, spacing, labels)
        return {"image": name, "mask": task.mask, **verdict, **measure(slices, spacing, labels)}
