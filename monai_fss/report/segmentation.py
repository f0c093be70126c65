"""The report of a ``segment`` run: which results to check first, and which supports were used."""

import statistics
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from monai_fss.io.decisions import Decision
from monai_fss.io.ledger import Ledger
from monai_fss.metrics.size import count_columns, size_columns
from monai_fss.report.overlays import label_colour
from monai_fss.report.page import Card, Layer, Page, write_page
from monai_fss.report.supports import Load, support_cards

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
    *,
    load_support: Load | None = None,
    images: Path | None = None,
    review_below: float | None = None,
    decisions: Sequence[Decision] = (),
) -> Path:
    """Write ``report.html`` from the rows of ``results.csv`` and the pictures that `save_thumbnail` kept.

    Args:
        ledger: the run's output folder.
        rows: every row, those of earlier runs and other processes included. One with a ``mask_digest`` can be
            accepted or rejected.
        labels: mask value to name.
        notes: lines for the summary.
        warnings: lines that the reader must not miss.
        examples: the support's images, as `SupportSet.examples` gives them.
        load_support: reads one of those again, to show it at its own size and with all of its slices.
        images: the folder that was segmented.
        review_below: the confidence under which a result is marked ``review``.
        decisions: those made so far.
    """
    columns = ["confidence", *size_columns(labels), *count_columns(labels)]
    cards = sorted((_card(row, columns) for row in rows), key=_urgency)
    counts = Counter(card.status for card in cards)
    confidences = [card.numbers[0] for card in cards if card.numbers[0] is not None]
    facts = {
        "images": images and str(images.resolve()),
        "review": review_below and f"confidence under {review_below:g}",
    }
    colours = [(name, label_colour(place)) for place, name in enumerate(labels.values())]
    page = Page(
        title="Segmentation report",
        facts={name: fact for name, fact in facts.items() if fact},
        figures={
            "images": f"{len(cards):,}",
            "ok": f"{counts['ok']:,}",
            "to review": f"{counts['review']:,}",
            "failed": f"{counts['failed']:,}",
            "median confidence": f"{statistics.median(confidences):.2f}" if confidences else "none",
        },
        warnings=warnings,
        notes=[*notes, "Confidence estimates a mask's DSC against a careful manual outline."],
        layers=[Layer(colours)],
        legend=[(name, colour, "solid") for name, colour in colours],
        numbers=[_heading(column) for column in columns],
        counts=[_heading(column) for column in columns if column.endswith(("area_px", "objects"))],
        statuses=_STATUS_ORDER,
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
        supports=list(support_cards(ledger.output, examples, labels, load_support)),
        images=images,
        decisions=decisions,
    )
    return write_page(ledger, page)


def _card(row: Mapping[str, Any], columns: Sequence[str]) -> Card:
    return Card(
        name=row["image"],
        overlay=None if row["status"] == "failed" else row["image"],
        status=row["status"],
        message=row.get("message") or "",
        numbers=[None if row.get(column) in (None, "") else float(row[column]) for column in columns],
        masks={"mask": row["mask"]} if row.get("mask") else {},
        mask_digest=row.get("mask_digest"),
    )


def _urgency(card: Card) -> tuple[int, float, str]:
    return _STATUS_ORDER.index(card.status), card.numbers[0] or 0.0, card.name


def _heading(column: str) -> str:
    """``nucleus_area_mm2`` reads ``nucleus area (mm²)``."""
    name, separator, unit = column.rpartition("_")
    return name.replace("_", " ") + _UNITS.get(separator + unit, f" {unit}") if separator else column
