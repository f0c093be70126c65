"""Sorting DICOM files into series, single images, and files that are no image."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import numpy as np
from pydicom import Dataset

from monai_fss.errors import InputError
from monai_fss.io.dicom import header
from monai_fss.io.dicom.damage import Suspect, lost_slices
from monai_fss.io.dicom.image import frame_stack, is_image_class, non_image_kind, read_dicom
from monai_fss.io.dicom.repeats import Slice, split_repeats
from monai_fss.io.formats import natural_order
from monai_fss.io.guards import naming


class DicomSorter:
    """Takes DICOM files one by one, and gives the images that they make.

    Args:
        passed_over: counts the files that are no image, by kind.
        keep_segmentations: whether DICOM SEG files are wanted.
    """

    def __init__(self, passed_over: Counter[str], keep_segmentations: bool) -> None:
        self._passed_over = passed_over
        self._keep_segmentations = keep_segmentations
        self._paths: set[Path] = set()
        self._singles: dict[str, tuple[bool, bool]] = {}
        self._suspects: list[Suspect] = []
        self._series: dict[tuple[str, int, int], list[tuple[np.ndarray, list[Slice]]]] = defaultdict(list)

    def add(self, name: str, path: Path) -> None:
        self._paths.add(path)
        try:
            with naming(path):
                self._add(name, path)
        except InputError:  # It stays an input, or part of one, and reading it reports the cause.
            if name not in self._singles:
                self._singles[name] = (False, True)
                self._suspects.append(Suspect(name))

    def _add(self, name: str, path: Path) -> None:
        dataset = header.read_header(path)
        is_segmentation = header.sop_class(dataset) in header.SEGMENTATION_CLASSES
        if "Rows" in dataset and not is_segmentation and not is_image_class(dataset):
            dataset = header.read_lazily(path)
        if (kind := non_image_kind(dataset)) and not (is_segmentation and self._keep_segmentations):
            self._passed_over[kind] += 1
            return
        has_size, frames = bool(dataset.get("Rows") and dataset.get("Columns")), header.frame_count(dataset)
        if is_segmentation or (has_size and frames > 1):
            self._singles[name] = (frames > 1, True)
            if not is_segmentation and (positions := frame_stack(dataset)[1]) is not None:
                self._singles[name] = (True, header.is_regular(dataset, positions))
            return
        position, axes = header.position(dataset), header.orientation(dataset)
        if position is None or axes is None or not has_size:
            self._suspects.append(Suspect.of(name, dataset, is_unreadable=not has_size))
            self._singles[name] = (False, True)
        else:
            self._add_slice(name, path, dataset, position, axes)

    def _add_slice(self, name: str, path: Path, dataset: Dataset, position: np.ndarray, axes: np.ndarray) -> None:
        series = header.text(dataset, "SeriesInstanceUID") or str(PurePosixPath(name).parent)
        stacks = self._series[series, dataset.Rows, dataset.Columns]
        stack = next((stack for stack in stacks if np.abs(stack[0] - axes).max() < 0.002), None)
        part = Slice.of(name, path, dataset, position, axes if stack is None else stack[0])
        if stack is None:  # A localiser in the same series has another orientation.
            stacks.append(stack := (axes, []))
        stack[1].append(part)

    def images(self) -> Iterator[tuple[str, list[str], bool, bool]]:
        """Each image's name, its files' names in natural order, whether it is a volume, and whether it is regular.

        A file that cannot be read stays with the series that it may belong to, so that reading the series fails.
        """
        stacks = [(series, stack) for (series, _, _), stacks in self._series.items() for _, stack in stacks]
        found = [(series, volume) for series, stack in stacks for volume in split_repeats(stack)]
        if copies := sum(len(stack) for _, stack in stacks) - sum(len(volume) for _, volume in found):
            self._passed_over["second copy of a DICOM slice"] += copies
        volumes = [volume for _, volume in found]
        suspects = [*self._suspects, *_lone_suspects(stacks)]
        lost = lost_slices(volumes, suspects, self._paths)
        taken = {name for names in lost for name in names}
        yield from ((name, [name], *kind) for name, kind in self._singles.items() if name not in taken)

        by_folder: dict[str, list[tuple[str, list[Slice]]]] = defaultdict(list)
        files = {}
        for (series, volume), names in zip(found, lost, strict=True):
            files[volume[0].name] = sorted([*(part.name for part in volume), *names], key=natural_order)
            if len(volume) + len(names) > 1:
                by_folder[Path(os.path.commonpath(files[volume[0].name])).as_posix()].append((series, volume))
            elif volume[0].name not in taken:
                yield volume[0].name, [volume[0].name], False, True
        for folder, in_folder in by_folder.items():
            for name, (_, volume) in zip(_series_names(folder, in_folder), in_folder, strict=True):
                yield name, files[volume[0].name], True, _is_regular(volume)


def _lone_suspects(stacks: list[tuple[str, list[Slice]]]) -> Iterator[Suspect]:
    """Slices that may have been parted from their series by damage to their size or to its UID."""
    with_volume = {series for series, stack in stacks if len(stack) > 1}
    for series, (part, *others) in stacks:
        if not others and not part.series:
            yield Suspect(part.name, "", part.kind, is_unreadable=False)
        elif not others and series in with_volume:
            try:
                with naming(part.path):
                    read_dicom([part.path])
            except InputError:
                yield Suspect(part.name, part.series, part.kind)


def _is_regular(volume: list[Slice]) -> bool:
    first = min(volume, key=lambda part: natural_order(part.name))  # The one whose header places the volume.
    try:
        with naming(first.path):
            return header.is_regular(header.read_header(first.path), np.array([part.position for part in volume]))
    except InputError:  # Reading it reports the cause.
        return True


def _series_names(folder: str, volumes: list[tuple[str, list[Slice]]]) -> list[str]:
    """A series is named after a folder that it has to itself, or else by its number. Descriptions can name people."""
    if len(volumes) == 1 and folder != ".":
        return [folder]
    names = [f"series_{volume[0].series_number}" for _, volume in volumes]
    if len(set(names)) < len(names):
        shared = Counter(names)
        names = [
            f"{name}_{hashlib.sha256(series.encode()).hexdigest()[:6]}" if shared[name] > 1 else name
            for name, (series, _) in zip(names, volumes, strict=True)
        ]
    shared, seen = Counter(names), Counter[str]()
    for place, name in enumerate(names):
        seen[name] += 1
        names[place] = str(PurePosixPath(folder, f"{name}_{seen[name]}" if shared[name] > 1 else name))
    return names
