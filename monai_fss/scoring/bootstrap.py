"""Means with bootstrap intervals."""

import numpy as np

RESAMPLES = 2000
_DRAWS_AT_ONCE = 2_000_000

Estimate = dict[str, float | int | None]


def estimate_means(values: np.ndarray, seed: int = 0) -> list[Estimate]:
    """The mean of each column of (images, metrics) values, with its 95% percentile interval over resampled images.

    Returns:
        For each column: ``mean``, ``low``, ``high``, ``n`` (values used) and ``undefined`` (NaNs left out). The mean
        of no value is None, and so is the interval of fewer than two.
    """
    defined = ~np.isnan(values)
    resampled = _resampled_means(np.nan_to_num(values), defined, np.random.default_rng(seed))
    estimates: list[Estimate] = []
    for column, used, means in zip(values.T, defined.T, resampled.T, strict=True):
        count = int(used.sum())
        low, high = np.nanpercentile(means, (2.5, 97.5)).tolist() if count > 1 else (None, None)
        mean = float(column[used].mean()) if count else None
        estimates.append({"mean": mean, "low": low, "high": high, "n": count, "undefined": len(column) - count})
    return estimates


def _resampled_means(values: np.ndarray, defined: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """(RESAMPLES, metrics). A resample is kept as how often it drew each image, so its means are one product."""
    images = len(values)
    step = max(_DRAWS_AT_ONCE // images, 1)
    means = []
    for start in range(0, RESAMPLES, step):
        draws = generator.integers(images, size=(min(step, RESAMPLES - start), images))
        weights = np.array([np.bincount(draw, minlength=images) for draw in draws], dtype=float)
        with np.errstate(invalid="ignore"):
            means.append(weights @ values / (weights @ defined))
    return np.concatenate(means)
