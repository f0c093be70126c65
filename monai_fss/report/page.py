"""What a report holds, and how it becomes one HTML page that needs no network."""

import base64
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from monai_fss.io.ledger import Ledger
from monai_fss.report.thumbnails import thumbnail_name

REPORT = "report.html"
# The first pictures are inside the page, so that it can be sent on alone. The rest are linked, which keeps it quick.
EMBEDDED_PICTURES = 500


@dataclass(frozen=True, slots=True)
class Card:
    """One result in the gallery.

    Attributes:
        name: the image's name.
        thumbnail: the key under which its picture was saved, if it has one.
        status: ``ok``, or a word for what is amiss.
        message: the reason, in plain words.
        numbers: what it can be sorted and plotted by, in the order of `Page.numbers`.
        facets: what it can be filtered by, in the order of `Page.facets`.
    """

    name: str
    thumbnail: str | None
    status: str
    message: str
    numbers: Sequence[float | None]
    facets: Sequence[str] = ()


@dataclass(frozen=True)
class Table:
    """Rows of text under a title. A cell may be a pair: a figure, and the small print beneath it."""

    title: str
    caption: str
    columns: Sequence[str]
    rows: Sequence[Sequence[str | tuple[str, str]]]


@dataclass(frozen=True)
class SupportPicture:
    """One support image as JPEGs: with the mask that was used, and its Fiedler map if the spectral step made that."""

    name: str
    outlined: bytes
    fiedler: bytes | None
    kept: bool
    note: str


@dataclass(frozen=True)
class Page:
    """A report. ``cards`` come worst first; ``plots`` are the descriptions that ``plots.js`` draws."""

    title: str
    figures: Mapping[str, str]
    warnings: Sequence[str]
    notes: Sequence[str]
    legend: Sequence[tuple[str, str]]
    numbers: Sequence[str]
    cards: Sequence[Card]
    plots: Sequence[Mapping[str, object]]
    facets: Sequence[str] = ()
    tables: Sequence[Table] = ()
    supports: Sequence[SupportPicture] = ()


def write_page(ledger: Ledger, page: Page) -> Path:
    """Write ``report.html``. Users' text is escaped, and the page's policy lets no script run but its own."""
    assets = files("monai_fss.report")
    script = "".join((assets / name).read_text("utf-8") for name in ("plots.js", "gallery.js"))
    environment = Environment(
        loader=PackageLoader("monai_fss.report", ""),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["data_url"] = _data_url
    stream = environment.get_template("page.html").stream(
        page=page,
        cards=_card_rows(ledger.output, page.cards),
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )
    with ledger.write(REPORT) as path, path.open("wb") as file:
        stream.dump(file, encoding="utf-8", errors="backslashreplace")
    return ledger.output / REPORT


def _card_rows(output: Path, cards: Sequence[Card]) -> Iterator[list[object]]:
    for rank, card in enumerate(cards):
        picture = card.thumbnail and thumbnail_name(card.thumbnail)
        if picture and rank < EMBEDDED_PICTURES and (output / picture).is_file():
            picture = _data_url((output / picture).read_bytes())
        numbers = [None if number is None or number != number else round(number, 4) for number in card.numbers]
        yield [card.name, picture, card.status, card.message, numbers, card.facets]


def _data_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
