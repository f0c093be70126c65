"""How well the confidences of a ``segment`` run foretold its scores."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from monai_fss.errors import InputError
from monai_fss.io.folders.sources import Source
from monai_fss.io.own_folders import MASKS, RESULTS, output_of
from monai_fss.io.tables import parse_number, read_table


def read_confidences(folder: Path, predictions: Sequence[Source | None]) -> np.ndarray:
    """Each prediction's confidence in the ``results.csv`` beside its ``masks/``; NaN where there is none."""
    table = output_of(folder) / RESULTS
    by_mask = {}
    with suppress(InputError):  # Other methods keep no such table, or one of their own.
        rows = read_table(table, ["mask", "confidence"])
        by_mask = {row["mask"]: parse_number(row["confidence"]) for row in rows if row["confidence"]}
    return np.array([by_mask.get(f"{MASKS}/{mask.name}", np.nan) if mask else np.nan for mask in predictions])


def check_confidences(confidence: np.ndarray, dsc: np.ndarray) -> dict[str, float | None] | None:
    """Spearman's correlation with the true DSC, and the mean absolute error; None with no confidences."""
    known = ~np.isnan(confidence)
    if not known.any():
        return None
    confidence, dsc = confidence[known], dsc[known]
    return {
        "n": len(dsc),
        "spearman": float(spearmanr(confidence, dsc).statistic) if np.ptp(confidence) and np.ptp(dsc) else None,
        "mean_absolute_error": float(np.abs(confidence - dsc).mean()),
    }
