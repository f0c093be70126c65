"""What people decided about an output folder's masks: the files that its report saves, and a run's copy of them.

Each is JSON with ``format``, ``version`` and a list of ``decisions``, whose keys are the fields of `Decision`. To start
afresh, delete both the saved files and the copy in ``.monai-fss``.
"""

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, dataclass, fields
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from monai_fss.errors import InputError
from monai_fss.io.atomic import atomic_write
from monai_fss.io.own_folders import DECISIONS, LEDGER_FOLDER
from monai_fss.io.sampling import bands

FORMAT, VERSION = "monai-fss decisions", 1
ACCEPTED, REJECTED = "accepted", "rejected"
_SAVED = DECISIONS.replace(".", "*.")  # a browser calls its second download "decisions (1).json"
_COPY = Path(LEDGER_FOLDER, DECISIONS)


@dataclass(frozen=True, slots=True)
class Decision:
    """What a person said of one mask.

    Attributes:
        image: its name in ``results.csv``.
        mask_digest: the `mask_digest` of what they saw.
        decision: `ACCEPTED`, `REJECTED`, or "" for a note alone or a decision that was withdrawn.
        note: any text.
        time: ISO 8601, with its zone. Of two decisions on one mask, the later counts.
    """

    image: str
    mask_digest: str
    decision: str
    note: str
    time: str

    @property
    def moment(self) -> datetime:
        """`time`, to compare."""
        return datetime.fromisoformat(self.time)


def mask_digest(image_digest: str, slices: np.ndarray, labels: Mapping[int, str]) -> str:
    """Tell a (D, H, W) mask on one image by its pixels, whatever its file's format, or the value of a lone label."""
    digest = hashlib.sha256(f"{image_digest} {slices.shape}".encode())
    for plane in slices:
        for rows in bands(*plane.shape):
            is_object = plane[rows] != 0
            digest.update(np.packbits(is_object).data)
            if len(labels) > 1:
                digest.update(plane[rows][is_object].astype("<u2").data)
    return digest.hexdigest()[:32]


def decision_files(output: Path) -> list[Path]:
    """The files of decisions in an output folder, starting with the run's own copy."""
    return [*output.glob(_COPY.as_posix()), *sorted(output.glob(_SAVED))]


class Decisions:
    """The latest decision on each mask, from all of `decision_files`. Those that a person saved are only ever read.

    Args:
        output: the folder.
        images: the names in use. A decision under any other name follows its mask, as when an image is renamed.

    Raises:
        InputError: a file cannot be read. To go on without it could replace masks that it accepts.
    """

    def __init__(self, output: Path, images: Collection[str]) -> None:
        self._output, self._images = output, images
        self._by_mask = _latest(tuple((path, path.read_bytes()) for path in decision_files(output)))

    def all(self) -> list[Decision]:
        """Those on masks that have changed or gone are included."""
        return [decision for by_image in self._by_mask.values() for decision in by_image.values()]

    def on(self, image: str, digest: str | None) -> Decision | None:
        """Return the decision on the mask of an image that has this `mask_digest`."""
        by_image = self._by_mask.get(digest or "", {})
        renamed = (decision for name, decision in by_image.items() if name not in self._images)
        return by_image.get(image) or max(renamed, key=lambda decision: decision.moment, default=None)

    def verdict(self, image: str, digest: str | None) -> str:
        """Return `ACCEPTED`, `REJECTED` or ""."""
        return found.decision if (found := self.on(image, digest)) else ""

    def keep(self, images: Collection[str]) -> None:
        """Copy the decisions on these images, so that a file which is saved over another takes none away."""
        copy = self._output / _COPY
        earlier = {decision.image for decision in _parse(copy, copy.read_bytes())} if copy.exists() else set()
        if kept := [asdict(each) for each in self.all() if each.image in images or each.image in earlier]:
            with atomic_write(copy) as temporary:
                temporary.write_text(json.dumps({"format": FORMAT, "version": VERSION, "decisions": kept}, indent=1))


@lru_cache(maxsize=1)  # `Segmenter` asks again for each file that it is called on
def _latest(files: Iterable[tuple[Path, bytes]]) -> dict[str, dict[str, Decision]]:
    """By mask digest, then by image. At equal times the later file counts, so an edit by hand beats the copy."""
    latest: dict[str, dict[str, Decision]] = defaultdict(dict)
    for decision in sorted((each for file in files for each in _parse(*file)), key=lambda each: each.moment):
        latest[decision.mask_digest][decision.image] = decision
    return latest


def _parse(path: Path, content: bytes) -> list[Decision]:
    try:
        document = json.loads(content)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError("no report of monai-fss saved it")
        if document.get("version") != VERSION:
            raise ValueError(f"its version is {document.get('version')!r}, and this release reads {VERSION}")
        if not isinstance(entries := document.get("decisions"), list):
            raise ValueError("it has no list of decisions")
        return [_decision(number, entry) for number, entry in enumerate(entries, 1)]
    except ValueError as error:
        raise InputError(f"{path}: cannot be read as decisions ({error}): mend it, or move it away") from error


def _decision(number: int, entry: Any) -> Decision:
    keys = [field.name for field in fields(Decision)]
    if absent := [key for key in keys if not (isinstance(entry, dict) and isinstance(entry.get(key), str))]:
        raise ValueError(f"entry {number} has no {absent[0]}")
    decision = Decision(*(entry[key] for key in keys))
    if decision.decision not in (ACCEPTED, REJECTED, ""):
        raise ValueError(f"entry {number} says {decision.decision!r}, not {ACCEPTED!r} or {REJECTED!r}")
    if decision.moment.tzinfo is None:
        raise ValueError(f"the time of entry {number} has no zone")
    return decision
