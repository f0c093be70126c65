"""The output folder: masks, the tables and the report, and what of them an earlier run has done.

What a later run does with an image's mask:

- It keeps one that was made from the same bytes, drawing, support, weights, options, code and libraries, even if the
  images have moved. It replaces any other, or removes it if the image now fails.
- It keeps a corrected one and measures it, with no confidence. That goes to review if the settings have changed, or if
  it is the newest of several corrections. If the image's pixels have changed, the image fails and the file stays.
- It keeps an accepted one until the image changes or the decision is withdrawn. A rejected one is like any other.
- It converts or renames a kept mask when the format or the image's name changes.
- It leaves another program's file in a mask's place, and that image fails. Such a table or report stops the run.

With ``overwrite`` every mask is made again, and whatever a person made or accepted moves to ``backups/``. No run reads
or replaces a backup.
"""

import hashlib
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from monai_fss.errors import InputError
from monai_fss.inference.confidence import REVIEW_BELOW
from monai_fss.inference.drawings import GivenDrawing
from monai_fss.inference.pipeline import Item, Pipeline
from monai_fss.inference.result import Result
from monai_fss.io.decisions import ACCEPTED, Decision, Decisions, mask_digest
from monai_fss.io.folders.sources import Source
from monai_fss.io.formats import data_files, stem
from monai_fss.io.images.reading import Scan
from monai_fss.io.ledger import Ledger, all_notes, make_writable
from monai_fss.io.masks.reading import read_mask
from monai_fss.io.masks.writing import mask_names, write_mask
from monai_fss.io.own_folders import BACKUPS, MASKS, OBJECTS, RESULTS
from monai_fss.io.tables import write_table
from monai_fss.metrics.size import count_columns, size_columns
from monai_fss.report.overlays import has_overlay, save_overlay
from monai_fss.report.page import REPORT, searched_folder
from monai_fss.report.pictures import COPY_SIDE, LARGEST_SIDE, result_backdrop
from monai_fss.report.segmentation import write_segment_report
from monai_fss.run.earlier_masks import EarlierMasks, MaskIndex, Notes, Task
from monai_fss.run.objects import ObjectTable
from monai_fss.run.probabilities import ProbabilityFiles
from monai_fss.transforms.dictionary import original_of
from monai_fss.transforms.loading import to_pixels

COLUMNS = ("image", "mask", "status", "confidence", "message")

Row = dict[str, Any]


