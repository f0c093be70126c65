"""Each prediction's scores against its truth."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from tqdm import tqdm

from monai_fss.errors import InputError
from monai_fss.io.annotations.annotation import VOID_VALUE, Drawn
from monai_fss.io.annotations.matching import Numbering
from monai_fss.io.geometry import Geometry
from monai_fss.io.masks.instances import Layout
from monai_fss.io.masks.reading import read_mask_with_geometry
from monai_fss.io.masks.rotation import noted_orientation
from monai_fss.metrics.confusion import Confusion
from monai_fss.metrics.surface import compute_hd95, diagonal
from monai_fss.report.overlays import save_overlay
from monai_fss.report.pictures import Backdrop, read_sharp, source_backdrop
from monai_fss.scoring.cases import Case
from monai_fss.scoring.labels import LabelPlan

OVERLAPS = ("dsc", "hammoud", "xor", "jaccard", "thresholded_jaccard", "sensitivity", "specificity")
METRICS = (*OVERLAPS, "hd95")
# A prediction that is missing is not an empty one, which would be perfect wherever the truth is empty.
_MISS = {"dsc": 0, "hammoud": 1, "xor": 1, "jaccard": 0, "thresholded_jaccard": 0, "sensitivity": 0, "specificity": 0}
_MOST_THREADS = 4  # each holds a pair of masks, which may be large volumes


@dataclass(frozen=True, slots=True)
class Scored:
    """A case and its scores.

    Attributes:
        scores: (methods, regions, `METRICS`). The regions are the labels and then, if several, all of them merged.
        unit: of HD95, ``mm`` or ``px``.
        true_share: how much of the image the truth covers.
        faults: for each method, ``("ok", "")``, or ``missing`` or ``unusable`` and the cause.
        values: those that the true mask and then each prediction held.
        without_image: why its image could not be used, if it has one.
    """

    case: Case
    scores: np.ndarray
    unit: str
    true_share: float
    faults: tuple[tuple[str, str], ...]
    values: tuple[Layout, ...]
    without_image: str = ""


def overlay_key(method: int, case: Case) -> str:
    """The key of a comparison's picture. No image's name starts with a slash, so a run's own pictures stay."""
    return f"/{method}/{case.name}"


def score_cases(
    cases: Sequence[Case], plan: LabelPlan, numberings: Sequence[Numbering], output: Path
) -> tuple[list[Scored], dict[str, str]]:
    """Score each case and keep its pictures under ``output``. Also return why each unreadable truth is."""
    scored, unreadable = [], {}
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        results = pool.map(partial(_score_case, plan=plan, numberings=numberings, output=output), cases)
        for case, result in zip(cases, tqdm(results, "Scoring", len(cases), leave=False, disable=None), strict=True):
            if isinstance(result, Scored):
                scored.append(result)
            else:
                unreadable[case.name] = result
    if not scored:
        raise InputError(f"no true mask can be read: {next(iter(unreadable.values()))}")
    return scored, unreadable


def _score_case(case: Case, plan: LabelPlan, numberings: Sequence[Numbering], output: Path) -> Scored | str:
    try:
        true, geometry, backdrop, without_image = _read_truth(case, numberings[0])
    except InputError as error:
        return str(error)
    # What the truth leaves unlabelled counts neither for a prediction nor against it.
    is_labelled = true != VOID_VALUE if true.itemsize > 2 else None
    true = true if is_labelled is None else (true * is_labelled)
    values, faults, scores = [Layout.of(true)], [], []
    true = plan.select(true, 0)
    for method, source in enumerate(case.predictions):
        predicted, fault = np.zeros(true.shape, np.uint8), ("missing", "no prediction was found")
        if source:
            try:
                predicted, fault = read_mask_with_geometry(source, geometry, numberings[1 + method])[0], ("ok", "")
            except InputError as error:
                fault = ("unusable", str(error))
        predicted = predicted if is_labelled is None else predicted * is_labelled
        values.append(Layout.of(predicted))
        faults.append(fault)
        predicted = plan.select(predicted, 1 + method)
        scores.append(_score_regions(predicted, true, geometry.spacing, plan, missed=fault[0] != "ok"))
        save_overlay(output, overlay_key(method, case), backdrop, _shown(predicted, true, plan), plan.labels, geometry)
    unit = "mm" if geometry.spacing else "px"
    share = np.count_nonzero(true) / true.size
    return Scored(case, np.array(scores), unit, share, tuple(faults), tuple(values), without_image)


