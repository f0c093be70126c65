import json

import numpy as np
import pytest

from monai_fss import InputError
from monai_fss.io.decisions import Decisions, mask_digest
from tests.scoring.boxes import box

ENTRY = {"image": "a.jpg", "mask_digest": "1", "decision": "accepted", "note": "", "time": "2027-01-05T10:00:00.000Z"}


def document(*changes, **header):
    entries = [ENTRY | each for each in changes]
    return json.dumps({"format": "monai-fss decisions", "version": 1, "decisions": entries} | header)


def test_the_latest_decision_of_all_files_counts(tmp_path):
    (tmp_path / "decisions.json").write_text(document({}, {"image": "b.jpg", "mask_digest": "2"}))
    (tmp_path / "decisions (1).json").write_text(
        document(
            {"decision": "rejected", "time": "2027-01-05T08:00:00-03:00"},
            {"image": "b.jpg", "mask_digest": "2", "decision": "", "time": "2027-01-05T11:00:00+02:00"},
        ),
        "utf-8-sig",
    )
    decisions = Decisions(tmp_path, {"a.jpg", "b.jpg"})
    assert [decisions.verdict(*mask) for mask in (("a.jpg", "1"), ("b.jpg", "2"), ("a.jpg", "2"))] == [
        "rejected",
        "accepted",
        "",
    ]


def test_the_copy_outlasts_its_file_and_gives_way_to_an_edit(tmp_path):
    file = tmp_path / "decisions.json"
    file.write_text(document({}, {"image": "foreign.jpg", "mask_digest": "9"}))
    Decisions(tmp_path, ()).keep({"a.jpg"})
    file.unlink()
    Decisions(tmp_path, ()).keep(())
    assert [each.image for each in Decisions(tmp_path, ()).all()] == ["a.jpg"]
    file.write_text(document({"note": "edited"}))
    assert Decisions(tmp_path, ()).on("a.jpg", "1").note == "edited"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "Expecting value"),
        (document({})[:-9], "Unterminated string"),
        ("[1]", "no report of monai-fss saved it"),
        (document({}, version=2), "its version is 2"),
        (document(decisions=None), "no list"),
        (document({}, {"note": 5}), "entry 2 has no note"),
        (document({"decision": "yes"}), "entry 1 says 'yes'"),
        (document({"time": "Monday"}), "Monday"),
        (document({"time": "2027-01-05"}), "no zone"),
    ],
)
def test_a_damaged_or_foreign_file_is_named(tmp_path, text, cause):
    (tmp_path / "decisions.json").write_text(text)
    with pytest.raises(InputError, match=f"decisions.json: cannot be read as decisions .*{cause}"):
        Decisions(tmp_path, ())


def test_a_digest_tells_pixels_labels_and_images_apart_but_not_a_lone_labels_value():
    one, two = {1: "a"}, {1: "a", 2: "b"}
    first, wider, other = box(0, 5, 1)[None], box(0, 6, 1)[None], box(0, 5, 2)[None]
    assert mask_digest("x", first, one) == mask_digest("x", 255 * first.astype(np.int32), one)
    assert mask_digest("x", other, two) == mask_digest("x", np.asfortranarray(other, np.int32), two)
    cases = [("x", first, one), ("y", first, one), ("x", wider, one), ("x", first, two), ("x", other, two)]
    assert len({mask_digest(*case) for case in cases}) == len(cases)
