from pathlib import Path

import pytest

from monai_fss.errors import InputError
from monai_fss.io.folders.sources import Source
from monai_fss.scoring import evaluate
from monai_fss.scoring.cases import Case
from monai_fss.scoring.groups import by_column
from tests.scoring.boxes import EMPTY, box


@pytest.fixture
def grouped(tmp_path):
    def grouped(names, table, column="site"):
        (tmp_path / "t.csv").write_text(table, encoding="utf-8")
        cases = [Case(Source(name, (Path(name),)), None, ()) for name in names]
        return list(by_column(cases, tmp_path / "t.csv", column)[1].values())

    return grouped


@pytest.mark.parametrize(
    ("names", "table"),
    [
        (["a.png", "b.png"], "image,site\na.jpg,head\nB,foot"),
        (["a_segmentation.png", "b_mask.png"], "Site;Bild\nhead;a\nfoot;b\nhand;not scored"),
        (["x/a.png", "y/a.png"], "file,site\nC:\\data\\x\\a.jpg,head\n./y/a,foot\nz/a.jpg,hand"),
        (["a.png", "x/a.png"], "file,site\na.png,head\nx/a.png,foot"),
        (["a.png", "x/a.png"], "file,site\n/data/a.png,head\n/data/x/a.png,foot"),
        (["A.png", "a.png"], "file,site\nA,head\na,foot"),
        (["a.png", "a_lesion.png"], "file,site\nA.jpg,head\nA_lesion.jpg,foot"),
        (["a.jpg", "a.png"], "file,site\na.jpg,head\na.png,foot"),
        (["007.png", "010.png"], "id,site\n7,head\n10,foot"),
        (["0.png", "1.png"], ",image,site\n0,1,foot\n1,0,head"),  # after pandas' row numbers
        (["e\u0301.png", "b.png"], "image,site\né.png,head\nb.png,foot\nb.png,Foot"),
    ],
)
def test_cells_find_their_images(grouped, names, table):
    assert grouped(names, table) == ["head", "foot"]


def test_blank_and_absent_rows_are_groups_of_their_own(grouped):
    table = "image,site\na,Head\nb,head \nc,\n"
    assert grouped(["a.png", "b.png", "c.png", "d.png"], table, None) == ["Head", "Head", "(blank)", "(not listed)"]


@pytest.mark.parametrize(
    ("table", "column", "cause"),
    [
        ("image,site\nb,head\nb,foot", "site", "both 'head' and 'foot'"),
        ("image,site\na,head", "site", "could be x/a.png or y/a.png"),
        ("image,site\nz,head", "site", "no column holds the names"),
        ("image,site\n", "site", "no column holds the names"),
        ("image,site,age\nb,head,3", None, "--group-by, from site, age"),
        ("left,right,site\nb,x/a,head", "site", "could each name the images"),
    ],
)
def test_an_ambiguous_table_is_refused(grouped, table, column, cause):
    with pytest.raises(InputError, match=cause):
        grouped(["x/a.png", "y/a.png", "b.png"], table, column)


def test_means_by_the_users_column_and_by_size(save, rows, tmp_path):
    truth = save("truth", {"a.png": box(0, 10), "b.png": box(0, 30), "c.png": box(0, 10), "d.png": EMPTY})
    predictions = save("pred", {"a.png": box(5, 15), "b.png": box(0, 30), "c.png": EMPTY, "d.png": EMPTY})
    (tmp_path / "t.csv").write_bytes("Bild;Körperteil\r\na;Fuß\r\nb;Fuß\r\nc;=Kopf\r\n".encode("cp1252"))
    summary = evaluate(predictions, truth, tmp_path / "out", groups=tmp_path / "t.csv", group_by="Körperteil").summary
    means = {
        grouping: [(group, each["dsc"]["mean"]) for group, each in groups.items()]
        for grouping, groups in summary["methods"]["pred"]["groups"].items()
    }
    assert means == {
        "körperteil": [("=Kopf", 0), ("Fuß", 0.75), ("(not listed)", 1)],
        "object size": [("empty", 1), ("5% to 20%", 0.25), ("50% and over", 1)],
    }
    assert [row["group_körperteil"] for row in rows()] == ["Fuß", "Fuß", "'=Kopf", "(not listed)"]
    assert "d.png" in summary["warnings"][0]
