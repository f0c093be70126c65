"""Which mask belongs to which image.

A series' pictures may cover only some slices if they are named after them. Otherwise they go by name order, which needs
one for each slice, and both sets of names numbered in equal steps.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from monai_fss.errors import InputError
from monai_fss.io.annotations.decathlon import FIRST_CHANNEL
from monai_fss.io.folders import ph2_layout
from monai_fss.io.folders.case_folders import FolderIndex, fold_name, owner_of
from monai_fss.io.folders.sources import PathLike, Source, find_masks
from monai_fss.io.formats import Format, format_by_name, natural_order, stem
from monai_fss.io.images.reading import read_image

_MASK_SUFFIX = re.compile(r"[ _.-](?:masks?|segmentation|seg|lesion|labels?|gt|truth|pred|prediction)$")


@dataclass(frozen=True)
class Pairing:
    """Each image's mask, in the images' order, and what is left over on either side."""

    pairs: dict[Source, Source]
    without_mask: list[Source]
    without_image: list[Source]


def pair_masks(images: Sequence[Source], masks_root: PathLike) -> Pairing:
    """Find each image's mask under `masks_root`. The images may be masks too, such as predictions.

    A DICOM SEG belongs to the image that it references. Other masks go by name: ``x.png``, ``x.jpg.png``,
    ``x_mask.png`` and so on for ``x.jpg`` or ``x_0000.jpg``, whatever the case, in the same subfolder or in one that
    does not contradict it. A DICOM series may have a folder with one picture for each slice.

    Raises:
        InputError: there are no masks, or a pairing is ambiguous. The message names the files.
    """
    masks = find_masks(masks_root).sources
    if Path(masks_root).is_file() and len(images) == len(masks) == 1:
        return Pairing({images[0]: masks[0]}, [], [])
    image_files = {file.absolute() for image in images for file in image.channel_files or image.files[:1]}
    masks = [
        mask for mask in masks if mask.files[0].absolute() not in image_files
    ] or masks  # The folder may hold both.

    pairs: dict[Source, Source] = {}
    spare = masks
    for match in (_by_reference, _by_name, _by_slices, _lone_series):
        claims = defaultdict(list)
        for image, mask in match(images, spare, pairs):
            claims[image].append(mask)
        for image, rivals in claims.items():
            pairs[image] = _only_mask(image, [pairs[image], *rivals] if image in pairs else rivals)
        taken = {mask for rivals in claims.values() for mask in rivals}
        stacked = {(file,) for mask in taken if match is _by_slices for file in mask.files}
        spare = [mask for mask in spare if mask not in taken and mask.files not in stacked]
    paired = {image: pairs[image] for image in images if image in pairs}
    return Pairing(paired, [image for image in images if image not in pairs], spare)


Matches = Iterable[tuple[Source, Source]]


def _only_mask(image: Source, rivals: list[Source]) -> Source:
    if len(rivals) > 1:  # Data sets keep photographs beside their masks, under the same stem.
        rivals = [mask for mask in rivals if not _is_photograph(mask)] or rivals
    if len(rivals) > 1:
        raise InputError(f"{image}: has more than one mask ({rivals[0]} and {rivals[1]}); keep one")
    return rivals[0]


def _is_photograph(source: Source) -> bool:
    format = format_by_name(source.files[0].name)
    if format is None or (len(source.files) > 1 and format is not Format.DICOM):  # outlines, or a file for each class
        return False
    try:
        pixels = read_image(source, 64).pixels.max(axis=-1)
    except InputError:  # DICOM SEG and RTSTRUCT are no images.
        return False
    return bool(((pixels > 8) & (pixels < 247)).mean() > 0.5 and len(set(pixels.flat)) > 32)


def _may_be_dicom(file: Path) -> bool:
    return format_by_name(file.name) in (Format.DICOM, None) and file.suffix.lower() not in (".json", ".xml")


def _by_reference(images: Sequence[Source], masks: list[Source], pairs: dict[Source, Source]) -> Matches:
    candidates = [mask for mask in masks if _may_be_dicom(mask.files[0])]
    if not candidates:
        return
    from monai_fss.io.dicom.seg.reading import instance_uid, referenced_instances

    references = {mask: instances for mask in candidates if (instances := referenced_instances(mask.files[0]))}
    owners = defaultdict(set)
    for image in images if references else ():
        for file in filter(_may_be_dicom, image.files):
            owners[instance_uid(file)].add(image)
    for mask, instances in references.items():
        referenced = {image for instance in instances for image in owners.get(instance, ())}
        if len(referenced) == 1:  # Copies of one image are told apart by name.
            yield referenced.pop(), mask


def bare_name(name: str) -> str:
    """A file's name as it is shared by an image and its masks."""
    return fold_name(case) if (case := ph2_layout.lesion_case(name)) else _MASK_SUFFIX.sub("", fold_name(stem(name)))


def _without_channel(name: str) -> str:
    return bare_name(name).removesuffix(FIRST_CHANNEL)


def _folder(source: Source) -> str:
    return source.name.rpartition("/")[0]


