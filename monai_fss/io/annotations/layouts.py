"""Which pictures and volumes are masks, by their names and places. Few are opened."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from monai_fss.errors import InputError
from monai_fss.io.annotations.appearance import is_class_file, is_drawn
from monai_fss.io.annotations.class_files import MASK_WORD, are_class_names, class_name
from monai_fss.io.annotations.decathlon import DESCRIPTION, FIRST_CHANNEL, describe
from monai_fss.io.folders.case_folders import owner_of
from monai_fss.io.formats import Format, stem

Files = Mapping[str, Format | None]
"""The relative name of each file in a folder, and its format if it has one that is read."""

LABEL_FOLDER = re.compile(r"(?:^|/)labels(?:Tr|Ts|Va)/")
VOC_FOLDER = re.compile(r"(?:^|/)(Segmentation(?:Class|Object)\w*)/")
IMAGES_BESIDE = {"masks": "images", "labelsTr": "imagesTr", "labelsTs": "imagesTs", "SegmentationClass": "JPEGImages"}
"""For each folder of masks, the one that holds their images."""

NAMED_MASK = "mask by its name"

_MARKED = re.compile(rf"(?:^|[/ _.-])(?:{MASK_WORD})(?:/|$)|annot/", re.IGNORECASE)
_JUST_A_MASK = re.compile(rf"(?:{MASK_WORD})(?:_\d)?", re.IGNORECASE)
_SLICERS_SUFFIX = re.compile(rf"[ _.-](?:{MASK_WORD})$", re.IGNORECASE)
_PREVIEW = re.compile(r"(.*/|)(?:(preview_\w+|label_viz)\.png|Visualization/[^/]+)")


def byproducts(names: Iterable[str]) -> dict[str, str]:
    """The pictures that annotation tools save beside their work, which are neither images nor masks."""
    names = set(names)
    with_volumes = {name.rpartition("/")[0] for name in names if name.endswith(".nii.gz")}
    with_pictures = {name.partition("JPEGImages/")[0] for name in names if "JPEGImages/" in name}
    kinds = {}
    for name in names:
        folder = name.rpartition("/")[0]
        if name.endswith(".png") and f"{name[:-4]}.mrml" in names:
            kinds[name] = "picture of a Slicer scene"
        elif f"{folder}/label_names.txt" in names and f"{folder.removesuffix('_json')}.json" in names:
            kinds[name] = "copy that LabelMe exported"
        elif match := _PREVIEW.fullmatch(name):
            is_labelmes = f"{match[1]}label_names.txt" in names
            if (folder in with_volumes or is_labelmes) if match[2] else match[1] in with_pictures:
                kinds[name] = "annotation tool's preview"
    return kinds


def mask_files(base: Path, files: Files) -> dict[str, str]:
    """The files that are masks and not images, and their kind."""
    kinds = dict.fromkeys(masks_beside(files), "mask beside its image")
    kinds |= {name: "mask of one class" for names, _ in class_folders(base, files).values() for name in names}
    with suppress(InputError):  # Segmenting needs no labels.
        kinds |= dict.fromkeys(listed_masks(base, files), "data set's mask")
    for name in filter(files.get, files):
        if LABEL_FOLDER.search(name) or VOC_FOLDER.search(name):
            kinds[name] = "data set's mask"
        elif is_slicers(name):
            kinds[name] = "Slicer segmentation"
    rest = {name: format for name, format in files.items() if format and name not in kinds}
    return kinds | dict.fromkeys(_named_masks(base, rest), NAMED_MASK)


def _named_masks(base: Path, files: Files) -> list[str]:
    """``x_mask.png`` or ``labels/x.png``, among images. The first of those that are marked alike speaks for all."""
    alike, images = defaultdict(list), []
    for name in files:
        if marks := _MARKED.findall(stem(name)):
            below = re.sub(r"\d+", "", posixpath.dirname(_MARKED.split(stem(name))[-1]))
            alike[(*marks, below, name[len(stem(name)) :])].append(name)
        else:
            images.append(name)
    if not alike or all(is_drawn(base / name) for name in images[:3]):
        return []
    return [name for names in alike.values() if is_drawn(base / names[0]) for name in names]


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
        if any(map(is_slicers, names)):  # A label map that Slicer exported says the same again.
            names = [name for name in names if is_slicers(name) or not is_marked(class_name(name))]
        for mask, image in (names, names[::-1]) if len(names) == 2 else ():
            is_own = class_name(mask).startswith(class_name(image)) or (folder and not is_marked(folder))
            says_mask = _JUST_A_MASK.fullmatch(class_name(mask)) or (is_slicers(mask) and is_own)
            if says_mask and _could_be_mask(mask, files) and not (is_slicers(image) or is_marked(class_name(image))):
                images[mask] = image
        stems = {stem(name): name for name in names if not is_slicers(name)}
        for mask in filter(is_slicers, names):
            if namesake := stems.get(stem(mask)) or stems.get(_SLICERS_SUFFIX.sub("", stem(mask))):
                images[mask] = namesake
    return images


def class_folders(base: Path, files: Files) -> dict[str, tuple[list[str], str]]:
    """The files of each folder such as ``case/segmentations`` that are named after classes, and their case's name."""
    by_folder = _by_folder(files)
    classes = {folder: parts for folder, names in by_folder.items() if (parts := _classes(base, folder, names, files))}
    taken = {name for names in classes.values() for name in names}
    inside, named = defaultdict(set), defaultdict(set)
    for folder, names in by_folder.items() if classes else ():
        for name in (name for name in names if name not in taken and not is_marked(class_name(name))):
            is_series = files[name] is Format.DICOM
            image = folder if is_series else name
            for place in (folder, posixpath.dirname(folder)) if is_series else (folder,):
                inside[place].add(image)
            for path in (stem(image), class_name(image)):
                named[owner_of(path.removesuffix(FIRST_CHANNEL))].add(image)
    siblings, found = Counter(map(posixpath.dirname, classes.keys() - {""})), {}
    for folder, names in classes.items():
        case, own = posixpath.split(folder)
        near = inside[case] if siblings[case] == 1 else set()
        if _JUST_A_MASK.fullmatch(own):
            is_usual = own == "segmentations" and case and files[names[0]] is not Format.PICTURE
            images = near or ({case} if is_usual and siblings[case] == 1 else set())
        else:
            images = inside[folder] or (owner_of(folder) and named[owner_of(folder)]) or near
        if len(images) == 1 and is_marked(base.name) and min(images) in files and is_drawn(base / min(images)):
            continue  # In a folder of masks, that is one more mask.
        if len(images) == 1 and not any(_is_named_after(name, *images) for name in names):
            found[folder] = names, min(images) or folder
    return found


def _classes(base: Path, folder: str, names: list[str], files: Files) -> list[str]:
    """The files in a folder that could each be the mask of a class. Unless its name says so, their values must."""
    if _JUST_A_MASK.fullmatch(posixpath.basename(folder)):
        are_masks = all(_could_be_mask(name, files) and not is_slicers(name) for name in names)
        return names if are_masks and are_class_names(names) else []
    volumes = [name for name in names if files[name] is Format.NIFTI and not is_marked(class_name(name))]
    if len(volumes) < 2 or not are_class_names(volumes):
        return []
    drawn = [name for name in volumes if is_class_file(base / name)]
    return drawn if len(drawn) > 1 and are_class_names(drawn) else []


def _is_named_after(mask: str, image: str) -> bool:
    return bool(re.match(rf"{re.escape(class_name(image))}($|[ _.-])", class_name(mask), re.IGNORECASE))


def _could_be_mask(name: str, files: Files) -> bool:
    return files[name] is not Format.DICOM and not name.lower().endswith((".jpg", ".jpeg"))


def _by_folder(files: Files) -> dict[str, list[str]]:
    folders = defaultdict(list)
    for name in filter(files.get, files):
        folders[name.rpartition("/")[0]].append(name)
    return folders
