from pathlib import Path

import pytest

from monai_fss.errors import InputError
from monai_fss.io.folders.sources import Source
from monai_fss.support.box_table import read_boxes
from monai_fss.support.support import Box

IMAGE = Source("a.jpg", (Path("a.jpg"),))


@pytest.fixture
def read(tmp_path):
    def read(text, labels=None):
        (tmp_path / "boxes.csv").write_text(text, "utf-8")
        boxes, names = read_boxes(tmp_path / "boxes.csv", [IMAGE], labels)
        return boxes[IMAGE], names

    return read


def table(heading, *cells):
    return f"image,x0,y0,x1,y1,{heading}\n" + "".join(f"a,1,2,30,40,{cell}\n" for cell in cells)


@pytest.mark.parametrize("heading", ["label", "Class", "category", "class_name", "Label Name", "name"])
def test_a_class_column_gives_labels_in_any_letter_case(read, heading):
    boxes, names = read(table(heading, "Polyp", "snare  tip", "POLYP.", "Snare\xa0tip"))
    assert ([box.value for box in boxes], names) == ([1, 2, 1, 2], {1: "Polyp", 2: "snare  tip"})


@pytest.mark.parametrize(
    ("text", "labels", "values", "names"),
    [
        (table("class", "Polyp", "polyp"), None, [0, 0], {}),
        (table("class", "Polyp", "tool"), {7: "polyp", 3: "Tool"}, [7, 3], {7: "Polyp", 3: "tool"}),
        (table("class_id", "3.0", "7", "03"), None, [3, 7, 3], {}),
        (table("class", "0", "1"), None, [1, 2], {1: "0", 2: "1"}),
        (table("class_id,class_name", "9,a", "4,b"), None, [1, 2], {1: "a", 2: "b"}),
        (table("label,class", ",a", ",b"), None, [1, 2], {1: "a", 2: "b"}),
    ],
)
def test_which_value_a_class_gets(read, text, labels, values, names):
    boxes, found = read(text, labels)
    assert ([box.value for box in boxes], found) == (values, names)


def test_a_point_among_decimal_commas_marks_thousands(read):
    assert read("image;x0;y0;x1;y1\na;980,5;20;1.240;400\n")[0] == [Box(980.5, 20, 1240, 400)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image;x0;y0;x1;y1\na;980;20;1.240;400\n", r"'1\.240' is ambiguous"),
        ("image,x0,y0,x1,y1,x1\na,1,2,30,40,50\n", "two columns are named x1"),
    ],
)
def test_a_doubtful_table_is_refused(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)
