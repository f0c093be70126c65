"""Pictures of results from arrays, for use outside a run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from monai_fss.io.geometry import Geometry
from monai_fss.report.overlays import save_overlay
from monai_fss.report.pictures import Backdrop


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
