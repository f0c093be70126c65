"""Work that has not been submitted. It is kept beside the labels, so that no browser holds a patient's mask."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from monai_fss.errors import InputError
from monai_fss.io.atomic import atomic_write
from monai_fss.label.store import LabelStore, NotFoundError

VERSION = 1


@dataclass(frozen=True)
class Draft:
    """Who left some work, on which image, and when, in seconds since 1970."""

    id: str
    image: str
    author: str
    time: float


class Drafts:
    """Keeps each draft as ``.drafts/<digest of the image>/<id>.json``.

    A draft is never changed. A page saves a new one in place of those that it saved or opened, so two pages that start
    from one draft leave two.
    """

    def __init__(self, store: LabelStore) -> None:
        self._store, self._folder = store, store.folder / ".drafts"

    def of(self, name: str) -> list[Draft]:
        """An image's drafts, newest first."""
        return _newest_first(self._folder_of(name).glob("*.json"))

    def all(self) -> list[Draft]:
        """The drafts whose images are still there under the same name, newest first."""
        drafts = _newest_first(self._folder.glob("*/*.json"))
        return [one for one in drafts if one.image in self._store.sources and self._path(one.image, one.id).exists()]

    def read(self, name: str, id: str) -> dict[str, Any]:
        """What the page saved."""
        if id not in (draft.id for draft in self.of(name)):
            raise NotFoundError("That unsaved work has been submitted, changed or discarded since")
        return json.loads(self._path(name, id).read_bytes())["work"]

    def save(self, name: str, id: str, author: str, work: Mapping[str, Any]) -> None:
        if (path := self._path(name, id)).exists():
            raise InputError(f"There is already a draft {id}")
        with atomic_write(path) as temporary:
            temporary.write_text(json.dumps({"version": VERSION, "image": name, "author": author, "work": work}))

    def remove(self, name: str, ids: Iterable[str], author: str | None) -> None:
        """Delete those of these drafts that are the author's, or with None anyone's."""
        for draft in self.of(name):
            if draft.id in ids and author in (None, draft.author):
                self._path(name, draft.id).unlink()
        with suppress(OSError):
            self._folder_of(name).rmdir()

    def _folder_of(self, name: str) -> Path:
        return self._folder / self._store.fingerprint(name).digest[:32]

    def _path(self, name: str, id: str) -> Path:
        if not re.fullmatch(r"[0-9a-f]{8,64}", id):
            raise InputError("A draft's id must be 8 to 64 hexadecimal digits")
        return self._folder_of(name) / f"{id}.json"


def _newest_first(paths: Iterable[Path]) -> list[Draft]:
    return sorted(filter(None, map(_read, paths)), key=lambda draft: -draft.time)


@lru_cache(maxsize=2**12)
def _read(path: Path) -> Draft | None:
    """None for a file that is damaged or of a later release, which is left as it is."""
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads(path.read_bytes())
        if stored["version"] == VERSION and stored["work"]:
            return Draft(path.stem, str(stored["image"]), str(stored["author"]), path.stat().st_mtime)
    return None
