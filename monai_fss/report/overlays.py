"""What the viewer draws for one result: its pictures and its masks, in two files of their own under ``report_files/``.

A run so holds none in memory, and can be resumed. One file has the thumbnail, and the other every slice in detail.
They are scripts, since a page that was opened from the disk can read no other kind of file.
"""

import hashlib
import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monai_fss.io.geometry import Geometry
from monai_fss.io.own_folders import REPORT_FILES
from monai_fss.io.sampling import nearest
from monai_fss.report.pictures import LARGEST_SIDE, THUMBNAIL_SIDE, Backdrop, every_nth

VERSION = 1
_THUMBNAIL, _DETAIL = ".thumbnail.js", ".detail.js"
_OPENING = b"document.currentScript.overlay = "
_COLOURS = ("#00e5ff", "#ffd400", "#ff5fd2", "#7dff5a", "#ff8a1e", "#9d8cff", "#ffffff", "#ff3b3b")
_GOLDEN_ANGLE = 137.508


def label_colour(place: int) -> str:
    """The CSS colour of the label at this place, from 0, among the labels."""
    if place < len(_COLOURS):
        return _COLOURS[place]
    return f"hsl({place * _GOLDEN_ANGLE % 360:g} 90% {(45, 62, 80)[place % 3]}%)"


def overlay_name(key: str) -> str:
    """How a result's two files begin, from the output folder. A digest needs no escaping, whatever the key."""
    return f"{REPORT_FILES}/{hashlib.sha256(os.fsencode(key)).hexdigest()[:24]}"


def has_overlay(output: Path, key: str) -> bool:
    """Say whether both of a result's files are there. The thumbnail is written last, so it vouches for the other."""
    return (output / f"{overlay_name(key)}{_DETAIL}").is_file() and read_thumbnail(output, key) is not None


def read_thumbnail(output: Path, key: str) -> Any:
    """Return what a thumbnail's file holds, or None if that is missing or damaged."""
    try:
        return json.loads((output / f"{overlay_name(key)}{_THUMBNAIL}").read_bytes().removeprefix(_OPENING))
    except OSError, ValueError:
        return None


def save_overlay(
    output: Path,
    key: str,
    backdrop: Backdrop | None,
    masks: Sequence[np.ndarray],
    labels: Mapping[int, str],
    geometry: Geometry,
) -> None:
    """Keep one result for the page.

    Args:
        output: the folder of the page.
        key: any text that is this result's alone.
        backdrop: the image, if it is at hand.
        masks: (D, H, W) label values: a result's, then any truth, then any others. A volume opens at the slice with
            most of the result, or with most differences from the truth.
        labels: mask value to name. With fewer than two, every value but 0 is the object.
        geometry: gives the slices their proportions, and their order in the file.
    """
    depth, height, width = masks[0].shape
    down, across = geometry.plane_spacing or (1, 1)
    order = range(depth)[:: -1 if depth > 1 and geometry.upright_to_source[:3, 0].min() < 0 else 1]
    shown, step = _fullest_slice(masks[:2]), math.ceil(max(height, width) / LARGEST_SIDE)
    small = min(height, THUMBNAIL_SIDE), min(width, THUMBNAIL_SIDE)
    thumbnail = {
        "width": width,
        "height": height,
        "aspect": width * across / (height * down),
        "depth": depth,
        "first": order.index(shown),
        "picture": backdrop and backdrop.thumbnail(shown),
        "masks": [_runs(nearest(mask[shown], small), labels) for mask in masks],
    }
    slices = [
        {
            "picture": backdrop and backdrop.copies[index],
            "masks": [_runs(every_nth(mask[index], step), labels) for mask in masks],
        }
        for index in order
    ]
    detail = {"isLinked": bool(backdrop and backdrop.is_linked), "slices": slices}
    path = output / overlay_name(key)
    path.parent.mkdir(parents=True, exist_ok=True)
    for part in (_THUMBNAIL, _DETAIL):
        path.with_suffix(part).unlink(missing_ok=True)
    for part, content in ((_DETAIL, detail), (_THUMBNAIL, thumbnail)):
        text = json.dumps({"version": VERSION, **content}, separators=(",", ":"))
        path.with_suffix(part).write_bytes(_OPENING + text.encode())


def _fullest_slice(masks: Sequence[np.ndarray]) -> int:
    if len(masks[0]) == 1:
        return 0
    # Where two masks agree throughout, the areas decide.
    counts = [
        (np.count_nonzero(planes[0] != planes[-1]), np.count_nonzero(planes[0])) for planes in zip(*masks, strict=True)
    ]
    return counts.index(max(counts)) if any(max(counts)) else len(counts) // 2


def _runs(plane: np.ndarray, labels: Mapping[int, str]) -> dict[str, Any]:
    """A mask as the length of each run of pixels, row after row, and its label's place among `labels`, from 1."""
    flat = plane.ravel()
    is_edge = np.ones(len(flat) + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=is_edge[1:-1])
    edges = np.flatnonzero(is_edge)
    values = flat[edges[:-1]]
    places = sum(place * (values == value) for place, value in enumerate(labels, 1)) if len(labels) > 1 else values != 0
    height, width = plane.shape
    lengths = np.diff(edges).tolist()
    return {"width": width, "height": height, "lengths": lengths, "labels": np.asarray(places, int).tolist()}