def _file(source: Source) -> str:
    return source.name.rpartition("/")[2]


# What an image's and a mask's file names are reduced to before they are compared, from strict to lenient.
_SPELLINGS = (
    (str, stem),
    (stem, stem),
    (fold_name, lambda name: fold_name(stem(name))),
    (lambda name: fold_name(stem(name)), lambda name: fold_name(stem(name))),
    (lambda name: fold_name(stem(name)), bare_name),
    (fold_name, bare_name),
    (bare_name, bare_name),
    (_without_channel, bare_name),
    (bare_name, _without_channel),
)


def _by_name(images: Sequence[Source], masks: list[Source], pairs: dict[Source, Source]) -> Matches:
    claimed = set(pairs)
    # A picture x_0000 beside x_0001 is one of several frames, slices or objects, and not the mask of x.
    seconds = {stem(mask.name) for mask in masks if not mask.is_volume and stem(mask.name).endswith("_0001")}
    firsts = {name.removesuffix("_0001") + FIRST_CHANNEL for name in seconds}
    places: tuple[Callable[[str], object], ...] = (str, owner_of, lambda folder: None)
    for place in places:  # the same folder, a folder of the same owner, any that does not contradict
        placed = {source: place(_folder(source)) for source in (*images, *masks)}
        for spell_image, spell_mask in _SPELLINGS:
            if not masks:
                return
            by_channel = _without_channel in (spell_image, spell_mask)
            namesakes = defaultdict(list)
            for image in images:
                if not (by_channel and image in claimed):
                    namesakes[placed[image], spell_image(_file(image))].append((_folder(image), image))
            indexes: dict[object, FolderIndex[Source]] = {}
            found = {}
            for mask in masks:
                key = placed[mask], spell_mask(_file(mask))
                if key not in namesakes or (spell_mask is _without_channel and stem(mask.name) in firsts):
                    continue
                if placed[mask] is not None:
                    owners = [image for _, image in namesakes[key]]
                else:
                    indexes[key] = indexes.get(key) or FolderIndex(namesakes[key])
                    owners = indexes[key].agreeing(_folder(mask))
                owners = [image for image in owners if image not in claimed] or owners
                if len(owners) > 1:
                    raise InputError(
                        f"{mask}: could be the mask of {owners[0]} or of {owners[1]}; "
                        f"give it its image's folder and whole name, as in {owners[0].name}.png"
                    )
                if owners:
                    found[mask] = owners[0]
            claimed.update(found.values())
            masks = [mask for mask in masks if mask not in found]
            yield from ((image, mask) for mask, image in found.items())


def _by_slices(images: Sequence[Source], masks: list[Source], pairs: dict[Source, Source]) -> Matches:
    """Give a series a folder of pictures, one for each slice."""
    volumes = FolderIndex((stem(image.name), image) for image in images if image.is_volume and image not in pairs)
    folders = defaultdict(list)
    for mask in masks:
        if not mask.is_volume and len(mask.files) == 1 and format_by_name(mask.files[0].name) is Format.PICTURE:
            folders[_folder(mask)].append(mask.files[0])
    for folder, files in folders.items():
        files.sort(key=lambda file: natural_order(file.name))
        owners = [volume for volume in volumes.agreeing(folder) if _fits(files, volume)]
        owners = [volume for volume in owners if stem(volume.name) == folder] or owners
        if len(owners) > 1:
            raise InputError(f"{files[0].parent}: could hold the masks of {owners[0]} or of {owners[1]}")
        if owners:
            yield owners[0], Source(folder or files[0].parent.name, tuple(files), is_volume=True)


def _fits(pictures: list[Path], volume: Source) -> bool:
    if len(volume.files) == 1:  # The mask of a series remembers the order of its files, and reading checks the count.
        return len(pictures) > 1 and _is_numbered_run(pictures) and format_by_name(volume.name) is Format.NIFTI
    if len(stems := {bare_name(file.name) for file in pictures}) == len(pictures) and stems <= {
        bare_name(file.name) for file in volume.files
    }:
        return True
    return len(pictures) == len(volume.files) and _is_numbered_run(pictures) and _is_numbered_run(volume.files)


def _is_numbered_run(files: Sequence[Path]) -> bool:
    """Whether the names differ in one number only, which rises in equal steps: only then is their order meant."""
    names = [natural_order(file.name) for file in files]
    if len({len(name) for name in names}) > 1:
        return False
    varying = [column for column in zip(*names, strict=True) if len(set(column)) > 1]
    if len(varying) != 1 or isinstance(varying[0][0], str):
        return False
    return len({int(later) - int(earlier) for earlier, later in pairwise(varying[0])}) == 1


def _lone_series(images: Sequence[Source], masks: list[Source], pairs: dict[Source, Source]) -> Matches:
    """A series has no file name of its own to match, so the only one takes the only volume, if that lies on it."""
    if len(images) == len(masks) == 1 and not pairs and len(images[0].files) > 1 and masks[0].is_volume:
        yield images[0], masks[0]
