"""Small pictures with outlines. Each is a file of its own, so a run holds none in memory and can be resumed."""

import hashlib
import io
import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor

from monai_fss.io.own_folders import LEDGER_FOLDER
from monai_fss.io.sampling import nearest
from monai_fss.metrics.surface import edge

SIDE = 224
LABEL_COLOURS = ("#00e5ff", "#ffd400", "#ff5fd2", "#7dff5a", "#ff8a1e", "#9d8cff", "#ffffff", "#ff3b3b")
PREDICTION_COLOUR, TRUTH_COLOUR = LABEL_COLOURS[:2]


def thumbnail_name(key: str) -> str:
    """Where a picture lies under the output folder. A digest needs no escaping, whatever the image is called."""
    return f"{LEDGER_FOLDER}/thumbnails/{hashlib.sha256(os.fsencode(key)).hexdigest()[:24]}.jpg"


def label_colours(labels: Iterable[int]) -> dict[int, str]:
    """The outline's colour for each mask value."""
    return {value: LABEL_COLOURS[index % len(LABEL_COLOURS)] for index, value in enumerate(labels)}


def save_thumbnail(
    output: str | Path,
    name: str,
    pixels: np.ndarray,
    mask: np.ndarray,
    spacing: Sequence[float] | None = None,
    labels: Mapping[int, str] | None = None,
) -> None:
    """Keep the picture of one result for `write_segment_report`. A volume shows the slice with most of the mask.

    Args:
        output: the run's output folder.
        name: the result's ``image`` in ``results.csv``.
        pixels: uint8 (D, h, w, C), squashed to any size.
        mask: (D, H, W) label values, at full size.
        spacing: millimetres along D, H and W.
        labels: mask value to name.
    """
    shown = _fullest_slice(mask)
    _store(output, name, outlined(pixels[shown], mask[shown], spacing, labels))


def save_comparison(
    output: str | Path,
    key: str,
    pixels: np.ndarray | None,
    predicted: np.ndarray,
    true: np.ndarray,
    spacing: Sequence[float] | None = None,
) -> None:
    """Keep the picture of a prediction over its truth, both (D, H, W). A volume shows the slice with most errors."""
    shown = _fullest_slice((predicted != 0) != (true != 0)) if len(true) > 1 else 0
    shape = _shape(true.shape, spacing)
    small_true, small_predicted = nearest(true[shown], shape), nearest(predicted[shown], shape)
    background = np.where(small_true, 110, 35).astype(np.uint8) if pixels is None else pixels[shown]
    canvas = _canvas(background, shape)
    sides = (small_true, TRUTH_COLOUR), (small_predicted, PREDICTION_COLOUR)
    _draw_outlines(canvas, [(small == value, colour) for small, colour in sides for value in np.unique(small) if value])
    _store(output, key, _jpeg(canvas))


def outlined(
    pixels: np.ndarray,
    mask: np.ndarray,
    spacing: Sequence[float] | None = None,
    labels: Mapping[int, str] | None = None,
) -> bytes:
    """A JPEG of (h, w, C) pixels in the proportions of the (H, W) mask, with each label's outline."""
    shape = _shape(mask.shape, spacing)
    canvas, small = _canvas(pixels, shape), nearest(mask, shape)
    if labels and len(labels) > 1:
        _draw_outlines(canvas, [(small == value, colour) for value, colour in label_colours(labels).items()])
    else:
        _draw_outlines(canvas, [(small != 0, PREDICTION_COLOUR)])
    return _jpeg(canvas)


def fiedler_picture(fiedler: np.ndarray, shape: Sequence[int]) -> bytes:
    """A JPEG of a Fiedler map in the proportions of ``shape``: red over zero, blue under it, white at zero."""
    # A small object takes nearly all of the vector's length; the root keeps the sign of the rest in sight.
    scaled = np.cbrt(fiedler / max(float(np.abs(fiedler).max()), 1e-12))
    channels = zip((33, 102, 172), (247, 247, 247), (178, 24, 43), strict=True)
    colours = np.stack([np.interp(scaled, (-1, 0, 1), stops) for stops in channels], axis=-1)
    return _jpeg(nearest(colours.astype(np.uint8), _shape(shape)))


def _fullest_slice(mask: np.ndarray) -> int:
    areas = [np.count_nonzero(plane) for plane in mask] if len(mask) > 1 else [0]
    return int(np.argmax(areas)) if any(areas) else len(mask) // 2


def _shape(shape: Sequence[int], spacing: Sequence[float] | None = None) -> tuple[int, int]:
    """Height and width, in the slice's physical proportions."""
    extent = np.array(shape[-2:]) * (spacing[-2:] if spacing is not None else 1)
    height, width = np.maximum(np.rint(SIDE * extent / extent.max()), 1)
    return int(height), int(width)


def _canvas(pixels: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)
    return np.array(picture.resize(shape[::-1], Image.Resampling.BILINEAR).convert("RGB"))


def _draw_outlines(canvas: np.ndarray, regions: Sequence[tuple[np.ndarray, str]]) -> None:
    """Two pixels of colour inside each region, and one of shadow outside, for images of that very colour."""
    flat = canvas.reshape(-1, 3)
    for region, _ in regions:
        flat[np.flatnonzero(edge(~region, at_frame=False))] //= 2
    for region, colour in regions:
        outer = edge(region)
        flat[np.flatnonzero(outer | edge(region ^ outer))] = ImageColor.getrgb(colour)


def _jpeg(canvas: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(canvas).save(buffer, "JPEG", quality=80, subsampling=0)  # full colour keeps thin lines clear
    return buffer.getvalue()


def _store(output: str | Path, key: str, jpeg: bytes) -> None:
    path = Path(output, thumbnail_name(key))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(jpeg)
