"""Telling apart the volumes of a series that has several slices at one position."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self

import numpy as np
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from monai_fss.errors import InputError
from monai_fss.io.dicom import header
from monai_fss.io.dicom.pixels import decode_frames
from monai_fss.io.guards import naming

SAME_POSITION_MM = 0.005


class _Attribute(NamedTuple):
    """One that can differ between volumes. `group` is where an enhanced file keeps it.

    Where `plural` names its values, slices that differ in it never make one volume, even at distinct positions.
    """

    key: str | int
    group: str = ""
    plural: str = ""


def _plain(*keys: str | int) -> Iterator[_Attribute]:
    return map(_Attribute, keys)


_GE_B_VALUE = 0x00431039
# In the order in which they are trusted: first what a volume shows, then when it was taken.
_ATTRIBUTES = (
    _Attribute("StackID", "FrameContentSequence", "stacks"),
    _Attribute("ComplexImageComponent", "MRImageFrameTypeSequence", "magnitude and phase images"),
    _Attribute("EchoNumbers", plural="echoes"),
    _Attribute("EffectiveEchoTime", "MREchoSequence", "echoes"),
    _Attribute("DiffusionBValue", "MRDiffusionSequence", "b-values"),
    *_plain(0x0019100C, 0x20011003, _GE_B_VALUE, 0x00651009),  # b-values: Siemens, Philips, GE, UIH
    *_plain("DiffusionGradientOrientation", 0x0019100E, 0x00651037),  # directions: Siemens, UIH
    *_plain(0x200510B0, 0x200510B1, 0x200510B2, 0x001910BB, 0x001910BC, 0x001910BD),  # Philips, GE
    *_plain("ImageType", 0x0043102F, 0x20051429),  # GE's magnitude or phase, Philips' label or control
    *_plain("EchoTime", "InversionTime", "RepetitionTime", "FlipAngle", "SequenceName"),
    *_plain("ConvolutionKernel", "KVP", "SliceThickness", "PixelSpacing"),
    _Attribute("TemporalPositionIndex", "FrameContentSequence", "time points"),
    *_plain("TemporalPositionIdentifier", "NominalPercentageOfCardiacPhase", 0x20011008, "TriggerTime"),
    *_plain("AcquisitionNumber", "FrameReferenceTime", "AcquisitionDateTime", "AcquisitionTime"),
)
_TAGS = {attribute.key: Tag(attribute.key) for attribute in _ATTRIBUTES}


def _value(dataset: Dataset, frame: int, attribute: _Attribute) -> tuple[Any, ...]:
    """An attribute's values in a form that can be sorted. Private ones may be no more than bytes."""
    group = header.frame_group(dataset, frame, attribute.group) if attribute.group else dataset
    if attribute.group and group is dataset and dataset.get(attribute.group):  # Siemens' classic files have it too.
        group = dataset.get(attribute.group)[0]
    value = header.converted(group, tag) if (tag := _TAGS[attribute.key]) in group else None
    values = list(value) if isinstance(value, MultiValue | list) else [] if value in (None, "") else [value]
    values = values[:1] if attribute.key == _GE_B_VALUE else values
    return tuple((0, float(one)) if isinstance(one, int | float) else (1, str(one)) for one in values)


@dataclass(frozen=True, eq=False)
class Slice:
    """What it takes to sort one file of a series.

    Attributes:
        series: its Series Instance UID, or "" if that is missing or damaged.
        kind: its SOP class and image type.
        height: its position along its normal.
        attributes: those that it has of the ones that tell volumes apart.
    """

    name: str
    path: Path
    series: str
    kind: tuple[str, str]
    series_number: int
    instance_number: float
    position: np.ndarray
    height: float
    attributes: dict[str | int, tuple[Any, ...]]

    @classmethod
    def of(cls, name: str, path: Path, dataset: Dataset, position: np.ndarray, axes: np.ndarray) -> Self:
        return cls(
            name,
            path,
            *identity(dataset),
            int(header.number(dataset, "SeriesNumber", 0)),
            header.number(dataset, "InstanceNumber", 0),
            position,
            float(position @ axes[2]),
            {attribute.key: value for attribute in _ATTRIBUTES if (value := _value(dataset, 0, attribute))},
        )

    @property
    def folder(self) -> PurePosixPath:
        return PurePosixPath(self.name).parent

    def value(self, key: str | int) -> tuple[Any, ...]:
        return self.attributes.get(key, ())

    @cached_property
    def pixel_digest(self) -> str:
        """Equal for equal pixels, however they are compressed. A file that cannot be read equals no other."""
        try:
            with naming(self.path):
                return hashlib.sha256(next(decode_frames(header.read_lazily(self.path)))[0].tobytes()).hexdigest()
        except InputError:
            return self.name


