"""A run's output folder as a support: the masks in it that a person accepted or corrected, with their images.

A corrected mask that was then rejected does not serve. Images are read from where the last run found them, and one that
has moved or changed is passed over.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from monai_fss.errors import InputError, some_of
from monai_fss.io.decisions import ACCEPTED, REJECTED, Decisions, decision_files, mask_digest
from monai_fss.io.folders.sources import Source, as_source, find_images, find_masks
from monai_fss.io.formats import stem
from monai_fss.io.images.reading import read_geometry
from monai_fss.io.ledger import all_notes, is_intact
from monai_fss.io.masks.reading import read_mask
from monai_fss.io.own_folders import DECISIONS, MASKS

Notes = Mapping[str, Any]


@dataclass(frozen=True)
class Reviewed:
    """The image and the mask for each name in ``results.csv`` that serves, and lines for the user."""

    pairs: dict[str, tuple[Source, Source]]
    notes: list[str]


def reviewed_masks(folder: Path) -> Reviewed | None:
    """Return None unless this is a run's output. One that holds its own images and no decisions is a plain support.

    Raises:
        InputError: no mask in it is accepted or corrected, or none of their images can be found.
    """
    recorded = {name: notes for name, notes in all_notes(folder) if "image" in notes}
    holds_images = any(path.name.lower() == "images" for path in folder.iterdir())
    holds_images |= any((folder / notes["image"]).exists() for notes in recorded.values())
    if not recorded or (holds_images and not decision_files(folder)):
        return None
    decisions = Decisions(folder, {notes["image"] for notes in recorded.values()})
    files = defaultdict(list)
    for mask in find_masks(folder).sources:
        files[f"{MASKS}/{stem(mask.name)}"].append(mask)

    pairs, lost, corrected = {}, [], set()
    for name, notes in sorted(recorded.items()):
        image_name, candidates = notes["image"], files[stem(name)]
        correction = _newest_correction(folder, candidates)
        is_accepted = decisions.verdict(image_name, notes.get("row", {}).get("mask_digest")) == ACCEPTED
        if not (correction or (candidates and is_accepted)):
            continue
        if not (image := _image(notes)):
            lost.append(image_name)
        elif not correction:
            pairs[image_name] = image, candidates[0]
        elif not _is_rejected(correction, image, notes, decisions):
            pairs[image_name] = image, correction
            corrected.add(image_name)

    moved = f"the images have moved or changed since the run: {some_of(lost)}"
    if not pairs and lost:
        raise InputError(f"{folder}: {moved}; segment them into this folder again, which notes where they are")
    if not pairs:
        raise InputError(
            f"{folder}: no mask of this run is accepted or corrected; "
            f"accept some in its report, and save {DECISIONS} into this folder"
        )
    counts = f"{len(pairs) - len(corrected)} accepted and {len(corrected)} corrected"
    lines = [f"Of the {len(recorded)} masks in {folder}, {counts} serve as the support."]
    return Reviewed(pairs, lines + [f"Passed over, because {moved}."] * bool(lost))


def _newest_correction(folder: Path, masks: Sequence[Source]) -> Source | None:
    """A correction may lie beside the mask, under another suffix."""
    edited = [mask for mask in masks if not is_intact(folder, f"{MASKS}/{mask.name}")]
    return max(edited, key=lambda mask: mask.files[0].stat().st_mtime_ns, default=None)


def _is_rejected(mask: Source, image: Source, notes: Notes, decisions: Decisions) -> bool:
    labels = {int(value): name for value, name in notes.get("labels", {}).items()}
    digest = mask_digest(notes["content"], read_mask(mask, read_geometry(image), labels), labels)
    return decisions.verdict(notes["image"], digest) == REJECTED


def _image(notes: Notes) -> Source | None:
    """The very image that a mask was made from. Records of version 1 do not say where that lies."""
    with suppress(InputError, OSError):
        sources = _sources_at(Path(notes["path"]), notes["image"]) if "path" in notes else ()
        return next((source for source in sources if source.digest() == notes["content"]), None)
    return None


def _sources_at(path: Path, name: str) -> Iterator[Source]:
    """The file, and then the series that it is a slice of."""
    yield as_source(path)
    folder = next((each for each in path.parents if each.as_posix().endswith(f"/{name}")), path.parent)
    yield from (source for source in find_images(folder).sources if path in source.files)
