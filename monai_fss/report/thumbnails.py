"""Pictures of results from arrays, for use outside a run."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor

from monai_fss.io.geometry import Geometry
from monai_fss.io.sampling import nearest
from monai_fss.metrics.surface import edge
from monai_fss.report.overlays import label_colour, save_overlay
from monai_fss.report.pictures import THUMBNAIL_SIDE, Backdrop


def save_thumbnail(
    output: str | Path,
    name: str,
    pixels: np.ndarray,
    mask: np.ndarray,
    spacing: Sequence[float] | None = None,
    labels: Mapping[int, str] | None = None,
) -> None:
    """Keep the pictures of one result for `write_segment_report`: its thumbnail, and every slice for the viewer.

    Args:
        output: the run's output folder.
        name: the result's ``image`` in ``results.csv``.
        pixels: uint8 (D, h, w, C), squashed to any size.
        mask: (D, H, W) label values, at full size.
        spacing: millimetres along D, H and W.
        labels: mask value to name.
    """
    geometry = Geometry(mask.shape, pixel_spacing=None if spacing is None else (spacing[-2], spacing[-1]))
    save_overlay(Path(output), name, Backdrop(pixels), [mask], labels or {}, geometry)


def outlined(pixels: np.ndarray, mask: np.ndarray) -> bytes:
    """A small JPEG of (H, W, 3) pixels, with the outline of the (H, W) mask burnt in."""
    image = Image.fromarray(pixels)
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BILINEAR)
    canvas, region = np.array(image), nearest(mask, image.size[::-1]) != 0
    canvas[edge(~region, at_frame=False)] //= 2
    canvas[edge(region) | edge(region ^ edge(region))] = ImageColor.getrgb(label_colour(0))
    Image.fromarray(canvas).save(jpeg := io.BytesIO(), "JPEG", quality=80, subsampling=0)
    return jpeg.getvalue()
