"""From a support folder, or a list of pairs, to supports that are read when they are needed."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.utils import convert_to_numpy

from monai_fss.errors import InputError, some_of
from monai_fss.io.annotations.annotation import VOID_VALUE
from monai_fss.io.annotations.matching import Numbering, number_labels
from monai_fss.io.annotations.owners import as_classes, class_folders, pair_annotations
from monai_fss.io.folders.sources import Source, as_source, data_set_folder, find_images, find_masks
from monai_fss.io.geometry import Geometry
from monai_fss.io.guards import naming
from monai_fss.io.masks.reading import as_mask, read_mask_with_geometry
from monai_fss.io.masks.values import label_values
from monai_fss.networks.views import SUPPORT_SIZE
from monai_fss.support.box_table import read_boxes
from monai_fss.support.labels import OBJECT
from monai_fss.support.reviewed import reviewed_masks
from monai_fss.support.strays import refuse_stray_labels
from monai_fss.support.support import Box, Support, make_support
from monai_fss.transforms.loading import load_scan

Loader = Callable[[], Support]

_INVERTED_BORDER = 0.9
_MOST_VOID = 0.25


@dataclass(frozen=True)
class Listed:
    """A loader for each support's name, any label names that came with them, and what was passed over."""

    loaders: dict[str, Loader]
    names: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def list_folder(folder: Path, labels: Mapping[int, str] | None = None) -> Listed:
    """List images with their masks, annotations or ``boxes.csv``, or images alone. No support is made yet.

    `folder` may also be a ``dataset.json``, a COCO file, or a run's output with accepted or corrected masks.
    """
    folder = data_set_folder(folder)
    if not folder.exists():
        raise InputError(f"{folder}: no such file or folder")
    if folder.is_file():
        root = folder.parents[folder.parent.name == "annotations"]
        return _with_masks(find_images(root).sources, folder, labels)
    if reviewed := reviewed_masks(folder):
        listed = _numbered(reviewed.pairs, labels)
        return replace(listed, notes=reviewed.notes + listed.notes)
    parts = {path.name.lower(): path for path in sorted(folder.iterdir(), reverse=True)}
    masks, boxes = parts.get("masks"), parts.get("boxes.csv")
    if masks and boxes:
        raise InputError(f"{folder}: has both {masks.name}/ and {boxes.name}; keep one")
    if not (masks or boxes) and any(mask.annotation for mask in find_masks(folder).sources):
        return _with_masks(find_images(folder).sources, folder, labels)
    listing = find_images(parts.get("images", folder), exclude=[masks] if masks else [])
    images = listing.sources
    if masks:
        return _with_masks(images, masks, labels)
    if boxes:
        boxes_of, names = read_boxes(boxes, images, labels)
        return Listed({image.name: partial(read_support, image, None, boxes_of[image]) for image in images}, names)
    passed_over = (find_images(folder) if "images" in parts else listing).passed_over
    if any("mask" in kind or "segmentation" in kind for kind in passed_over):
        return _with_masks(images, folder, labels)  # as in PH² and ISIC's downloads
    refuse_stray_labels(folder, images)
    return Listed({image.name: partial(read_support, image) for image in images})


def list_pairs(pairs: Iterable[Any], labels: Mapping[int, str] | None = None) -> Listed:
    """List ``(image, mask)`` pairs. Each is a path or an array; the mask may also be ``None`` or a `Box`."""
    named: dict[str, tuple[Any, Any]] = {}
    for number, pair in enumerate(pairs, 1):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"support {number} must be a pair: (image, mask), or (image, None) with no mask")
        image, mask = (_detached(part) for part in pair)
        name = str(pair[0]) if isinstance(image, Path | Source) else f"support {number}"
        mask = mask_at(mask, image) if isinstance(mask, Path | Source) else mask
        named[f"{name} ({number})" if name in named else name] = image, mask
    if not named:
        raise InputError("the list of supports is empty: give None for the built-in prototype")
    return _numbered(named, labels)


def read_support(
    image: Any, mask: Any = None, boxes: Sequence[Box] | None = None, numbering: Numbering | None = None
) -> Support:
    """Read an image and its mask, each from a file or an array. Named labels take their values from `numbering`."""
    scan = load_scan(image, SUPPORT_SIZE if mask is None else None)
    if isinstance(mask, str | os.PathLike | Source):
        mask = read_mask_with_geometry(mask, scan.geometry, numbering, VOID_VALUE)[0]
        if mask.itemsize > 2:
            if np.mean(mask == VOID_VALUE) > _MOST_VOID:
                raise InputError("much of its mask is marked to be ignored, which a support would take for background")
            mask[mask == VOID_VALUE] = 0
    elif mask is not None:
        mask = array_mask(convert_to_numpy(mask), scan.geometry)
    support = make_support(scan, mask, boxes)
    if support.masks is not None and _looks_inverted(support.masks):
        note = "its object holds nearly all of the border; if the mask is black on white, invert it"
        return replace(support, note="; ".join(filter(None, (support.note, note))))
    return support


