"""What a report holds, and how it becomes one HTML page that needs no network."""

import base64
import hashlib
import json
import math
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import datetime
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from jinja2 import Environment, PackageLoader, StrictUndefined

from monai_fss.io.decisions import FORMAT, VERSION, Decision
from monai_fss.io.folders.sources import Source
from monai_fss.io.ledger import Ledger
from monai_fss.io.own_folders import DECISIONS, LEDGER_FOLDER
from monai_fss.report.overlays import overlay_name, read_thumbnail

REPORT = "report.html"
# The first thumbnails are inside the page, so that it can be sent on alone. The rest are linked, which keeps it quick.
EMBEDDED_PICTURES = 500
# They become one module, in which each uses those before it.
_SCRIPTS = ("viewer.js", "cards.js", "plots.js", "overlays.js", "decisions.js", "inspector.js", "gallery.js")

Style = Literal["solid", "dashed", "hatched"]


@dataclass(frozen=True, slots=True)
class Card:
    """One result or support in the gallery.

    Attributes:
        name: the image's name.
        overlay: the key under which its pictures were saved, if it has any.
        status: a word or two for how it fared.
        message: the reason, in plain words.
        numbers: what it can be sorted and plotted by, in the order of `Page.numbers`.
        facets: what it can be filtered by, in the order of `Page.facets`.
        masks: the name of each of its masks' files, by what that mask is.
        mask_digest: that of a mask which can be accepted or rejected.
    """

    name: str
    overlay: str | None
    status: str
    message: str
    numbers: Sequence[float | None] = ()
    facets: Sequence[str] = ()
    masks: Mapping[str, str] = field(default_factory=dict)
    mask_digest: str | None = None


@dataclass(frozen=True)
class Layer:
    """How the viewer draws one mask of each overlay: the name and the colour of each label, and the style."""

    labels: Sequence[tuple[str, str]]
    style: Style = "solid"


@dataclass(frozen=True)
class Table:
    """Rows of text under a title. A cell may be a pair: a figure, and the small print beneath it."""

    title: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | tuple[str, str]]]


@dataclass(frozen=True, kw_only=True)
class Page:
    """A report.

    Attributes:
        facts: what it was made from.
        figures: the headline; each may be a pair, as a table's cell.
        legend: names, each with a colour and a style.
        numbers: the name of each of a card's numbers.
        counts: those of them that are whole.
        statuses: those that a card can have, in order.
        facets: the name of each of a card's facets, with its values in order.
        cards: worst first.
        plots: the descriptions that ``plots.js`` draws.
        images: the folder from which the cards' names lead to their images.
        decisions: those that the page starts with, and saves again with its own.
    """

    title: str
    facts: Mapping[str, str]
    figures: Mapping[str, str | tuple[str, str]]
    warnings: Sequence[str]
    notes: Sequence[str]
    layers: Sequence[Layer]
    legend: Sequence[tuple[str, str, Style]]
    numbers: Sequence[str]
    counts: Sequence[str] = ()
    statuses: Sequence[str]
    facets: Mapping[str, Sequence[str]] = field(default_factory=dict)
    cards: Sequence[Card]
    plots: Sequence[Mapping[str, object]]
    tables: Sequence[Table] = ()
    supports: Sequence[Card] = ()
    images: Path | None = None
    decisions: Sequence[Decision] = ()


def searched_folder(source: Source) -> Path:
    """The folder from which a source's name leads to it. A series may be named after its number, which is no path."""
    file, name = source.files[0].absolute(), PurePosixPath(source.name)
    ways = (file, *file.parents)
    return next(
        (folder for part in (name, name.parent) for folder in file.parents if folder / part in ways), file.parent
    )


def write_page(ledger: Ledger, page: Page) -> Path:
    """Write ``report.html``. Users' text is escaped, and the page's policy lets only its own script run or load one."""
    output, assets = ledger.output, files("monai_fss.report") / "web"
    script = "\n".join((assets / name).read_text("utf-8") for name in _SCRIPTS)
    environment = Environment(
        loader=PackageLoader("monai_fss.report", "web"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    data = {
        "output": {"path": str(output.resolve()), "url": output.resolve().as_uri()},
        "images": page.images and page.images.resolve().as_uri(),
        "layers": list(map(asdict, page.layers)),
        "legend": page.legend,
        "numbers": page.numbers,
        "counts": page.counts,
        "facets": [("status", page.statuses), *page.facets.items()],
        "plots": page.plots,
        "decisionFile": {"name": DECISIONS, "format": FORMAT, "version": VERSION},
        "decisions": list(map(asdict, page.decisions)),
        "supports": list(_card_rows(output, page.supports)),
        "cards": list(_card_rows(output, page.cards)),
    }
    text = environment.get_template("page.html").render(
        page=page,
        written=datetime.now().astimezone().strftime("%Y-%m-%d %H:%M %Z"),
        data=json.dumps(data, separators=(",", ":")).replace("<", r"\u003c"),  # so that no text ends its element
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with ledger.write(REPORT) as path:
        path.write_text(text, "utf-8", "backslashreplace", newline="")
    shutil.rmtree(output / LEDGER_FOLDER / "thumbnails", ignore_errors=True)  # those of an earlier release's page
    return output / REPORT


def _card_rows(output: Path, cards: Sequence[Card]) -> Iterator[list[Any]]:
    """As ``toCard`` in ``cards.js`` reads them."""
    for rank, card in enumerate(cards):
        numbers = [None if each is None or not math.isfinite(each) else float(f"{each:.9g}") for each in card.numbers]
        thumbnail = read_thumbnail(output, card.overlay) if card.overlay and rank < EMBEDDED_PICTURES else None
        overlay = card.overlay and overlay_name(card.overlay), thumbnail
        yield [card.name, card.status, card.message, numbers, card.facets, card.masks, card.mask_digest, *overlay]