def identity(dataset: Dataset) -> tuple[str, tuple[str, str]]:
    """A file's series, and its SOP class and image type. A UID that is missing or damaged is ""."""
    uids = (header.text(dataset, "SeriesInstanceUID"), header.sop_class(dataset))
    series, sop_class = (uid if re.fullmatch(r"[-.\w]+", uid, re.ASCII) else "" for uid in uids)
    return series, (sop_class, header.text(dataset, "ImageType"))


def volumes_in_file(dataset: Dataset) -> str | None:
    """What a multi-frame file holds several of, if its frames say so."""
    if "PerFrameFunctionalGroupsSequence" not in dataset:
        return None
    frames = range(header.frame_count(dataset))
    for attribute in (attribute for attribute in _ATTRIBUTES if attribute.plural and attribute.group):
        sizes = Counter(_value(dataset, frame, attribute) for frame in frames).values()
        # A cine has a time point for each frame, and some writers number the stack anew for each.
        if len(sizes) > 1 and (min(sizes) > 1 or attribute.group != "FrameContentSequence"):
            return attribute.plural
    return None


def split_repeats(stack: list[Slice]) -> list[list[Slice]]:
    """A volume, in rising order, for each echo, b-value or time point among parallel slices. Copies are left out.

    Slices that cannot be told apart stay together, and reading them is refused.
    """
    stack = sorted(stack, key=lambda part: part.height)
    folders = _grouped(stack, lambda part: part.folder)
    gaps = np.diff([part.height for part in stack])
    if 1 < len(folders) < len(stack) and gaps.max() > 1.2 * gaps.min():  # Not one scan spread over folders.
        return [volume for parts in folders for volume in split_repeats(parts)]
    is_one_plane = len(_places(stack)) == 1
    volumes = [[part] for part in stack] if is_one_plane else _split(_without_copies(stack, by_number=True))
    keys = ("EchoNumbers", "TemporalPositionIdentifier", "AcquisitionNumber")
    return sorted(volumes, key=lambda parts: (*map(parts[0].value, keys), parts[0].instance_number))


def _split(stack: list[Slice]) -> list[list[Slice]]:
    places = _places(stack)
    most = max(map(len, places))
    fragments = None
    for attribute in _ATTRIBUTES:
        groups = _grouped(stack, lambda part: part.value(attribute.key))  # noqa: B023
        if len(groups) == 1:
            continue
        parts_repeats = any(
            part.value(attribute.key) != place[0].value(attribute.key) for place in places for part in place
        )
        are_volumes = min(map(len, groups)) > 1
        # With more values than there are volumes, it also changes from slice to slice.
        if (parts_repeats and len(groups) <= most) or (attribute.plural and are_volumes):
            return [volume for group in groups for volume in _split(group)]
        if attribute.key == "AcquisitionNumber" and parts_repeats and are_volumes:  # CT slabs that overlap
            fragments = groups
    if most == 1:
        return [stack]
    if len(distinct := _without_copies(stack, by_number=False)) == len(places):
        return [distinct]
    return _by_rank(places) or [volume for group in fragments or () for volume in _split(group)] or [stack]


def _by_rank(places: list[list[Slice]]) -> list[list[Slice]] | None:
    """The first slice at each place, the second, and so on, where something puts them in order."""
    if len(set(map(len, places))) > 1:
        return None

    def ranked(key: Callable[[Slice], Any]) -> list[list[Slice]]:
        return [list(volume) for volume in zip(*(sorted(place, key=key) for place in places), strict=True)]

    for attribute in _ATTRIBUTES:
        if all(len({part.value(attribute.key) for part in place}) == len(place) for place in places):
            return ranked(lambda part: part.value(attribute.key))  # noqa: B023
    # Some scanners number a place's slices in no order, so numbers count only if they run through each volume in turn.
    volumes = ranked(lambda part: part.instance_number)
    numbers = [[part.instance_number for part in volume] for volume in volumes]
    return volumes if all(max(one) < min(other) for one, other in pairwise(numbers)) else None


def _without_copies(stack: list[Slice], by_number: bool) -> list[Slice]:
    """One of each set of slices with equal positions, attributes and pixels, and `by_number` equal instance numbers."""
    kept = []
    for place in _places(stack):
        place.sort(key=lambda part: (part.instance_number, len(part.name), part.name))
        for alike in _grouped(place, lambda part: (by_number and part.instance_number, *part.attributes.items())):
            kept += alike if len(alike) == 1 else [same[0] for same in _grouped(alike, lambda part: part.pixel_digest)]
    return sorted(kept, key=lambda part: part.height)


def _places(stack: list[Slice]) -> list[list[Slice]]:
    places = [[stack[0]]]
    for below, part in pairwise(stack):
        if part.height - below.height >= SAME_POSITION_MM:
            places.append([])
        places[-1].append(part)
    return places


def _grouped(parts: Iterable[Slice], key: Callable[[Slice], Hashable]) -> list[list[Slice]]:
    groups = defaultdict(list)
    for part in parts:
        groups[key(part)].append(part)
    return list(groups.values())