def _shown(predicted: np.ndarray, true: np.ndarray, plan: LabelPlan) -> list[np.ndarray]:
    """The masks of an overlay. With several labels a third has the first one's value where a label is the wrong one."""
    if len(plan.labels) == 1:
        return [predicted, true]
    is_wrong = (predicted != true) & (predicted != 0) & (true != 0)
    return [predicted, true, is_wrong * np.uint16(next(iter(plan.labels)))]


def _read_truth(case: Case, numbering: Numbering) -> tuple[np.ndarray, Geometry, Backdrop | None, str]:
    """The true mask and its geometry; then its image, or why an image that is at hand was done without."""
    read = partial(read_mask_with_geometry, case.truth, numbering=numbering, void=VOID_VALUE)
    if not case.image:
        return *_read_without_image(case, read), None, ""
    try:
        scan = read_sharp(case.image)
    except InputError as error:
        return *_read_without_image(case, read), None, str(error)
    try:
        return *read(scan.geometry), source_backdrop(case.image, scan), ""
    except InputError as error:
        # Data sets keep pictures at other sizes than their masks. Any other misfit may be a misplaced truth.
        with suppress(InputError):
            true, own = read(None)
            if not (scan.geometry.is_volume or own.is_volume) and sorted(own.shape) != sorted(scan.geometry.shape):
                return true, own, None, str(error)
        raise


def _read_without_image(case: Case, read: Callable[[Geometry | None], Drawn]) -> Drawn:
    """Contours and cropped masks borrow the grid of a prediction that covers the whole image.

    Our own mask of a rotated photograph stands in for it, since the truth may have been drawn on the stored pixels.
    """
    for mask in filter(None, case.predictions):
        if (orientation := noted_orientation(mask.files[0])) != 1:
            try:
                shape = read_mask_with_geometry(mask)[1].shape
            except InputError:  # It is reported as the prediction's fault.
                continue
            return read(Geometry(shape, exif_orientation=orientation))
    if case.truth.annotation and case.truth.annotation.needs_grid:
        for mask in filter(None, case.predictions):
            if not mask.annotation or mask.annotation.is_run or not mask.annotation.needs_grid:
                with suppress(InputError):
                    return read(read_mask_with_geometry(mask)[1])
    return read(None)


def _score_regions(
    predicted: np.ndarray, true: np.ndarray, spacing: Sequence[float] | None, plan: LabelPlan, missed: bool
) -> np.ndarray:
    """(regions, `METRICS`)"""
    if len(true) == 1:  # As a volume one slice thick, all of a picture's object would be surface.
        predicted, true, spacing = predicted[0], true[0], spacing and spacing[1:]
    rows = []
    for value in [*plan.labels, None] if len(plan.labels) > 1 else [None]:
        ours, theirs = (mask.astype(bool, copy=False) if value is None else mask == value for mask in (predicted, true))
        tp, positives, trues = np.count_nonzero(ours & theirs), np.count_nonzero(ours), np.count_nonzero(theirs)
        counts = Confusion(*np.array([tp, positives - tp, trues - tp, theirs.size - positives - trues + tp]))
        with np.errstate(divide="ignore", invalid="ignore"):
            row = {name: getattr(counts, name)() for name in OVERLAPS}
        if missed:
            row = {name: np.nan if np.isnan(score) else _MISS[name] for name, score in row.items()}
        rows.append([*row.values(), diagonal(true.shape, spacing) if missed else compute_hd95(ours, theirs, spacing)])
    return np.array(rows)
