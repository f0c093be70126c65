"""Which series an unreadable file belongs to. A volume without it would look whole, above all if it is an end slice."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Self

from pydicom import Dataset

from monai_fss.io.dicom.repeats import Slice, identity
from monai_fss.io.formats import format_by_content, natural_order


@dataclass(frozen=True)
class Suspect:
    """A file that may be a damaged slice, with as much as is left of its `Slice.series` and `Slice.kind`.

    One that is not `is_unreadable` has pixels, but no position or no series.
    """

    name: str
    series: str = ""
    kind: tuple[str, str] = ("", "")
    is_unreadable: bool = True

    @classmethod
    def of(cls, name: str, dataset: Dataset, is_unreadable: bool) -> Self:
        return cls(name, *identity(dataset), is_unreadable)

    def may_be_like(self, part: Slice) -> bool:
        if not self.is_unreadable:
            return self.kind == part.kind and part.series != "" and self.series in ("", part.series)
        # A UID may be cut off in its middle.
        return part.series.startswith(self.series) and part.kind[0].startswith(self.kind[0])


def lost_slices(volumes: list[list[Slice]], suspects: list[Suspect], listed: set[Path]) -> list[list[str]]:
    """For each volume, the names of the files that may be slices of it.

    Args:
        listed: all DICOM files. Others in a series' folder are suspects too, if they are named like its slices.
    """
    in_series: dict[str, list[int]] = defaultdict(list)
    in_folder: dict[PurePosixPath, dict[int, list[Slice]]] = defaultdict(lambda: defaultdict(list))
    for index, volume in enumerate(volumes):
        in_series[volume[0].series].append(index)
        for part in volume if len(volume) > 1 else ():
            in_folder[part.folder][index].append(part)

    lost: list[list[str]] = [[] for _ in volumes]
    for suspect in suspects:
        here = in_folder.get(PurePosixPath(suspect.name).parent, {})
        if suspect.series and suspect.series in in_series:
            same = in_series[suspect.series]
            stacked = [index for index in same if len(volumes[index]) > 1 or len(same) == 1]
            indices = [index for index in stacked if index in here] or stacked
        else:
            indices = _by_name(suspect.name, here) or (list(here) if len(here) == 1 else [])
        for index in indices:
            if suspect.may_be_like(volumes[index][0]):
                lost[index].append(suspect.name)
    for folder, here in in_folder.items():
        parts = [part for parts in here.values() for part in parts]
        for path in _unrecognised(parts[0].path.parent, listed, {_pattern(part.name)[1] for part in parts}):
            for index in _by_name(name := str(folder / path.name), here):
                lost[index].append(name)
    return lost


def _unrecognised(folder: Path, listed: set[Path], suffixes: set[str]) -> Iterator[Path]:
    """Files with one of `suffixes` that neither it nor their first bytes show to be images, as when they are empty."""
    for path in folder.iterdir():
        if path in listed or _pattern(path.name)[1] not in suffixes or (path.exists() and not path.is_file()):
            continue
        with suppress(OSError):
            if path.name.startswith(".") or format_by_content(path):
                continue
        yield path


def _by_name(name: str, volumes: dict[int, list[Slice]]) -> list[int]:
    """The volumes whose slices are named like `name`, less those that others' slices part from it in name order."""
    alike = {index for index, parts in volumes.items() if _is_named_like(name, [part.name for part in parts])}
    named = [(name, -1), *((part.name, index) for index in alike for part in volumes[index])]
    owners = [index for _, index in sorted(named, key=lambda pair: natural_order(pair[0]))]
    place = owners.index(-1)
    owners.pop(place)
    is_mingled = sum(one != other for one, other in pairwise(owners)) >= len(alike)
    return sorted(alike if is_mingled else set(owners[max(0, place - 1) : place + 1]))


def _is_named_like(name: str, others: list[str]) -> bool:
    patterns = set(map(_pattern, others))
    are_random = len(patterns) > max(2, len(others) / 2)
    if are_random:
        return (len(name), _pattern(name)[1]) in {(len(other), _pattern(other)[1]) for other in others}
    return _pattern(name) in patterns


def _pattern(name: str) -> tuple[str, str]:
    """A name with its numbers, UIDs and hexadecimal digits taken out, and its suffix."""
    stem, suffix = re.split(r"(\.[a-z]+$|$)", PurePosixPath(name).name.lower(), maxsplit=1)[:2]
    return re.sub(r"[-_.\da-f]+", "#", stem), suffix
