"""CSV tables: ours are written so that text stays text, and users' are read as spreadsheets save them."""

import csv
import io
import math
import re
import shutil
import statistics
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from monai_fss.errors import InputError
from monai_fss.io.atomic import atomic_write

MAX_TABLE_BYTES = 200_000_000
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_DELIMITERS = ",;\t|"
_WORKBOOK_SUFFIXES = {".xlsx", ".xls", ".ods", ".numbers"}
# Apostrophes are part of the pattern so that escaping can be undone for a name that starts with one.
_FORMULA = re.compile(r"['\s]*[=+\-@]")

_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,'\u2019\s])\d{3}(?:\1\d{3})*(?P<fraction>(?!\1)[.,]\d+)?")
_LARGEST_DOUBTFUL = 20  # No picture is 20,000 pixels wide, so 30.125 is a fraction unless its table says otherwise.

_END = "\0"  # read as a line after the file's last; an open quotation mark swallows it

_Lines = list[tuple[int, list[str]]]


def write_table(path: str | Path, columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> None:
    """Write a UTF-8 CSV file, whole or not at all.

    Text that a spreadsheet would run as a formula gets a leading apostrophe, which `read_table` takes off.
    Absent values, None and NaN become empty cells; floats keep six decimals.
    """
    with (
        atomic_write(Path(path)) as temporary,
        temporary.open("w", newline="", encoding="utf-8", errors="backslashreplace") as file,
    ):
        writer = csv.writer(file)
        writer.writerow(map(_cell, columns))
        writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)


def join_tables(path: str | Path, columns: Sequence[str], parts: Iterable[Path]) -> None:
    """Write the rows of tables that `write_table` gave these plain ``columns`` as one table, holding none in memory."""
    with atomic_write(Path(path)) as temporary, temporary.open("wb") as file:
        file.write(f"{','.join(columns)}\r\n".encode())
        for part in parts:
            with part.open("rb") as rows:
                rows.readline()
                shutil.copyfileobj(rows, file)


def read_table(path: str | Path, required: Sequence[str] = ()) -> list[dict[str, str]]:
    """Read a CSV file into one dictionary for each row, keyed by `column_key` of the header's cells.

    Commas, semicolons, tabs and bars all separate. Title lines above the header, empty rows and space around
    cells are dropped.

    Args:
        path: the file, in UTF-8, UTF-16 or Windows-1252.
        required: columns that the header must have, in any letter case.
    """
    path = Path(path)
    wanted = {column_key(name) for name in required}
    text = _read_text(path)
    try:
        readings = [_from_header(_split(text, delimiter), wanted) for delimiter in _DELIMITERS]
    except csv.Error as error:
        raise InputError(f"{path}: not a CSV table ({error})") from error
    lines = max(readings, key=lambda lines: _fit(lines, wanted))
    if not lines:
        raise InputError(f"{path}: the table is empty")
    if lines[-1][1][-1].endswith(_END):
        raise InputError(f"{path}: a quotation mark is never closed, before {lines[-1][1][-1][:20]!r}")

    header = [column_key(cell) for cell in lines[0][1]]
    if absent := wanted - set(header):
        raise InputError(f"{path}: no column named {', '.join(sorted(absent))}; it has {', '.join(header)[:200]}")
    if twice := [name for name in sorted(wanted) if header.count(name) > 1]:
        raise InputError(f"{path}: two columns are named {twice[0]}; rename one")
    rows = []
    for number, cells in lines[1:]:
        if len(cells) > len(header):
            raise InputError(f"{path}, line {number}: {len(cells)} cells under a header of {len(header)}")
        if [column_key(cell) for cell in cells] != header:  # joined exports repeat their header
            rows.append(dict(zip(header, cells + [""] * (len(header) - len(cells)), strict=True)))
    return rows