def _looks_inverted(masks: np.ndarray) -> bool:
    border = np.concatenate([masks[:, [0, -1]], masks[:, :, [0, -1]]], axis=None)
    return bool(np.count_nonzero(border) > _INVERTED_BORDER * border.size)


def mask_at(path: Path | Source, image: Any) -> Source:
    """The mask of one image. A folder may hold a picture for each slice or a file for each class, and a JSON many."""
    if isinstance(path, Source) or not (path.is_dir() or path.suffix.lower() == ".json"):
        return as_mask(path)
    if isinstance(image, Path | Source) and (pairs := pair_annotations([as_source(image)], path).pairs):
        return next(iter(pairs.values()))
    masks = find_masks(path).sources
    if len(masks) > 1 and class_folders(masks).get("") == masks:
        return as_classes(path.name, masks, masks)
    if len(masks) > 1:
        raise InputError(f"{path}: holds {len(masks)} masks, and none is named after its image")
    return masks[0]


def array_mask(mask: np.ndarray, geometry: Geometry) -> np.ndarray:
    """Return the (D, H, W) label values of an array with the axes of `Result.mask`, perhaps after one for a channel."""
    mask = np.asarray(mask)
    if mask.ndim == 3 + geometry.is_volume and len(mask) == 1 and mask.shape[-1] > 4 * (not geometry.is_volume):
        mask = mask[0]
    mask = mask.swapaxes(0, 1) if geometry.columns_first and mask.ndim > 1 else mask
    if mask.dtype.kind not in "biuf" or mask.ndim not in (2, 3) or not mask.size:
        raise InputError(f"a mask must be a path or an array of numbers, not {mask.dtype} {mask.shape}")
    mask = mask.astype(np.uint8) if mask.dtype == bool else mask
    with naming("the mask"):
        if not geometry.is_volume or mask.ndim == 2:
            return label_values(np.atleast_3d(mask)[None])
        return label_values(geometry.from_source(mask)[..., None])


def _detached(part: Any) -> Any:
    """A support is read again when it is removed, so it must not follow a later change of folder or of an array."""
    if isinstance(part, str | os.PathLike):
        return Path(part).expanduser().absolute()
    if isinstance(part, torch.Tensor):
        return part.clone()
    return part.copy() if isinstance(part, np.ndarray) else part


def _with_masks(images: Sequence[Source], masks: Path, labels: Mapping[int, str] | None) -> Listed:
    tests = [image.name for image in images if "imagesTs" in image.name.split("/")]
    pairing = pair_annotations([image for image in images if "imagesTs" not in image.name.split("/")], masks)
    pairs = {image.name: (image, mask) for image, mask in pairing.pairs.items() if mask.files != image.files}
    files = {image.files for image in images}
    spare = [mask.name for mask in pairing.without_image if mask.files not in files]
    unmasked = [image.name for image in (*pairing.without_mask, *pairing.pairs) if image.name not in pairs]
    lists_images = any(mask.annotation and mask.annotation.lists_images for _, mask in pairs.values())
    if not pairs or (unmasked and not lists_images):
        hint = f" (no image has {some_of(spare)})" if spare else ""
        raise InputError(f"{masks}: has no mask for {some_of(unmasked or tests)}{hint}")
    passed_over = {"having no image": spare, "not being among the labelled images": unmasked + tests}
    notes = [f"Passed over for {reason}: {some_of(names)}." for reason, names in passed_over.items() if names]
    listed = _numbered(pairs, labels)
    return replace(listed, notes=notes + listed.notes)


def _numbered(pairs: Mapping[str, tuple[Any, Any]], labels: Mapping[int, str] | None) -> Listed:
    """Give each named label one value in all the masks."""
    masks = [mask for _, mask in pairs.values()]
    numbering = number_labels((mask.annotation if isinstance(mask, Source) else None for mask in masks), labels)
    loaders: dict[str, Loader] = {}
    for name, (image, mask) in pairs.items():
        is_box = isinstance(mask, tuple) and len(mask) in (4, 5) and np.isscalar(mask[0])
        loaders[name] = partial(read_support, image, None if is_box else mask, [mask] if is_box else None, numbering)
    names = {value: name for value, name in numbering.names.items() if name}
    if len(names) == 1 and not labels:  # Beside plain masks of 0 and 255, the one label takes their value.
        names[OBJECT] = next(iter(names.values()))
    return Listed(loaders, names, numbering.notes)
