"""Which true mask, which predictions and which image belong together."""

import os
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from monai_fss.errors import InputError
from monai_fss.io.annotations.layouts import IMAGES_BESIDE, NAMED_MASK
from monai_fss.io.annotations.owners import as_classes, class_folders, pair_annotations
from monai_fss.io.folders.case_folders import fold_name
from monai_fss.io.folders.pairing import bare_name
from monai_fss.io.folders.ph2_layout import image_case, lesion_case
from monai_fss.io.folders.sources import Source, find_images, find_masks
from monai_fss.io.formats import stem
from monai_fss.io.own_folders import output_of

_MANY_CLASSES = 8


@dataclass(frozen=True, slots=True)
class Case:
    """A true mask, its image if that is at hand, and each method's prediction where there is one."""

    truth: Source
    image: Source | None
    predictions: tuple[Source | None, ...]

    @property
    def name(self) -> str:
        """The image's name, as in ``results.csv``; or else the true mask's."""
        return (self.image or self.truth).name


def find_cases(folders: Sequence[Path], truth: Path, images: Path | None) -> tuple[list[Case], list[list[Source]]]:
    """Return a case for each true mask and, for each of ``folders``, the predictions that have no truth."""
    pictures = find_images(images).sources if images else _images_of(truth)
    if pictures:
        pairing = pair_annotations(pictures, truth)
        truths = pairing.pairs | {mask: mask for mask in pairing.without_image}
        if images and not pairing.pairs:
            raise InputError(f"{images}: no image there has a mask in {truth}")
    else:
        truths = {mask: mask for mask in _truths_alone(truth, folders[0])}

    # Images with no truth take part, or their predictions could be taken for those of a namesake.
    owners = list(dict.fromkeys([*truths, *pictures]))
    pairings = [pair_annotations(owners, folder) for folder in folders]
    for folder, pairing in zip(folders, pairings, strict=True):
        if truths.keys().isdisjoint(pairing.pairs):
            raise InputError(
                f"{folder}: no mask there is named after a true one, such as {next(iter(truths.values())).name}; "
                "where masks belong to a DICOM series or refer to their images, give --images"
            )
    cases = [
        Case(mask, None if owner is mask else owner, tuple(pairing.pairs.get(owner) for pairing in pairings))
        for owner, mask in truths.items()
    ]
    unmatched = [
        pairing.without_image + [mask for owner, mask in pairing.pairs.items() if owner not in truths]
        for pairing in pairings
    ]
    return sorted(cases, key=lambda case: case.name), unmatched


def method_names(folders: Sequence[Path]) -> list[str]:
    """The shortest ends of the folders' paths that tell them apart, without a last ``masks``."""
    paths = [Path(os.path.abspath(folder)) for folder in folders]  # noqa: PTH100 (a link keeps its own name)
    parts = [output_of(path).parts for path in paths]
    for length in range(1, max(map(len, parts)) + 1):
        names = [Path(*each[-length:]).as_posix() for each in parts]
        if len(set(names)) == len(names):
            return names
    raise InputError(f"{Counter(names).most_common(1)[0][0]}: is given twice as predictions")


def _truths_alone(truth: Path, predictions: Path) -> list[Source]:
    """With no images to tell, files are of one class each if many recur, or if their folder has one prediction."""
    masks = find_masks(truth).sources
    folders = {folder: parts for folder, parts in class_folders(masks).items() if folder or parts[0].is_volume}
    contents = {folder: frozenset(part.files[0].name for part in parts) for folder, parts in folders.items()}
    uses = Counter(contents.values())
    data_set = list({part.files[0].name: part for parts in folders.values() for part in parts}.values())
    joined = [
        as_classes(folder, folders[folder], data_set)
        for folder, names in contents.items()
        if len(names) >= _MANY_CLASSES and uses[names] > 1
    ]
    if folders and not joined:
        with suppress(InputError):  # Pairing them the other way round reports the cause.
            paired = pair_annotations(find_masks(predictions).sources, truth).pairs.values()
            joined = [mask for mask in paired if mask.annotation and mask.annotation.per_class]
    parts = {file for mask in joined for file in mask.files}
    return joined + [mask for mask in masks if mask.files[0] not in parts]


def _images_of(truth: Path) -> list[Source]:
    """The images that lie with the true masks: in ``images/``, in a data set, or as ``x.jpg`` beside ``x_mask.png``."""
    if not truth.is_dir():
        return []
    beside = truth.parent / IMAGES_BESIDE[truth.name] if truth.name in IMAGES_BESIDE else None
    with suppress(InputError):  # Scoring needs no image.
        if beside and beside.is_dir():
            return find_images(beside).sources
        if (truth / "images").is_dir() and (truth / "masks").is_dir():
            return find_images(truth / "images").sources
        masks = find_masks(truth).sources
        if any(mask.annotation for mask in masks) and not beside:
            files = {file for mask in masks for file in mask.files}
            return [image for image in find_images(truth).sources if image.files[0] not in files]
        if (truth / "images").is_dir():
            return find_images(truth / "images").sources
        if any(lesion_case(mask.name) for mask in masks):
            return [image for image in find_images(truth).sources if image_case(image.name)]
        bare = {mask: bare_name(mask.files[0].name) for mask in masks}
        unmarked = {mask: name for mask, name in bare.items() if name == fold_name(stem(mask.files[0].name))}
        marked = {name for mask, name in bare.items() if mask not in unmarked}
        if 2 * len(marked & set(unmarked.values())) > len(marked):
            return list(unmarked)
        if NAMED_MASK in (listing := find_images(truth)).passed_over:
            return listing.sources
    return []