def column_key(name: str) -> str:
    """The form of a column's name under which `read_table` returns it: lower case, single spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def parse_number(text: str) -> float:
    """A finite number with a decimal point or a decimal comma.

    Raises:
        InputError: for anything else, and for ``1,234``, which may be either a fraction or a thousand.
    """
    if re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text):
        raise InputError(f"{text!r} is ambiguous: write it with no thousands separator, or with a decimal point")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{text!r} is not a number")
    return number


def number_parser(cells: Iterable[str]) -> Callable[[str], float]:
    """`parse_number` for one table, whose `cells` show whether ``1.240`` and ``1,240`` are fractions or thousands."""
    numbers = [cell for cell in cells if re.fullmatch(r"[+-]?\d[\d.,'\u2019\s]*", cell)]
    fractions = [match["fraction"] or "" if (match := _THOUSANDS.fullmatch(cell)) else cell for cell in numbers]
    marks = {match[1] for cell in fractions if (match := re.fullmatch(r"[+-]?\d*([.,])\d+", cell))}
    marks = marks or {mark for mark in ".," if all(mark in cell for cell in numbers)}  # three decimals throughout

    def parse(text: str) -> float:
        if not (match := _THOUSANDS.fullmatch(text)):
            return parse_number(text)
        mark = match[1]
        if mark in ".," and not match["fraction"] and text.count(mark) == 1:
            fraction = float(text.replace(",", "."))
            if marks == {mark} or (not marks and mark == "." and fraction >= _LARGEST_DOUBTFUL):
                return fraction
            if len(marks) != 1:
                raise InputError(f"{text!r} is ambiguous: write it as {text.replace(mark, '')}, or as {text}0")
        return parse_number(text.replace(mark, ""))

    return parse


def _cell(value: object) -> object:
    if isinstance(value, float):
        return "" if math.isnan(value) else round(value, 6) if abs(value) >= 0.1 else float(f"{value:.6g}")
    if value is None or isinstance(value, int):
        return value
    return f"'{value}" if _FORMULA.match(str(value)) else value


def _read_text(path: Path) -> str:
    from charset_normalizer import from_bytes

    if path.suffix.lower() in _WORKBOOK_SUFFIXES:
        raise InputError(f"{path}: a workbook cannot be read; save the sheet as CSV")
    try:
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(f"{path}: a table may have at most {MAX_TABLE_BYTES // 10**6} MB")
        readings = from_bytes(path.read_bytes(), cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    best = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)  # Nearly any bytes fit that.
    if best is None or "\0" in (text := str(best)):
        raise InputError(f"{path}: not a text file that can be read; save it as CSV UTF-8")
    return text


def _split(text: str, delimiter: str) -> _Lines:
    """Numbered rows that hold something, without their trailing empty cells."""
    reader = csv.reader(io.StringIO(f"{text}\n{_END}", newline=""), delimiter=delimiter, skipinitialspace=True)
    lines = []
    for row in reader:
        cells = [_unescape(cell.strip()) for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells and cells != [_END]:
            lines.append((reader.line_num, cells))
    return lines


def _unescape(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def _from_header(lines: _Lines, wanted: set[str]) -> _Lines:
    """Drop what stands above the header: the first row that is as wide as most, and names the wanted columns."""
    if not lines:
        return lines
    usual_width = statistics.mode(len(cells) for _, cells in reversed(lines))
    wide = [index for index, (_, cells) in enumerate(lines) if len(cells) >= usual_width]
    named = (index for index, (_, cells) in enumerate(lines) if wanted and wanted <= set(map(column_key, cells)))
    return lines[next(named, wide[0]) :]


def _fit(lines: _Lines, wanted: set[str]) -> tuple[bool, int, int]:
    """Ranks the readings of one file by different delimiters."""
    header = lines[0][1] if lines else []
    rows_that_fit = sum(1 < len(cells) <= len(header) for _, cells in lines)
    return wanted <= set(map(column_key, header)), rows_that_fit, len(header)
