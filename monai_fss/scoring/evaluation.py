"""``monai-fss evaluate``: score folders of masks against the truth, and write the table, summary and report.

``summary.json`` has the first folder's ``means``; ``methods``, each with ``overall``, ``groups``, ``confidence`` and,
for several labels, ``labels`` and ``merged``; paired ``differences``; ``problems``; ``warnings``; and its ``version``.

A problem is ``missing`` or ``unusable`` (a prediction, which counts as a miss), ``unreadable truth`` (not scored) or
``unmatched`` (a prediction with no truth). Only the last leaves the evaluation complete. RTSTRUCT files, and a series
whose masks are one picture a slice, need their images.
"""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

from monai_fss.errors import InputError, printable
from monai_fss.io.folders.sources import Source, data_set_folder
from monai_fss.io.ledger import Ledger, backup_notes
from monai_fss.io.tables import write_table
from monai_fss.report.page import REPORT, write_page
from monai_fss.scoring.cases import Case, find_cases, method_names
from monai_fss.scoring.confidence import check_confidences, read_confidences
from monai_fss.scoring.groups import NOT_LISTED, by_column, by_diagnosis, by_size
from monai_fss.scoring.labels import LabelPlan
from monai_fss.scoring.names import NameMatch
from monai_fss.scoring.presentation import evaluation_page, summary_lines
from monai_fss.scoring.scores import METRICS, Scored, score_cases
from monai_fss.scoring.summary import image_scores, metric_table, summarise
from monai_fss.support.labels import Labels, parse_labels

TABLE, SUMMARY = "metrics.csv", "summary.json"
SUMMARY_VERSION = 1

