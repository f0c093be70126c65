"""Which files in an output folder are an image's masks from earlier runs, under whatever name.

A folder of images counts as moved, and not as another one, if at least half of its equally named images are unchanged.
"""

import filecmp
import os
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from pathlib import Path
from typing import Any

from monai_fss.errors import InputError
from monai_fss.inference.drawings import GivenDrawing
from monai_fss.io.folders.sources import Source
from monai_fss.io.formats import stem
from monai_fss.io.ledger import Ledger, all_notes

Notes = dict[str, Any]


@dataclass(frozen=True)
class Task:
    """One input, its mask's name in the output folder, and any drawing on it."""

    source: Source
    mask: str
    drawing: GivenDrawing | None = None
    prompts: str = ""  # any clicks and box, spelt out

    @cached_property
    def drawn(self) -> str:
        """A digest of the drawing, and the prompts; or ""."""
        return (self.drawing.digest() if self.drawing else "") + self.prompts

    @cached_property
    def content(self) -> str:
        """A digest of the input's bytes."""
        return self.source.digest()

    @cached_property
    def path(self) -> Path:
        """Where the input, or its first slice, lies."""
        return self.source.files[0].parent.resolve() / self.source.files[0].name

    def is_at(self, path: Path) -> bool:
        """Say whether a recorded `path` is one of the input's files."""
        return path.parent == self.path.parent and any(file.name == path.name for file in self.source.files)


class MaskIndex:
    """The names of the recorded masks, by their image's name, digest and path. Version 1 recorded no path."""

    def __init__(self, ledger: Ledger) -> None:
        self._names: dict[tuple[str, str], list[str]] = defaultdict(list)
        for name, notes in all_notes(ledger.output):
            for key in notes.keys() & {"image", "content", "path"}:
                self._names[key, notes[key]].append(name)

    def find(self, key: str, value: str) -> list[str]:
        """Return the masks whose notes held this value when the index was made."""
        return self._names.get((key, value), [])


class EarlierMasks:
    """What the output folder holds for each of one run's tasks."""

    def __init__(self, ledger: Ledger, index: MaskIndex, tasks: Sequence[Task]) -> None:
        self._ledger, self._index, self._tasks = ledger, index, tasks
        self._images = {task.source.name for task in tasks}
        self._listings: dict[str, list[str]] = {}

    def of(self, task: Task) -> dict[str, Notes]:
        """Return the files that stand for a task's image, and the notes of each; none for another program's file."""
        return self._by_name(task) or self._files(self._renamed(task))

    def check_same_folder(self) -> None:
        """Raise ``InputError`` if these tasks would take the place of masks of another folder's images."""
        same, changed = 0, []
        for task in self._tasks:
            for name, notes in self._by_name(task).items():
                with suppress(OSError, InputError):  # an image that cannot be read fails later, by itself
                    if not notes or ("path" in notes and task.is_at(Path(notes["path"]))):
                        continue
                    if notes["content"] == task.content:
                        same += 1
                    else:
                        changed.append((name, task, notes.get("path")))
        has_moved = same >= len(changed)
        if taken := [(name, task) for name, task, path in changed if _is_other_image(task, path, has_moved)]:
            name, task = taken[0]
            more = f", as were {len(taken) - 1} more masks" if len(taken) > 1 else ""
            raise InputError(
                f"{self._ledger.output / name} was made from another image than {task.source.files[0]}{more}: "
                "choose another output folder, or replace the masks with --overwrite"
            )

    def _by_name(self, task: Task) -> dict[str, Notes]:
        return self._files([task.mask, *self._index.find("image", task.source.name)])

    def _renamed(self, task: Task) -> Iterable[str]:
        """The masks of this very image under a name that has left, as a series' does when another joins its folder."""
        for name in self._index.find("content", task.content):
            notes = self._ledger.notes(name) or {}
            if "path" in notes and notes["image"] not in self._images:
                path = Path(notes["path"])
                if task.is_at(path) or not path.exists():
                    yield name

    def _files(self, names: Iterable[str]) -> dict[str, Notes]:
        """A file that was saved beside a mask, under another suffix, takes that mask's notes."""
        files: dict[str, Notes] = {}
        for name in dict.fromkeys(names):
            notes = {each: self._ledger.notes(each) for each in {name: None} | dict.fromkeys(self._same_stem(name))}
            shared = next(filter(None, notes.values()), {})
            files |= {each: own or shared for each, own in notes.items() if (self._ledger.output / each).exists()}
        return files

    def _same_stem(self, name: str) -> list[str]:
        folder, _, wanted = stem(name).rpartition("/")
        if folder not in self._listings:
            path = self._ledger.output / folder
            self._listings[folder] = sorted(os.listdir(path)) if path.is_dir() else []  # noqa: PTH208, for speed
        files = self._listings[folder]
        later = (files[place] for place in range(bisect_left(files, f"{wanted}."), len(files)))
        alike = takewhile(lambda file: file.startswith(f"{wanted}."), later)
        return [f"{folder}/{file}" for file in alike if stem(file) == wanted]


def _is_other_image(task: Task, recorded: str | None, has_moved: bool) -> bool:
    """Whether a mask of other bytes, from another path, is another image's, and not that of one saved again."""
    if recorded is None:
        return not has_moved
    if Path(recorded).is_file():
        return not filecmp.cmp(recorded, task.path, shallow=False)
    return not has_moved and Path(recorded).parent != task.path.parent
