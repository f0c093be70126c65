import csv
import math

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from monai_fss.errors import InputError
from monai_fss.io.tables import number_parser, parse_number, read_table, write_table

CLEAN = "image,site\na.png,Schädel\nb.png,pied é\nc.png,\n"
ROWS = [{"image": "a.png", "site": "Schädel"}, {"image": "b.png", "site": "pied é"}, {"image": "c.png", "site": ""}]
SAVED = {
    "clean": CLEAN.encode(),
    "Excel's CSV UTF-8": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Excel's CSV in Germany": CLEAN.replace(",", ";").encode("cp1252"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "old Mac line ends": CLEAN.replace("\n", "\r").encode(),
    "sep line": f"sep=;\n{CLEAN.replace(',', ';')}".encode(),
    "title": f"Cohort B,\n,\n{CLEAN}".encode(),
    "title with a comma, over semicolons": f"Cohort B, spring\n\n{CLEAN.replace(',', ';')}".encode(),
    "empty rows and columns": CLEAN.replace("\n", ",,\n,,,\n").encode(),
    "typed": CLEAN.replace(",", " , ").replace("image", "Image").encode(),
    "all quoted": '"image", "site"\n"a.png", "Schädel"\n"b.png", "pied é"\n"c.png", ""'.encode(),
    "joined exports": CLEAN.replace("b.png", "image,site\nb.png").encode(),
}


@pytest.mark.parametrize("required", [(), ["Site"]])
@pytest.mark.parametrize("form", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, form, required):
    (tmp_path / "t.csv").write_bytes(SAVED[form])
    assert read_table(tmp_path / "t.csv", required) == ROWS


def test_decimal_commas_do_not_split_cells(tmp_path):
    (tmp_path / "t.csv").write_text("image;x;y\na;1,5;2,25\nb;3,5;4\n")
    assert [parse_number(row["y"]) for row in read_table(tmp_path / "t.csv")] == [2.25, 4]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.csv", b"", "empty"),
        ("t.csv", b"image,place\na,b\n", "no column named site; it has image, place"),
        ("t.csv", b"image,site,Site\na,b,c\n", "two columns are named site"),
        ("t.csv", b"image,site\na,head\nb,head, neck\n", "line 3: 3 cells"),
        ("t.csv", b'image,site\na,"head\nb,neck\n', "quotation mark"),
        ("t.csv", b"PK\3\4\0\0\x81\x8d\xff", "not a text file"),
        ("t.xlsx", b"PK", "save the sheet as CSV"),
        ("absent.csv", None, "No such file"),
    ],
)
def test_a_bad_table_names_its_cause(tmp_path, name, content, cause):
    if content is not None:
        (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_table(tmp_path / name, ["site"])


@pytest.mark.parametrize("text", ["1,234", "nan", "inf", "", "12 px", "1.234,5"])
def test_doubtful_numbers_are_refused(text):
    with pytest.raises(InputError):
        parse_number(text)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1.240;30,5;7", 1240),
        ("1.240;1.300,25", 1240),
        ("1.240,5;7", 1240.5),
        ("1,240;30,5", 1.24),
        ("1.240;30.5;7", 1.24),
        ("1,240;30.5", 1240),
        ("1,240.5;7", 1240.5),
        ("1.240;310.000;;25.125", 1.24),
        ("1,240;310,000", 1.24),
        ("30.125;7", 30.125),
        ("1\u202f240;7", 1240),
        ("1'240.5;7", 1240.5),
        ("1.240;7", None),
        ("1,240;7", None),
        ("1.240;2,5;3.5", None),
    ],
)
def test_a_tables_other_numbers_tell_thousands_from_fractions(cells, expected):
    cells = cells.split(";")
    parse = number_parser(cells)
    if expected is None:
        with pytest.raises(InputError, match="ambiguous"):
            parse(cells[0])
    else:
        assert parse(cells[0]) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["€", "ÉÈ ±", "µm²", "é", "œ\u2019Š"])
@pytest.mark.parametrize("plain_rows", [0, 2000])
def test_a_few_letters_are_enough_for_each_encoding(tmp_path, encoding, text, plain_rows):
    (tmp_path / "t.csv").write_bytes(("image,site\n" + "a,b\n" * plain_rows + f"c,{text}\n").encode(encoding))
    assert read_table(tmp_path / "t.csv")[-1] == {"image": "c", "site": text}


def test_formulas_are_written_as_text_and_numbers_as_numbers(tmp_path):
    values = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "a=1", -1.5, -2, math.nan, None, 1 / 3]
    write_table(tmp_path / "t.csv", ["=name", "n"], ({"=name": value, "n": 0} for value in values))
    with (tmp_path / "t.csv").open(newline="") as file:
        cells = [row[0] for row in csv.reader(file)]
    assert cells == ["'=name", "'=1+1", "'+1", "'-1", "'@SUM(A1)", "'\t=1", "a=1", "-1.5", "-2", "", "", "0.333333"]


names = st.text("'=+-@\",;|\n aé", min_size=1) | st.text(st.characters(exclude_categories=["C"]), min_size=1)


@settings(derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(names.filter(lambda name: name == name.strip()), min_size=1, max_size=5))
def test_any_name_comes_back(tmp_path, images):
    rows = [{"image": image, "status": "ok"} for image in images]
    write_table(tmp_path / "t.csv", ["image", "status"], rows)
    assert read_table(tmp_path / "t.csv", ["image"]) == rows
