"""An evaluation as people read it: lines for the terminal, and the report's page."""

from bisect import bisect
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from monai_fss.io.folders.sources import Source
from monai_fss.report.overlays import label_colour
from monai_fss.report.page import Card, Layer, Page, Style, Table, searched_folder
from monai_fss.scoring.bootstrap import RESAMPLES, Estimate
from monai_fss.scoring.groups import group_order
from monai_fss.scoring.scores import Scored, overlay_key
from monai_fss.scoring.summary import Estimates, image_scores, metric_table

Summary = Mapping[str, Any]

_HEADINGS = {
    "dsc": "DSC",
    "hammoud": "Hammoud",
    "xor": "XOR",
    "jaccard": "Jaccard",
    "thresholded_jaccard": "ISIC score",
    "sensitivity": "sensitivity",
    "specificity": "specificity",
    "hd95_mm": "HD95 (mm)",
    "hd95_px": "HD95 (px)",
}
_CONSEQUENCES = {
    "unreadable truth": "not scored",
    "missing": "counted as a miss",
    "unusable": "counted as a miss",
    "unmatched": "not scored",
}
_POOR_BELOW, _GOOD_FROM = 0.6, 0.85
_FAULTS, _GRADES = ("missing", "unusable"), ("poor", "fair", "good")
_MOST_PRINTED = 10
_MOST_PLOTTED = 24
_MOST_TABLE_ROWS = 300


def summary_lines(summary: Summary) -> Iterator[str]:
    """The means of the first three metrics with their intervals, then the warnings and the first problems."""
    yield f"{summary['images']} image{'s' * (summary['images'] != 1)} scored. Means, with 95% intervals:"
    for names, estimates in (*_mean_rows(summary), *_difference_rows(summary)):
        figures = (f"{_HEADINGS[name]} {' '.join(_cell(estimates[name]))}" for name in ("dsc", "hammoud", "xor"))
        yield f"  {', '.join(names)}: {'  '.join(figures)}"
    yield from summary["warnings"]
    for problem in summary["problems"][:_MOST_PRINTED]:
        kind, file, message = problem["kind"], problem["file"], problem["message"]
        method = f" in {problem['method']}" if problem["method"] else ""
        # The cause of a failed reading starts with the file's path.
        yield f"{kind}{method}, {_CONSEQUENCES[kind]}: {file if kind in ('missing', 'unmatched') else message}"
    if len(summary["problems"]) > _MOST_PRINTED:
        yield f"summary.json names {len(summary['problems']) - _MOST_PRINTED} more."


