"""The report of a ``segment`` run: which results to check first, and which supports were used."""

import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from monai_fss.io.ledger import Ledger
from monai_fss.metrics.size import count_columns, size_columns
from monai_fss.report.page import Card, Page, SupportPicture, write_page
from monai_fss.report.thumbnails import fiedler_picture, label_colours, outlined

if TYPE_CHECKING:
    from monai_fss.support.notes import Example

_STATUS_ORDER = ("failed", "review", "ok")
_UNITS = {"_px": " (px)", "_mm": " (mm)", "_mm2": " (mm²)", "_mm3": " (mm³)", "_ml": " (ml)"}


def write_segment_report(
    ledger: Ledger,
    rows: Iterable[Mapping[str, Any]],
    labels: Mapping[int, str],
    notes: Sequence[str] = (),
    warnings: Sequence[str] = (),
    examples: Iterable[Example] = (),
) -> Path:
    """Write ``report.html`` from the rows of ``results.csv`` and the pictures that `save_thumbnail` kept.

    Args:
        ledger: the run's output folder.
        rows: every row, those of earlier runs and other processes included.
        labels: mask value to name.
        notes: lines for the summary.
        warnings: lines that the reader must not miss.
        examples: the support's images, as `SupportSet.examples` gives them.
    """
    columns = ["confidence", *size_columns(labels), *count_columns(labels)]
    cards = sorted((_card(row, columns) for row in rows), key=_urgency)
    counts = Counter(card.status for card in cards)
    confidences = [card.numbers[0] for card in cards if card.numbers[0] is not None]
    page = Page(
        title="Segmentation report",
        figures={
            "images": f"{len(cards):,}",
            "ok": f"{counts['ok']:,}",
            "to review": f"{counts['review']:,}",
            "failed": f"{counts['failed']:,}",
            "median confidence": f"{statistics.median(confidences):.2f}" if confidences else "none",
        },
        warnings=warnings,
        notes=[*notes, "Confidence estimates a mask's DSC against a careful manual outline."],
        legend=[(labels[value], colour) for value, colour in label_colours(labels).items()],
        numbers=[_heading(column) for column in columns],
        cards=cards,
        plots=[
            {"kind": "histogram", "title": "Confidence", "x": "confidence", "colour": "status"},
            {
                "kind": "scatter",
                "title": "Confidence by size",
                "x": _heading(columns[1]),
                "y": "confidence",
                "colour": "status",
                "logarithmic": True,
            },
        ],
        supports=[_support_picture(example, labels) for example in examples],
    )
    return write_page(ledger, page)


def _card(row: Mapping[str, Any], columns: Sequence[str]) -> Card:
    numbers = [None if row.get(column) in (None, "") else float(row[column]) for column in columns]
    thumbnail = None if row["status"] == "failed" else row["image"]
    return Card(row["image"], thumbnail, row["status"], row.get("message") or "", numbers)


def _urgency(card: Card) -> tuple[int, float, str]:
    return _STATUS_ORDER.index(card.status), card.numbers[0] or 0.0, card.name


def _heading(column: str) -> str:
    """``nucleus_area_mm2`` reads ``nucleus area (mm²)``."""
    name, separator, unit = column.rpartition("_")
    return name.replace("_", " ") + _UNITS.get(separator + unit, f" {unit}") if separator else column


def _support_picture(example: Example, labels: Mapping[int, str]) -> SupportPicture:
    fiedler = None if example.fiedler is None else fiedler_picture(example.fiedler, example.mask.shape)
    picture = outlined(example.thumbnail, example.mask, labels=labels)
    return SupportPicture(example.name, picture, fiedler, example.kept, example.note)
