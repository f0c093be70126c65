"""Sorting DICOM files into series, single images, and files that are no image."""

import hashlib
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path, PurePosixPath

import numpy as np

from monai_fss.data import dicom_header as header
from monai_fss.data.dicom import SAME_POSITION_MM, frame_order, non_image_kind
from monai_fss.data.formats import natural_order
from monai_fss.data.guards import naming
from monai_fss.errors import InputError

_REPEAT_KEYWORDS = ["EchoNumbers", "TemporalPositionIdentifier", "AcquisitionNumber", "InstanceNumber"]
_KEYWORDS = [
    *("SOPClassUID", "SOPInstanceUID", "SeriesInstanceUID", "SeriesNumber", "NumberOfFrames", "Rows", "Columns"),
    *("ImagePositionPatient", "ImageOrientationPatient", *_REPEAT_KEYWORDS),
]


@dataclass(frozen=True, slots=True)
class _Slice:
    name: str
    instance: str
    series_number: int
    height: float
    path: Path
    position: tuple[float, ...]
    repeat: tuple[float, ...]


class DicomSorter:
    """Takes DICOM files one by one, and gives the images that they make.

    Args:
        passed_over: counts the files that are no image, by kind.
        keep_segmentations: whether DICOM SEG files are wanted.
    """

    def __init__(self, passed_over: Counter[str], keep_segmentations: bool) -> None:
        self._passed_over = passed_over
        self._keep_segmentations = keep_segmentations
        self._singles: list[tuple[str, bool, bool]] = []
        self._series: dict[tuple[str, int, int], list[tuple[np.ndarray, list[_Slice]]]] = defaultdict(list)

    def add(self, name: str, path: Path) -> None:
        try:
            with naming(path):
                self._add(name, path)
        except InputError:  # It stays an input, and reading it reports the cause.
            self._singles.append((name, False, True))

    def _add(self, name: str, path: Path) -> None:
        dataset = header.read_header(path, _KEYWORDS)
        kind = non_image_kind(dataset)
        if kind and not (self._keep_segmentations and header.sop_class(dataset) in header.SEGMENTATION_CLASSES):
            self._passed_over[kind] += 1
            return
        position, axes, frames = header.position(dataset), header.orientation(dataset), header.frame_count(dataset)
        if position is None or axes is None or frames > 1:
            self._singles.append((name, frames > 1, bool(kind) or frames == 1 or _frames_are_regular(path)))
            return
        series = header.text(dataset, "SeriesInstanceUID") or str(PurePosixPath(name).parent)
        stacks = self._series[series, dataset.Rows, dataset.Columns]
        stack = next((stack for stack in stacks if np.abs(stack[0] - axes).max() < 0.002), None)
        if stack is None:  # A localiser in the same series has another orientation.
            stacks.append(stack := (axes, []))
        stack[1].append(
            _Slice(
                name,
                header.text(dataset, "SOPInstanceUID"),
                int(header.number(dataset, "SeriesNumber", 0)),
                float(position @ stack[0][2]),
                path,
                tuple(position),
                tuple(header.number(dataset, keyword, 0) for keyword in _REPEAT_KEYWORDS),
            )
        )

    def images(self) -> Iterator[tuple[str, list[str], bool, bool]]:
        """Each image's name, its files' names in natural order, whether it is a volume, and whether it is regular."""
        yield from ((name, [name], *kind) for name, *kind in self._singles)
        by_folder: dict[str, list[tuple[str, list[_Slice]]]] = defaultdict(list)
        for (series, _, _), stacks in self._series.items():
            for volume in (volume for _, stack in stacks for volume in self._split_repeats(stack)):
                if len(volume) == 1:
                    yield volume[0].name, [volume[0].name], False, True
                else:
                    by_folder[Path(os.path.commonpath([part.name for part in volume])).as_posix()].append(
                        (series, volume)
                    )
        for folder, volumes in by_folder.items():
            for name, (_, volume) in zip(_series_names(folder, volumes), volumes, strict=True):
                parts = sorted(volume, key=lambda part: natural_order(part.name))
                with naming(parts[0].path):
                    first = header.read_header(parts[0].path)
                    is_regular = header.is_regular(first, np.array([part.position for part in volume]))
                yield name, [part.name for part in parts], True, is_regular

    def _split_repeats(self, stack: list[_Slice]) -> list[list[_Slice]]:
        """Make a volume of each copy, echo or time point, where a series has several slices at one position."""
        stack = sorted(stack, key=lambda part: part.height)
        places = [[stack[0]]]
        for below, part in pairwise(stack):
            if part.height - below.height >= SAME_POSITION_MM:
                places.append([])
            places[-1].append(part)
        by_folder = defaultdict(list)
        for part in stack:
            by_folder[PurePosixPath(part.name).parent].append(part)
        gaps = np.diff([part.height for part in stack])
        if 1 < len(by_folder) < len(stack) and gaps.max() > 1.2 * gaps.min():  # Not one scan spread over folders.
            return [volume for parts in by_folder.values() for volume in self._split_repeats(parts)]
        volumes = defaultdict(list)
        for place in places:
            place.sort(key=lambda part: (part.repeat, len(part.name), part.name))
            distinct = {(part.instance or part.name, part.repeat): part for part in reversed(place)}
            if len(places) > 1 and len(distinct) < len(place):
                self._passed_over["second copy of a DICOM slice"] += len(place) - len(distinct)
                place = [part for part in place if part in distinct.values()]
            for repeat, part in enumerate(place):
                volumes[repeat].append(part)
        return list(volumes.values())


def _frames_are_regular(path: Path) -> bool:
    dataset = header.read_header(path)
    positions = [header.position(dataset, frame) for frame in frame_order(dataset)]
    if header.orientation(dataset) is None or any(position is None for position in positions):
        return True
    return np.array_equal(positions[0], positions[-1]) or header.is_regular(dataset, np.array(positions))


def _series_names(folder: str, volumes: list[tuple[str, list[_Slice]]]) -> list[str]:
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