def evaluation_page(
    summary: Summary,
    scored: Sequence[Scored],
    groupings: Mapping[str, Mapping[str, str]],
    confidences: Sequence[np.ndarray],
    folders: Sequence[Path],
    truth: Path,
) -> Page:
    """The report of an evaluation. Each method has one of ``folders``, and ``confidences`` with one for each case."""
    methods = list(summary["methods"])
    labels = list(summary["methods"][methods[0]].get("labels", ()))
    metrics, scores = metric_table(scored)
    shown = [index for index, metric in enumerate(metrics) if metric.startswith(("dsc", "hammoud", "xor", "hd95"))]
    overall = image_scores(scores)[..., shown]
    cards = [
        Card(
            each.case.name,
            overlay_key(index, each.case),
            *_verdict(each.faults[index], overall[index, row, 0]),
            numbers=[
                *overall[index, row].tolist(),
                *scores[index, row, : len(labels), 0].tolist(),
                float(confidences[index][row]),
                100 * each.true_share,
            ],
            facets=[method] * (len(methods) > 1) + [members[each.case.name] for members in groupings.values()],
            masks=_mask_names(each.case.predictions[index], each.case.truth),
        )
        for index, method in enumerate(methods)
        for row, each in enumerate(scored)
    ]
    kinds = Counter(problem["kind"] for problem in summary["problems"])
    problems = [f"{kind.capitalize()}: {count}, {_CONSEQUENCES[kind]}. See Problems." for kind, count in kinds.items()]
    images = next((searched_folder(each.case.image) for each in scored if each.case.image), None)
    places = {"truth": [truth], "predictions": folders, "images": [images] if images else []}
    facets = {"method": methods} if len(methods) > 1 else {}
    facets |= {grouping: sorted(set(members.values()), key=group_order) for grouping, members in groupings.items()}
    layers, legend = _layers(labels)
    return Page(
        title="Evaluation report",
        facts={name: ", ".join(str(path.resolve()) for path in paths) for name, paths in places.items() if paths},
        figures={
            "images": f"{summary['images']:,}",
            **{f"DSC, {name}": _cell(each["overall"]["dsc"]) for name, each in summary["methods"].items()},
        },
        warnings=[*summary["warnings"], *problems],
        notes=list(_notes(summary)),
        layers=layers,
        legend=legend,
        numbers=[
            *(_heading(metrics[index], summary) for index in shown),
            *(f"DSC, {label}" for label in labels),
            "confidence",
            "true size (%)",
        ],
        statuses=(*_FAULTS, *_GRADES),
        cards=sorted(cards, key=lambda card: (card.status in _GRADES, card.numbers[0])),
        plots=list(_plots(summary)),
        facets=facets,
        tables=[_shortened(table) for table in _tables(summary)],
        images=images,
    )


def _verdict(fault: tuple[str, str], dsc: float) -> tuple[str, str]:
    """In ``metrics.csv``, ``ok`` only means that a prediction could be read. On a card it would pass for praise."""
    return fault if fault[0] in _FAULTS else (_GRADES[bisect((_POOR_BELOW, _GOOD_FROM), dsc)], "")


def _mask_names(prediction: Source | None, truth: Source) -> dict[str, str]:
    return ({"prediction": prediction.name} if prediction else {}) | {"truth": truth.name}


def _layers(labels: Sequence[str]) -> tuple[list[Layer], list[tuple[str, str, Style]]]:
    """The prediction, the truth and, of several labels, where one is taken for another; and the legend for them."""
    if not labels:
        layers = [Layer([("prediction", label_colour(0))]), Layer([("truth", label_colour(1))], "dashed")]
        return layers, [(*layer.labels[0], layer.style) for layer in layers]
    colours, wrong = [(label, label_colour(place)) for place, label in enumerate(labels)], ("wrong label", "#ff1f3d")
    layers = [
        Layer([(f"predicted {label}", colour) for label, colour in colours]),
        Layer([(f"true {label}", colour) for label, colour in colours], "dashed"),
        Layer([wrong], "hatched"),
    ]
    legend: list[tuple[str, str, Style]] = [(label, colour, "solid") for label, colour in colours]
    return layers, [*legend, ("prediction", "#ccc", "solid"), ("truth", "#ccc", "dashed"), (*wrong, "hatched")]


def _heading(metric: str, summary: Summary) -> str:
    return _HEADINGS[f"hd95_{summary['hd95_unit']}" if metric == "hd95" else metric]


def _cell(estimate: Estimate, decimals: int = 3) -> tuple[str, str]:
    """A mean, and its small print."""
    figure = f"{{:z.{decimals}f}}".format
    details = []
    if estimate["low"] is not None:
        details.append(f"{figure(estimate['low'])} to {figure(estimate['high'])}")
    if estimate["undefined"]:
        details.append(f"{estimate['undefined']} undefined")
    return figure(estimate["mean"]) if estimate["n"] else "none", f"({'; '.join(details)})" if details else ""


_Rows = list[tuple[list[str], Estimates]]


def _mean_rows(summary: Summary) -> _Rows:
    rows: _Rows = []
    for method, results in summary["methods"].items():
        if "labels" in results:
            parts = [*results["labels"].items(), ("mean of labels", results["overall"]), ("merged", results["merged"])]
            rows += [([method, label], estimates) for label, estimates in parts]
        else:
            rows.append(([method], results["overall"]))
    return rows


