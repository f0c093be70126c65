"""From a support folder, or a list of pairs, to samples that are read when they are needed."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from monai_fss.data.formats import stem
from monai_fss.data.guards import naming
from monai_fss.data.mask_values import label_values
from monai_fss.data.masks import read_mask
from monai_fss.data.pairing import pair_masks
from monai_fss.data.reading import Scan
from monai_fss.data.sources import Source, as_source, find_images
from monai_fss.errors import InputError
from monai_fss.inference.support_boxes import read_boxes
from monai_fss.inference.support_notes import some_of
from monai_fss.inference.support_sample import Box, Sample, make_sample
from monai_fss.networks.views import SUPPORT_SIZE
from monai_fss.transforms.loading import load_scan

Loader = Callable[[], Sample]

_LABEL_FOLDER = re.compile(r"mask.*|maks|labels?(tr)?|annotations?|seg(mentation)?s?|gt|ground.*|truth")
_BOX_TABLE = re.compile(r".*box.*\.(csv|tsv|txt|xlsx?|ods|numbers|json)")
_MASK_FILE = re.compile(r"[ _.-](mask|segmentation|seg|gt)$|(^|/)masks/", re.IGNORECASE)


@dataclass(frozen=True)
class Listed:
    """A loader for each support's name, any label names that came with them, and what was passed over."""

    loaders: dict[str, Loader]
    names: dict[int, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def list_folder(folder: Path, labels: Mapping[int, str] | None = None) -> Listed:
    """List ``images/`` with ``masks/`` or ``boxes.csv``, or images alone. No pixels are read yet."""
    parts = {path.name.lower(): path for path in sorted(folder.iterdir(), reverse=True)}
    masks, boxes = parts.get("masks"), parts.get("boxes.csv")
    if masks and boxes:
        raise InputError(f"{folder}: has both {masks.name}/ and {boxes.name}; keep one")
    listing = find_images(parts.get("images", folder), exclude=[masks] if masks else [])
    images = listing.sources
    if masks:
        return _with_masks(images, masks)
    if boxes:
        boxes_of, names = read_boxes(boxes, images, labels)
        return Listed({image.name: partial(load_sample, image, None, boxes_of[image]) for image in images}, names)
    if any(re.search("mask|SEG|segmentation", kind) for kind in listing.passed_over):
        return _with_masks(images, folder)  # as in PH², ISIC's downloads, or DICOM files beside their segmentations
    _refuse_misplaced_labels(folder, parts, images)
    return Listed({image.name: partial(load_sample, image) for image in images})


def list_pairs(pairs: Iterable[Any]) -> Listed:
    """List ``(image, mask)`` pairs. Each is a path or an array; the mask may also be ``None`` or a `Box`."""
    loaders: dict[str, Loader] = {}
    for number, pair in enumerate(pairs, 1):
        if not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError(f"support {number} must be a pair: (image, mask), or (image, None) with no mask")
        image, mask = (_detached(part) for part in pair)
        name = str(pair[0]) if isinstance(image, Path | Source) else f"support {number}"
        name = f"{name} ({number})" if name in loaders else name
        is_box = isinstance(mask, tuple) and len(mask) in (4, 5) and np.isscalar(mask[0])
        loaders[name] = partial(load_sample, image, None, [mask]) if is_box else partial(load_sample, image, mask)
    if not loaders:
        raise InputError("the list of supports is empty: give None for the built-in prototype")
    return Listed(loaders)


def load_sample(image: Any, mask: Any = None, boxes: Sequence[Box] | None = None) -> Sample:
    """Read an image and its mask, each from a file or an array."""
    scan = load_scan(image, SUPPORT_SIZE)
    if isinstance(mask, Path) and mask.is_dir() and isinstance(image, Path | Source):  # a picture for each slice
        mask = next(iter(pair_masks([as_source(image)], mask).pairs.values()), mask)
    if isinstance(mask, str | os.PathLike | Source):
        mask = read_mask(mask, scan.geometry)
    elif mask is not None:
        mask = _array_mask(np.asarray(mask), scan)
    return make_sample(scan, mask, boxes)


def _array_mask(mask: np.ndarray, scan: Scan) -> np.ndarray:
    """A volume's is in the file's own voxel order, as `Result.mask` gives it."""
    if mask.dtype.kind not in "biuf" or mask.ndim not in (2, 3) or not mask.size:
        raise InputError(f"a mask must be a path or an array of numbers, not {mask.dtype} {mask.shape}")
    mask = mask.astype(np.uint8) if mask.dtype == bool else mask
    with naming("the mask"):
        if not scan.geometry.is_volume or mask.ndim == 2:
            return label_values(np.atleast_3d(mask)[None])
        return label_values(scan.geometry.from_source(mask)[..., None])


def _detached(part: Any) -> Any:
    """A support is read again when it is removed, so it must not follow a later change of folder or of an array."""
    if isinstance(part, str | os.PathLike):
        return Path(part).expanduser().absolute()
    return part.copy() if isinstance(part, np.ndarray) else part


def _with_masks(images: Sequence[Source], masks: Path) -> Listed:
    pairing = pair_masks(images, masks)
    spare = [mask.name for mask in pairing.without_image]
    if pairing.without_mask:
        hint = f" (no image has {some_of(spare)})" if spare else ""
        raise InputError(f"{masks}: has no mask for {some_of([image.name for image in pairing.without_mask])}{hint}")
    notes = [f"Passed over for having no image: {some_of(spare)}."] if spare else []
    return Listed({image.name: partial(load_sample, image, mask) for image, mask in pairing.pairs.items()}, {}, notes)


def _refuse_misplaced_labels(folder: Path, parts: Mapping[str, Path], images: Sequence[Source]) -> None:
    """A slip in a name must not turn labelled examples into guessed ones, or their masks into images."""
    strays = [path.name for name, path in parts.items() if _LABEL_FOLDER.fullmatch(name) or _BOX_TABLE.match(name)]
    strays += [image.name for image in images if _MASK_FILE.search(stem(image.name))]
    if strays:
        raise InputError(
            f"{folder}: {some_of(strays)} would not be read as labels; use images/ with masks/ or with boxes.csv"
        )
