"""Completing the slices that an annotator has drawn so far."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from monai_fss.errors import InputError
from monai_fss.inference.drawings import EMPTY_NAME
from monai_fss.inference.drawn.drawing import EMPTY, Drawing
from monai_fss.inference.pipeline import Pipeline
from monai_fss.inference.result import Result
from monai_fss.io.folders.sources import Source
from monai_fss.io.images.reading import read_image
from monai_fss.label.grid import Grid
from monai_fss.label.incoming import read_label

# Slicer's Scribbles panel adds the first two segments. They get values that no label is likely to have.
_FOREGROUND = EMPTY - 2
_MARKS = {_FOREGROUND: "foreground_scribbles", EMPTY - 1: "background_scribbles", EMPTY: EMPTY_NAME}


def complete_upload(
    pipeline: Pipeline, source: Source, upload: Path, labels: Mapping[int, str], request: Mapping[str, Any]
) -> tuple[Result, np.ndarray, dict[int, str]]:
    """Return the result for an uploaded label file, its (D, H, W) mask, and the labels that it answers for.

    Slicer sends all of its segments, and takes the answer for the one that is its ``selected_label_name``.
    """
    scan = read_image(source)
    grid: Grid = request["grid"](scan.geometry)
    names = [segment.get("name") for segment in request.get("label_info") or [] if isinstance(segment, dict)]
    marks = {value: name for value, name in _MARKS.items() if name in names}
    sent = read_label(upload, grid, {**marks, **labels}, request)
    is_label = np.isin(sent, list(labels))
    is_scribble = (sent == _FOREGROUND) & ~is_label
    drawn = np.where(is_label, sent, np.uint16(EMPTY) * ((sent > 0) & ~is_scribble))
    selected = request.get("selected_label_name")
    answered = {value: name for value, name in labels.items() if selected in (None, name) or len(labels) == 1}
    if not answered:
        raise InputError(f"selected_label_name must be one of {', '.join(labels.values())}")
    if selected is not None:
        (value,) = answered
        own = drawn == value
        both = Drawing(scan.pixels, (own | is_scribble).view(np.uint8), scan.geometry)
        # The scribbles stay when an answer fills the segment, so they can be added to and sent again.
        if is_scribble.any() and not both.is_partial():
            own[:] = False
        drawn = np.where(own | is_scribble, value, drawn * ~is_label).astype(np.uint16)
    if not np.isin(drawn, list(answered)).any():
        raise InputError(f"Draw {' or '.join(answered.values())} on at least one slice")
    voxels = scan.geometry.as_given(scan.geometry.to_source(drawn))
    item = pipeline.load(scan, pipeline.drawings.of(source, voxels))
    if selected is not None:
        item["drawn"] = item["drawn"]._replace(labels=answered)
    result = pipeline.finish(pipeline.predict([item])[0])
    is_taken = is_label & ~np.isin(sent, list(answered))
    return result, result.slices * ~is_taken, answered