def _difference_rows(summary: Summary) -> _Rows:
    return [([f"{each['method']} minus {each['minus']}"], each["overall"]) for each in summary["differences"]]


def _group_rows(summary: Summary) -> dict[str, _Rows]:
    methods = summary["methods"]
    return {
        grouping: [
            ([group] + [method] * (len(methods) > 1), results["groups"][grouping][group])
            for group in groups
            for method, results in methods.items()
        ]
        for grouping, groups in next(iter(methods.values()))["groups"].items()
    }


def _tables(summary: Summary) -> Iterator[Table]:
    def table(title: str, caption: str, keys: list[str], rows: _Rows) -> Table:
        columns = [*keys[: len(rows[0][0])], "images", *(_heading(metric, summary) for metric in summary["means"])]
        cells: list[list[str | tuple[str, str]]] = []
        for names, estimates in rows:
            figures = [_cell(each, 1 if "hd95" in metric else 3) for metric, each in estimates.items()]
            cells.append([*names, str(estimates["dsc"]["n"]), *figures])
        return Table(title, caption, columns, cells)

    yield table("Means", "Lower is better for Hammoud, XOR and HD95.", ["method", "label"], _mean_rows(summary))
    if differences := _difference_rows(summary):
        tie = "Image by image. A difference whose interval includes 0 is a tie."
        yield table("Paired differences", tie, ["methods"], differences)
    for grouping, rows in _group_rows(summary).items():
        yield table(f"By {grouping}", "", [grouping, "method"], rows)
    if problems := [[value or "" for value in problem.values()] for problem in summary["problems"]]:
        yield Table("Problems", "", ["kind", "method", "file", "cause"], problems)


def _shortened(table: Table) -> Table:
    if len(table.rows) <= _MOST_TABLE_ROWS:
        return table
    caption = f"{table.caption} The first {_MOST_TABLE_ROWS} of {len(table.rows):,} rows; summary.json has all."
    return Table(table.title, caption, table.columns, table.rows[:_MOST_TABLE_ROWS])


def _notes(summary: Summary) -> Iterator[str]:
    yield f"Intervals are 95%, from {RESAMPLES:,} bootstrap resamples of the images with seed {summary['seed']}."
    yield f"A result is poor with a DSC under {_POOR_BELOW}, good from {_GOOD_FROM}, and fair in between."
    for method, results in summary["methods"].items():
        if (check := results["confidence"]) and check["spearman"] is not None:
            yield (
                f"The confidence of {method} ranks its true DSC with Spearman {check['spearman']:.2f}, "
                f"and is off by {check['mean_absolute_error']:.3f} on average."
            )


def _plots(summary: Summary) -> Iterator[dict[str, object]]:
    by_method = {"colour": "method", "y": "DSC"}
    yield {"kind": "histogram", "title": "DSC", "x": "DSC", "colour": "method"}
    yield {"kind": "scatter", "title": "DSC by true size", "x": "true size (%)", "logarithmic": True, **by_method}
    yield {"kind": "scatter", "title": "DSC by confidence", "x": "confidence", **by_method}
    intervals = {"Paired differences": _difference_rows(summary)}
    intervals |= {f"By {grouping}": rows for grouping, rows in _group_rows(summary).items()}
    for title, rows in intervals.items():
        lines = [
            [names[0], names[-1], *(estimates["dsc"][key] for key in ("mean", "low", "high"))]
            for names, estimates in rows
            if estimates["dsc"]["low"] is not None
        ]
        if len(lines) <= _MOST_PLOTTED:
            colour = None if title == "Paired differences" else "method"
            yield {"kind": "intervals", "title": title, "x": "mean DSC", "rows": lines, "colour": colour}