class ResultFolder:
    """Writes one pipeline's results through a ledger, which notes the image and settings behind each mask.

    Each image has one file in ``masks/``. A person's correction is that file, whatever its name or format becomes.
    So is a mask that they accepted.

    Attributes:
        tasks: each of ``sources``, with its mask's name.
        decisions: what people have said of the masks.
    """

    def __init__(
        self,
        ledger: Ledger,
        pipeline: Pipeline,
        sources: Sequence[Source],
        format: str | None = None,
        index: MaskIndex | None = None,
        probabilities: bool = False,
        drawings: Mapping[Source, GivenDrawing] | None = None,
    ) -> None:
        self.ledger = ledger
        self.format = format
        self._support = pipeline.support
        self._copy_side = LARGEST_SIDE if pipeline.network.prototype.tile else COPY_SIDE
        self._fingerprint, drawings = pipeline.fingerprint(), drawings or {}
        self._labels = pipeline.drawings.labels(drawings)
        self._probabilities = ProbabilityFiles(ledger, self._settings, probabilities)
        self._objects = ObjectTable(ledger, self._labels)
        self._index = index or MaskIndex(ledger)
        names = mask_names(sources, format)
        self.tasks = [Task(source, f"{MASKS}/{names[source]}", drawings.get(source)) for source in sources]
        masks = (ledger.output / MASKS).resolve()
        if any(task.path.is_relative_to(masks) for task in self.tasks):
            raise InputError(f"the images are inside {masks}, where the masks go: choose another output folder")
        if any(file.resolve().is_relative_to(masks) for drawing in drawings.values() for file in drawing.files):
            raise InputError(f"the drawings are inside {masks}, where the masks go: copy them to another folder")
        self._earlier = EarlierMasks(ledger, self._index, self.tasks)
        self.decisions = Decisions(ledger.output, {source.name for source in sources})

    def keep_earlier_names(self) -> None:
        """Let a file that is given alone keep the names that it and its mask had as part of a folder."""
        for place, task in enumerate(self.tasks):
            for name in self._index.find("path", str(task.path)):
                if (notes := self.ledger.notes(name)) and notes.get("path") == str(task.path):
                    mask = stem(name) + _suffix(task.mask)
                    self.tasks[place] = Task(replace(task.source, name=notes["image"]), mask, task.drawing)

    def check(self) -> None:
        """Refuse, before any work, to replace the masks of another folder's images unasked."""
        make_writable(self.ledger.output / MASKS)
        if not self.ledger.overwrite:
            self._earlier.check_same_folder()

    def clear_table(self) -> None:
        """Take away an earlier run's tables and report, which would no longer be true."""
        self.ledger.check(RESULTS, OBJECTS, REPORT)
        for name in (RESULTS, OBJECTS, REPORT):
            self.ledger.clear(name)

    def keep_decisions(self) -> None:
        """Keep a copy of the decisions on this folder's images, which outlasts the files that they came in."""
        self.decisions.keep({each.image for each in self.decisions.all() if self._index.find("image", each.image)})

    def count_others(self) -> int:
        """Count the masks that earlier runs left for images that are not these tasks'."""
        images, masks = {task.source.name for task in self.tasks}, {task.mask for task in self.tasks}
        recorded = all_notes(self.ledger.output)
        others = {name for name, notes in recorded if "image" in notes and notes["image"] not in images}
        return sum((self.ledger.output / name).exists() for name in others - masks)

    def count_unasked_segs(self, rows: Sequence[Row]) -> int:
        """Count the masks that are DICOM SEG only because NIfTI cannot hold their series."""
        return 0 if self.format == "dicom-seg" else sum(row.get("mask", "").endswith(".dcm") for row in rows)

    def finished_row(self, task: Task) -> Row | None:
        """Return the row of a mask that is intact and up to date. One out of date is removed, unless accepted."""
        earlier = self._earlier.of(task)
        self._probabilities.remove_outdated(task, earlier)
        if not all(map(self.ledger.is_intact, earlier)):
            return None
        notes, origin = earlier.get(task.mask, {}), self._origin(task)
        is_whole = self._is_current(task, notes) and notes.get("objects", "") == self._objects.digest(task.source.name)
        is_kept = is_whole and not self.ledger.overwrite and not self._probabilities.is_missing(task)
        for name in earlier.keys() - ({task.mask} if is_kept else self._accepted(task, earlier).keys()):
            self.ledger.remove(name)
        if is_kept and notes["path"] != origin["path"]:
            self.ledger.annotate(task.mask, notes | origin)
        return notes["row"] | {"mask": task.mask} if is_kept else None

    def lacks_overlay(self, task: Task) -> bool:
        """Say whether the report's files for a task are missing."""
        return not has_overlay(self.ledger.output, task.source.name)

    def restore_overlay(self, task: Task, item: Item, row: Row) -> None:
        """Make those files again, from the mask that `finished_row` kept."""
        slices = read_mask(self.ledger.output / task.mask, like=item["geometry"], labels=self._labels)
        self._save_overlay(task, item, slices, row["status"])

    def keep_correction(self, task: Task, item: Item) -> tuple[Row, np.ndarray] | None:
        """If someone has corrected this image's mask, make that its one mask, and return its row and its slices.

        The same goes for a mask that they accepted, where other settings would replace it or give it another name.
        """
        if self.ledger.overwrite:
            return None
        earlier, output = self._earlier.of(task), self.ledger.output
        accepted = [
            name
            for name, notes in self._accepted(task, earlier).items()
            if notes["content"] == task.content and not (name == task.mask and self._is_current(task, notes))
        ]
        corrections = [name for name, notes in earlier.items() if notes and not self.ledger.is_intact(name)]
        self.ledger.check(*(name for name, notes in earlier.items() if not notes and name != task.mask))
        if not (corrections or accepted):
            return None
        name = max(corrections or accepted, key=lambda name: (output / name).stat().st_mtime_ns)
        before = earlier[name]
        if before["content"] != task.content and before.get("pixels") != _pixel_digest(item):
            raise InputError(
                f"the image changed after {output / name} was corrected: "
                f"move that away, or let --overwrite move it to {BACKUPS}/"
            )
        labels = {int(value): text for value, text in before.get("labels", self._labels).items()}
        slices = read_mask(output / name, like=item["geometry"], labels=labels)
        notes = before | self._origin(task) | {"settings": before["settings"], "labels": labels}
        if name != task.mask:
            self._rewrite(name, slices, task, item, notes, by_hand=bool(corrections))
        else:
            self.ledger.annotate(name, notes)
        self._remove_others(task, earlier)
        status, message = "ok", f"the {'corrected' if corrections else 'accepted'} mask was kept"
        if len(corrections) > 1:
            status, message = "review", f"{name}, the newest of its corrected masks, was kept; see {BACKUPS}/"
        elif before["settings"] != self._settings(task) and (corrections or labels != self._labels):
            status, message = "review", f"{message}, although the support, the options or the software have changed"
        confidence = None if corrections else before["row"]["confidence"]
        return self._row(task, item, slices, labels, status=status, confidence=confidence, message=message), slices

    def save(self, task: Task, item: Item, result: Result) -> Row:
        """Write a result's mask, its files for the report and any probabilities, and return its row."""
        verdict = {"status": result.status, "message": result.message, "unlike": result.unlike}
        earlier, labels = self._earlier.of(task), result.labels
        row = self._row(task, item, result.slices, labels, confidence=round(result.confidence, 3), **verdict)
        notes = {**self._origin(task), "pixels": _pixel_digest(item), "labels": labels, "row": row}
        notes["objects"] = self._objects.digest(task.source.name)
        self._probabilities.save(task, result)
        for name, before in self._accepted(task, earlier).items():
            if before["row"]["mask_digest"] != row["mask_digest"]:
                self.ledger.protect(name)
        with self.ledger.write(task.mask, notes) as path:
            write_mask(result.slices, result.geometry, path, self.format, labels)
        self._remove_others(task, earlier)
        return row

    def end(
        self, rows: Sequence[Row], notes: Sequence[str], warnings: Sequence[str], decisions: Sequence[Decision]
    ) -> None:
        """Write the tables and the report."""
        labels = self._labels
        with self.ledger.write(RESULTS) as path:
            write_table(path, [*COLUMNS, *size_columns(labels), *count_columns(labels), "decision", "note"], rows)
        self._objects.join(row["image"] for row in rows if row["status"] != "failed")
        write_segment_report(
            self.ledger,
            rows,
            labels,
            notes,
            warnings,
            self._support.examples,
            load_support=self._support.load,
            images=searched_folder(self.tasks[0].source) if self.tasks else None,
            review_below=REVIEW_BELOW,
            decisions=decisions,
        )

    def _is_current(self, task: Task, notes: Notes) -> bool:
        origin = self._origin(task)
        return all(notes.get(key) == origin[key] for key in ("image", "content", "settings"))

    def _accepted(self, task: Task, earlier: Mapping[str, Notes]) -> dict[str, Notes]:
        """Those of a task's earlier masks that are as a run made them, and that someone accepted."""
        return {
            name: notes
            for name, notes in earlier.items()
            if self.decisions.verdict(task.source.name, notes.get("row", {}).get("mask_digest")) == ACCEPTED
            and self.ledger.is_intact(name)
        }

    def _origin(self, task: Task) -> Notes:
        where = {"image": task.source.name, "path": str(task.path)}
        return where | {"content": task.content, "settings": self._settings(task)}

    def _settings(self, task: Task) -> str:
        """A row has columns for the labels of all the drawings."""
        settings = self._fingerprint, self._labels, task.drawn, task.source.channel_names
        return hashlib.sha256(repr(settings).encode()).hexdigest()

    def _rewrite(self, name: str, slices: np.ndarray, task: Task, item: Item, notes: Notes, by_hand: bool) -> None:
        """Give a corrected or accepted mask its image's mask name, and the format that goes with that."""
        if (self.ledger.output / task.mask).exists() and not self.ledger.notes(task.mask):
            self.ledger.clear(task.mask)  # an older correction, which has no record of its own
        with self.ledger.write(task.mask, notes, by_hand) as path:
            if _suffix(name) == _suffix(task.mask):
                shutil.copyfile(self.ledger.output / name, path)
            else:
                slices, labels = _with_labels(slices, notes["labels"])
                write_mask(slices, item["geometry"], path, self.format, labels)

    def _remove_others(self, task: Task, earlier: Mapping[str, Notes]) -> None:
        output = self.ledger.output
        self._probabilities.remove_outdated(task, earlier)
        for name in earlier.keys() - {task.mask}:
            path = output / name
            if path.exists() and path.samefile(output / task.mask):  # a link, or a disk that ignores letter case
                continue
            voxels = [file for file in data_files(path) if file.parent == path.parent] if path.exists() else []
            for file in (path, *voxels):
                self.ledger.remove(file.relative_to(output).as_posix())

    def _row(self, task: Task, item: Item, slices: np.ndarray, own: Mapping[int, str], **verdict: Any) -> Row:
        """`own` are the labels that the mask was made with, which may not be this run's."""
        name, geometry = task.source.name, item["geometry"]
        self._save_overlay(task, item, slices, verdict["status"])
        mask = {"mask": task.mask, "mask_digest": mask_digest(task.content, slices, own)}
        return {"image": name, **mask, **verdict, **self._objects.save(name, slices, geometry)}

    def _save_overlay(self, task: Task, item: Item, slices: np.ndarray, status: str) -> None:
        original, is_quick = original_of(item["image"]), self._support.with_built_in
        seen = Scan(to_pixels(item["image"]), item["geometry"], original.draft if original else None)
        backdrop = result_backdrop(task.source, seen, self._copy_side, is_quick=is_quick, is_ok=status == "ok")
        save_overlay(self.ledger.output, task.source.name, backdrop, [slices], self._labels, seen.geometry)


def _suffix(name: str) -> str:
    return name.removeprefix(stem(name))


def _pixel_digest(item: Item) -> str:
    """Stays the same when an image is saved again with only its header changed."""
    return hashlib.sha256(np.ascontiguousarray(item["image"]).data).hexdigest()


def _with_labels(slices: np.ndarray, labels: Mapping[int, str]) -> tuple[np.ndarray, Mapping[int, str]]:
    """A lone object gets the lone label's value, which a PNG shows as 255. Values that a person added get names."""
    values = [value for value in np.unique(slices).tolist() if value]
    if len(labels) == len(values) == 1:
        return np.where(slices, next(iter(labels)), 0), labels
    return slices, {**labels, **{value: f"label {value}" for value in values if value not in labels}}
