"""From each case's scores to the means, groups and differences of ``summary.json``."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from monai_fss.scoring.bootstrap import Estimate, estimate_means
from monai_fss.scoring.groups import group_order
from monai_fss.scoring.scores import METRICS, OVERLAPS, Scored

Estimates = dict[str, Estimate]


def image_scores(scores: np.ndarray) -> np.ndarray:
    """Reduce (..., regions, metrics) to (..., metrics): the mean over the labels for which a score is defined."""
    labels = scores[..., :-1, :] if scores.shape[-2] > 1 else scores
    with np.errstate(invalid="ignore"):
        return np.nansum(labels, axis=-2) / (~np.isnan(labels)).sum(axis=-2)


def metric_table(scored: Sequence[Scored]) -> tuple[list[str], np.ndarray]:
    """The metrics' names and (methods, cases, regions, metrics) scores. Millimetres and pixels are kept apart."""
    scores = np.stack([each.scores for each in scored], axis=1)
    in_millimetres = np.array([each.unit == "mm" for each in scored])[:, None, None]
    if in_millimetres.all() or not in_millimetres.any():
        return list(METRICS), scores
    distances = [np.where(unit, scores[..., -1:], np.nan) for unit in (in_millimetres, ~in_millimetres)]
    return [*OVERLAPS, "hd95_mm", "hd95_px"], np.concatenate([scores[..., :-1], *distances], axis=-1)


def summarise(
    scored: Sequence[Scored],
    methods: Sequence[str],
    labels: Sequence[str],
    groupings: Mapping[str, Mapping[str, str]],
    seed: int,
) -> dict[str, Any]:
    """Return ``methods`` and ``differences``. ``groupings`` gives each case's group, by the case's name."""
    metrics, scores = metric_table(scored)

    def estimates(values: np.ndarray) -> Estimates:
        return dict(zip(metrics, estimate_means(values, seed), strict=True))

    def describe(table: np.ndarray) -> dict[str, Any]:
        overall = image_scores(table)
        description: dict[str, Any] = {"overall": estimates(overall)}
        if len(labels) > 1:
            description["labels"] = {name: estimates(table[:, index]) for index, name in enumerate(labels)}
            description["merged"] = estimates(table[:, -1])
        description["groups"] = {
            grouping: {group: estimates(overall[rows]) for group, rows in _members(scored, groups).items()}
            for grouping, groups in groupings.items()
        }
        return description

    baseline = image_scores(scores[0])
    return {
        "methods": {method: describe(table) for method, table in zip(methods, scores, strict=True)},
        "differences": [
            {"method": method, "minus": methods[0], "overall": estimates(image_scores(table) - baseline)}
            for method, table in zip(methods[1:], scores[1:], strict=True)
        ],
    }


def _members(scored: Sequence[Scored], groups: Mapping[str, str]) -> dict[str, list[int]]:
    members = defaultdict(list)
    for row, each in enumerate(scored):
        members[groups[each.case.name]].append(row)
    return {group: members[group] for group in sorted(members, key=group_order)}
