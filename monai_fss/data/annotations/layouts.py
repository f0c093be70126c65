"""Which pictures and volumes are masks, by where they lie. Only a ``dataset.json`` is opened."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from monai_fss.data.annotations.class_files import MASK_WORD, are_class_names, class_name
from monai_fss.data.annotations.decathlon import DESCRIPTION, describe
from monai_fss.data.formats import Format, stem
from monai_fss.errors import InputError

Files = Mapping[str, Format | None]
"""The relative name of each file in a folder, and its format if it has one that is read."""

LABEL_FOLDER = re.compile(r"(?:^|/)labelsT[rs]/")
VOC_FOLDER = re.compile(r"(?:^|/)(Segmentation(?:Class|Object)\w*)/")
IMAGES_BESIDE = {"masks": "images", "labelsTr": "imagesTr", "labelsTs": "imagesTs", "SegmentationClass": "JPEGImages"}
"""For each folder of masks, the one that holds their images."""

_MARKED = re.compile(rf"(?:^|[/ _.-])(?:{MASK_WORD})(?:/|$)", re.IGNORECASE)
_JUST_A_MASK = re.compile(rf"(?:{MASK_WORD})(?:_\d)?", re.IGNORECASE)
_CHANNEL = re.compile(r"(.*?)(?<![^/])images(T[rs]/.+)_(\d{4})")
_HINT = re.compile(r"mask|seg|label|gt|truth|annot|dataset\.json")


def mask_files(base: Path, files: Files) -> dict[str, str]:
    """The files that are masks and not images, and their kind."""
    if not _HINT.search("\n".join(files).lower()):
        return {}
    kinds = dict.fromkeys(masks_beside(files), "mask beside its image")
    kinds |= {name: "mask of one class" for names, _ in class_folders(files).values() for name in names}
    with suppress(InputError):  # Segmenting needs no labels.
        kinds |= dict.fromkeys(listed_masks(base, files), "data set's mask")
    for name in filter(files.get, files):
        if LABEL_FOLDER.search(name) or VOC_FOLDER.search(name):
            kinds[name] = "data set's mask"
        elif is_slicers(name):
            kinds[name] = "Slicer segmentation"
    return kinds


def is_slicers(name: str) -> bool:
    return name.lower().endswith(".seg.nrrd")


def is_marked(name: str) -> bool:
    """Whether a file's name or folder calls it a mask."""
    return bool(_MARKED.search(stem(name)))


def listed_masks(base: Path, files: Files) -> dict[str, tuple[str, str]]:
    """For each mask that a ``dataset.json`` lists, its image and the folder of that file."""
    folders = [posixpath.dirname(name) for name in files if posixpath.basename(name) == DESCRIPTION]
    return {
        name: (posixpath.join(folder, image), folder)
        for folder in folders
        for mask, image in describe(base / folder).image_of.items()
        if files.get(name := posixpath.join(folder, mask))
    }


def masks_beside(files: Files) -> dict[str, str]:
    """The image of each mask that shares a folder with it alone: ``ct.nii.gz`` beside ``segmentation.nii.gz``."""
    images = {}
    for folder, names in _by_folder(files).items():
        for mask, image in (names, names[::-1]) if len(names) == 2 else ():
            is_own = class_name(mask).startswith(class_name(image)) or (folder and not is_marked(folder))
            says_mask = _JUST_A_MASK.fullmatch(class_name(mask)) or (is_slicers(mask) and is_own)
            if says_mask and _could_be_mask(mask, files) and not (is_slicers(image) or is_marked(class_name(image))):
                images[mask] = image
    return images


def class_folders(files: Files) -> dict[str, tuple[list[str], str]]:
    """The files of each folder such as ``case/segmentations`` that are named after classes, and their case's name."""
    by_folder, found = _by_folder(files), {}
    subfolders = Counter(map(posixpath.dirname, by_folder.keys() - {""}))
    for folder, names in by_folder.items():
        case, own = posixpath.split(folder)
        if not _JUST_A_MASK.fullmatch(own) or not are_class_names(names) or subfolders[case] > 1:
            continue
        if not all(_could_be_mask(name, files) and not is_slicers(name) for name in names):
            continue
        images = by_folder.get(case, [])
        if len(images) == 1 and not any(_is_named_after(name, images[0]) for name in names):
            found[folder] = names, images[0]
        elif not images and case and own == "segmentations" and files[names[0]] is not Format.PICTURE:
            found[folder] = names, case
    return found


def refuse_channels(base: Path, files: Files) -> None:
    """nnU-Net keeps each channel of an image in a file of its own. Other data sets number their cases so."""
    parts = {name: match.groups() for name in files if "imagesT" in name and (match := _CHANNEL.fullmatch(stem(name)))}
    known, stems = set(parts.values()), {stem(name) for name in files} if parts else set()
    for name, (root, case, channel) in parts.items():
        is_second = channel == "0001" and (root, case, "0000") in known and f"{root}labels{case}_0001" not in stems
        if is_second and (f"{root}labels{case}" in stems or describe(base / root).channels > 1):
            raise InputError(f"{base / name}: is a second channel, and images of several are not read: keep one")


def _is_named_after(mask: str, image: str) -> bool:
    return bool(re.match(rf"{re.escape(class_name(image))}($|[ _.-])", class_name(mask), re.IGNORECASE))


def _could_be_mask(name: str, files: Files) -> bool:
    return files[name] is not Format.DICOM and not name.lower().endswith((".jpg", ".jpeg"))


def _by_folder(files: Files) -> dict[str, list[str]]:
    folders = defaultdict(list)
    for name in filter(files.get, files):
        folders[name.rpartition("/")[0]].append(name)
    return folders
