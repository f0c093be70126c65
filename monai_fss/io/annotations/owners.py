"""The images of annotations that are not named after them."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from monai_fss.io.annotations.class_files import are_class_names, open_classes, says_only_mask
from monai_fss.io.annotations.decathlon import FIRST_CHANNEL
from monai_fss.io.folders.case_folders import owner_of
from monai_fss.io.folders.pairing import Pairing, pair_masks
from monai_fss.io.folders.sources import PathLike, Source
from monai_fss.io.formats import Format, format_by_content, stem
from monai_fss.io.guards import naming

Claim = tuple[Source, Source, Sequence[Source]]
"""An image, its mask, and the listed masks that make that up."""


def pair_annotations(images: Sequence[Source], masks_root: PathLike) -> Pairing:
    """`pair_masks`, and then the masks that only their frame of reference or their case's folder ties to an image."""
    pairing = pair_masks(images, masks_root)
    for match in (_by_space, _by_case_folder):
        if not (pairing.without_mask and pairing.without_image):
            break
        claims = defaultdict(list)
        for claim in match(images, pairing):
            claims[claim[0]].append(claim)
        sure = [rivals[0] for image, rivals in claims.items() if len(rivals) == 1 and image not in pairing.pairs]
        pairs = pairing.pairs | {image: mask for image, mask, _ in sure}
        taken = {part for _, _, parts in sure for part in parts}
        pairing = Pairing(
            {image: pairs[image] for image in images if image in pairs},
            [image for image in images if image not in pairs],
            [mask for mask in pairing.without_image if mask not in taken],
        )
    return pairing


def as_classes(name: str, masks: Sequence[Source], data_set: Sequence[Source]) -> Source:
    """The mask that has one of `masks` for each class."""
    annotation = open_classes([mask.name for mask in masks], {mask.files[0].name for mask in data_set})
    return Source(name, tuple(mask.files[0] for mask in masks), masks[0].is_volume, annotation=annotation)


def class_folders(masks: Sequence[Source]) -> dict[str, list[Source]]:
    """The folders whose masks could each be of one class."""
    folders = defaultdict(list)
    for mask in masks:
        folders[posixpath.dirname(mask.name)].append(mask)
    return {
        folder: parts
        for folder, parts in folders.items()
        if not any(_has_labels(part) or len(part.files) > 1 for part in parts)
        and are_class_names([part.name for part in parts])
    }


def _has_labels(mask: Source) -> bool:
    return bool(mask.annotation and mask.annotation.names)


def _by_space(images: Sequence[Source], pairing: Pairing) -> Iterator[Claim]:
    """An RTSTRUCT or a SEG that refers to no image belongs to the only one in its frame of reference."""
    masks = [mask for mask in pairing.without_image if _has_labels(mask) and _is_dicom(mask.files[0])]
    if not masks:
        return
    from monai_fss.io.dicom.seg.reading import referenced_instances, spaces_of

    owners = defaultdict(list)
    for image in images:
        for space in spaces_of(image.files[0]) if _is_dicom(image.files[0]) else ():
            owners[space].append(image)
    for mask in masks:
        near = [image for space in spaces_of(mask.files[0]) for image in owners[space]]
        near = [image for image in near if len(image.files) > 1] or near  # A localiser shares its series' space.
        # A prediction and its truth may both refer to a series that is not at hand.
        instances = referenced_instances(mask.files[0])
        near = [image for image in near if not instances or instances & referenced_instances(image.files[0])]
        if len(near) == 1:
            yield near[0], mask, [mask]


def _is_dicom(path: Path) -> bool:
    with naming(path):
        return path.is_file() and format_by_content(path) is Format.DICOM


def _by_case_folder(images: Sequence[Source], pairing: Pairing) -> Iterator[Claim]:
    """``s1/liver.nii.gz`` and ``s1/spleen.nii.gz`` are of ``s1.nii.gz``, or of the only image in ``s1``."""
    named, inside = defaultdict(list), defaultdict(list)
    for each in images:
        named[owner_of(stem(each.name).removesuffix(FIRST_CHANNEL))].append(each)
        inside[owner_of(posixpath.dirname(each.name))].append(each)

    def owner(path: str) -> Source | None:
        key = owner_of(path)
        near = (named[key] or [image for image in inside[key] if image.is_volume]) if key else images
        return near[0] if len(near) == 1 else None

    def has_classes(source: Source) -> bool:
        return bool(source.annotation and source.annotation.per_class)

    paired = {file.parent for mask in pairing.pairs.values() for file in mask.files}
    groups = []
    for folder, parts in class_folders(pairing.without_image).items():
        if (image := owner(folder)) and parts[0].files[0].parent not in paired:
            is_lone = len(parts) == 1
            if has_classes(image) and is_lone and stem(parts[0].files[0].name) not in _class_names(image):
                continue  # It is a label map.
            if owner_of(folder) or (image.is_volume and (not is_lone or says_only_mask(parts[0].name))):
                groups.append((image, folder, parts))
    data_set = [part for _, _, parts in groups for part in parts]
    data_set = list({part.files[0].name: part for part in data_set}.values())
    for image, folder, parts in groups:
        yield image, as_classes(folder or image.name, parts, data_set), parts

    grouped = {part for _, _, parts in groups for part in parts}
    for mask in (mask for mask in pairing.without_image if mask.is_volume and mask not in grouped):
        folder = posixpath.dirname(mask.name)
        image = owner(stem(mask.name)) if owner_of(stem(mask.name)) else None
        image = image or (owner(folder) if owner_of(folder) or says_only_mask(mask.name) else None)
        if image and (has_classes(image) or has_classes(mask) or (mask.annotation and mask.annotation.needs_grid)):
            yield image, mask, [mask]


def _class_names(source: Source) -> set[str]:
    return {stem(file.name) for file in source.files}