Groupings = dict[str, dict[str, str]]


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` found: ``summary.json``, the folder that holds it, and where edited files went."""

    summary: dict[str, Any]
    output: Path
    notes: Sequence[str] = ()

    @property
    def means(self) -> dict[str, float | None]:
        """Each metric's mean for the first folder of predictions."""
        return self.summary["means"]

    @property
    def complete(self) -> bool:
        """Whether every true mask could be read, and had a usable prediction from every method."""
        return all(problem["kind"] == "unmatched" for problem in self.summary["problems"])

    @property
    def text(self) -> str:
        """The main figures and the problems, for a terminal."""
        lines = [*summary_lines(self.summary), *self.notes, f"Report: {self.output / REPORT}"]
        return "\n".join(map(printable, lines))


def evaluate(
    predictions: str | PathLike[str] | Sequence[str | PathLike[str]],
    truth: str | PathLike[str],
    output: str | PathLike[str],
    images: str | PathLike[str] | None = None,
    labels: Labels = None,
    groups: str | PathLike[str] | None = None,
    group_by: str | None = None,
    seed: int = 0,
    overwrite: bool = False,
) -> Evaluation:
    """Score any method's masks, and write ``metrics.csv``, ``summary.json`` and ``report.html``. No model is loaded.

    Args:
        predictions: a folder of masks, or several to compare with the first.
        truth: any folder of masks or annotations, or a data set that holds them.
        output: where to write.
        images: for the report's pictures and DICOM's geometry. Those that lie with the truth are found unasked.
        labels: the mask values to score and their names, as ``"255=nucleus,128=cytoplasm"``. By default, all.
            Where files name their labels, the names pick them.
        groups: a CSV file with a row for each image.
        group_by: its column whose values are the groups.
        seed: of the bootstrap.
        overwrite: also replace files in ``output`` that this product did not write, or that were changed since.

    Raises:
        InputError: a folder or an option cannot be used. A single bad file is a named problem instead.
    """
    folders = [Path(each) for each in ([predictions] if isinstance(predictions, str | PathLike) else predictions)]
    if not folders:
        raise InputError("give at least one folder of predictions")
    if group_by and not groups:
        raise InputError("--group-by needs --groups, the CSV file that has that column")
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"the seed must be a whole number from 0 up, not {seed!r}")
    picked, methods = parse_labels(labels), method_names(folders)
    truth = data_set_folder(Path(truth))
    cases, unmatched = find_cases(folders, truth, Path(images) if images else None)
    match = NameMatch(cases, methods, picked)
    groupings = _groupings(cases, truth, Path(groups) if groups else None, group_by)
    ledger = Ledger(Path(output), overwrite)
    ledger.check(TABLE, SUMMARY, REPORT)

    # Most masks hold one object. Scoring them so also shows their values, and only others are read a second time.
    first_plan = LabelPlan.one_object(len(methods))
    scored, unreadable = score_cases(cases, first_plan, match.numberings, ledger.output)
    seen = [set(side) for side in zip(*(each.values for each in scored), strict=True)]
    plan, warnings = match.plan(seen)
    if plan.merged != first_plan.merged:
        scored, unreadable = score_cases(cases, plan, match.numberings, ledger.output)
    names = list(plan.labels.values())
    if causes := [each.without_image for each in scored if each.without_image]:
        warnings.append(f"Scored without their images: {len(causes)}, such as {causes[0]}.")

    for grouping, members in groupings.items():
        if absent := [name for name, group in members.items() if group == NOT_LISTED]:
            warnings.append(f"No {grouping} is listed for {len(absent)} of the images, such as {absent[0]}.")
    groupings["object size"] = {each.case.name: by_size(each.true_share) for each in scored}
    results = summarise(scored, methods, names, groupings, seed)
    confidences = [
        read_confidences(folder, [each.case.predictions[index] for each in scored])
        for index, folder in enumerate(folders)
    ]
    for method, confidence, scores in zip(methods, confidences, metric_table(scored)[1], strict=True):
        results["methods"][method]["confidence"] = check_confidences(confidence, image_scores(scores)[:, 0])
    units = {each.unit for each in scored}
    summary = {
        "version": SUMMARY_VERSION,
        "images": len(scored),
        "means": {metric: each["mean"] for metric, each in results["methods"][methods[0]]["overall"].items()},
        "hd95_unit": units.pop() if len(units) == 1 else None,
        "labels": {str(value): name for value, name in plan.labels.items()} if picked or names != ["object"] else {},
        "seed": seed,
        **results,
        "problems": list(_problems(scored, methods, unmatched, unreadable)),
        "warnings": warnings,
    }

    columns = ["image", "method", "label", *METRICS, "hd95_unit", "status", "message"]
    columns += [_group_column(grouping) for grouping in groupings]
    with ledger.write(TABLE) as path:
        write_table(path, columns, _rows(scored, methods, names, groupings))
    with ledger.write(SUMMARY) as path:
        path.write_text(json.dumps(summary, indent=2, allow_nan=False) + "\n")
    write_page(ledger, evaluation_page(summary, scored, groupings, confidences, folders, truth))
    return Evaluation(summary, ledger.output, backup_notes(ledger.backups))


def _groupings(cases: Sequence[Case], truth: Path, table: Path | None, column: str | None) -> Groupings:
    groupings = {"PH² diagnosis": diagnoses} if (diagnoses := by_diagnosis(cases, truth)) else {}
    if table:
        column, members = by_column(cases, table, column)
        groupings[f"{column} (yours)" if column in ("object size", "method", "status") else column] = members
    return groupings


def _group_column(grouping: str) -> str:
    return "group_" + grouping.replace("PH²", "ph2").replace(" ", "_")


def _rows(
    scored: Sequence[Scored], methods: Sequence[str], labels: Sequence[str], groupings: Groupings
) -> Iterator[dict[str, object]]:
    for index, method in enumerate(methods):
        for each in scored:
            status, message = each.faults[index]
            row = {"image": each.case.name, "method": method, "hd95_unit": each.unit, "status": status}
            row |= {_group_column(grouping): members[each.case.name] for grouping, members in groupings.items()}
            for label, scores in zip(labels, each.scores[index].tolist(), strict=False):
                yield {**row, "message": message, "label": label, **dict(zip(METRICS, scores, strict=True))}


def _problems(
    scored: Sequence[Scored],
    methods: Sequence[str],
    unmatched: Sequence[Sequence[Source]],
    unreadable: Mapping[str, str],
) -> Iterator[dict[str, str | None]]:
    for name, cause in unreadable.items():
        yield {"kind": "unreadable truth", "method": None, "file": name, "message": cause}
    for index, method in enumerate(methods):
        for each in scored:
            kind, cause = each.faults[index]
            if kind != "ok":
                yield {"kind": kind, "method": method, "file": each.case.name, "message": cause}
    for method, masks in zip(methods, unmatched, strict=True):
        for mask in masks:
            yield {"kind": "unmatched", "method": method, "file": mask.name, "message": "no true mask was found"}
