"""Drawings as users give them, with the shipped network."""

import csv

import nibabel
import nrrd
import numpy as np
import pytest

from monai_fss import InputError, Segmenter
from monai_fss.cli import main
from monai_fss.inference.drawn.drawing import EMPTY
from tests.inference.drawn.phantoms import ball, only, pixels_of
from tests.masks import dice

pytestmark = pytest.mark.slow

SHAPE, SPACING = (9, 40, 56), (5, 1, 1)
FIRST, SECOND = ball((4, 17, 15), 12, SHAPE, SPACING), ball((4, 22, 41), 11, SHAPE, SPACING)
LABELS = (FIRST + 2 * SECOND).astype(np.uint8)
AFFINE = np.array([[0, 1, 0, -5], [-1, 0, 0, 7], [0, 0, -5, 11], [0, 0, 0, 1.0]])


def save(path, slices):
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(slices.T.astype(np.uint16), AFFINE), path)
    return path


def load(path):
    return np.asarray(nibabel.load(path).dataobj).T


@pytest.fixture
def scan(tmp_path):
    return save(tmp_path / "scans/a.nii.gz", pixels_of(LABELS))


@pytest.fixture(scope="module")
def segmenter():
    return Segmenter(device="cpu")


@pytest.fixture
def segment(tmp_path, capsys):
    """Runs the command on the scans, and gives its status, what it printed, and the rows."""

    def run(*options):
        status = main(["segment", str(tmp_path / "scans"), "--output", str(tmp_path / "out"), *map(str, options)])
        table = tmp_path / "out/results.csv"
        rows = csv.DictReader(table.read_text("utf-8-sig").splitlines()) if table.exists() else []
        return status, "".join(capsys.readouterr()), {row["image"]: row for row in rows}

    return run


def test_the_command_and_segmenter_agree_and_a_mask_lasts_as_long_as_its_drawing(scan, segment, segmenter, tmp_path):
    drawn = only(LABELS, 4) * np.uint8(3)
    path, mask = save(tmp_path / "drawn/a.nii.gz", drawn), tmp_path / "out/masks/a.nii.gz"
    options = "--drawn", path.parent, "--labels", "3=bright,6=grey", "--probabilities"
    status, _, rows = segment(*options)
    assert (status, rows["a.nii.gz"]["status"]) == (0, "ok")
    assert float(rows["a.nii.gz"]["grey_volume_mm3"]) == pytest.approx(5 * SECOND.sum(), rel=0.2)
    assert np.array_equal(load(mask)[4], drawn[4]) and dice(load(mask) == 3, FIRST) > 0.85
    result = segmenter(scan, drawn=drawn.T)
    assert np.array_equal(result.mask.T, load(mask)) and list(result.labels) == [3, 6]
    assert np.array_equal(result.probabilities > 0.5, [result.mask == 3, result.mask == 6])
    assert np.array_equal(load(tmp_path / "out/probabilities/a.nii.gz")[1] > 0.5, load(mask) == 6)

    assert "1 kept from an earlier run" in segment(*options)[1]
    drawn = drawn.astype(np.uint16)
    drawn[5, 0, 0] = EMPTY
    save(path, drawn)
    assert "kept from" not in segment(*options)[1]
    assert load(mask)[3].any() and not load(mask)[5:].any()
    assert load(tmp_path / "out/probabilities/a.nii.gz")[:, 5:].max() < 0.5


def test_segments_keep_their_names_and_one_called_empty_marks_slices(scan, segmenter, tmp_path):
    drawn = only(FIRST, 4).astype(np.uint8) * 2
    drawn[3, 30, 30:40] = 1
    header = {"space": "right-anterior-superior", "space directions": AFFINE[:3, :3].T, "space origin": AFFINE[:3, 3]}
    for number, name in enumerate(["Empty", "kidney"]):
        header |= {f"Segment{number}_Name": name, f"Segment{number}_LabelValue": str(number + 1)}
        header[f"Segment{number}_Layer"] = "0"
    nrrd.write(str(tmp_path / "a.seg.nrrd"), drawn.T, header)
    result = segmenter(scan, drawn=tmp_path / "a.seg.nrrd")
    assert result.labels == {2: "kidney"}
    assert dice(result.mask.T[4:] == 2, FIRST[4:]) > 0.85 and not result.mask.T[:4].any()


def test_a_support_that_is_the_query_counts_as_drawn_on_it(scan, tmp_path):
    copy = save(tmp_path / "another name.nii", pixels_of(LABELS))
    rough = LABELS * (np.indices(SHAPE)[1] > 12).astype(np.uint8)
    assert np.array_equal(Segmenter([(copy, rough.T)], device="cpu")(scan).mask.T, rough)
    mask = Segmenter([(copy, only(rough, 4).T)], device="cpu")(scan).mask.T
    assert np.array_equal(mask[4], rough[4]) and dice(mask == 2, SECOND) > 0.8


def test_the_support_gives_the_labels_that_were_not_drawn(scan, tmp_path):
    other = np.roll(LABELS, 2, 1)
    segmenter = Segmenter([(save(tmp_path / "b.nii", pixels_of(other)), other.T)], "1=bright,2=grey", device="cpu")
    drawn = only(FIRST & (np.indices(SHAPE)[1] > 10), 4)
    result = segmenter(scan, drawn=drawn.T)
    assert result.labels == {1: "bright", 2: "grey"} and np.array_equal(result.mask.T[4] == 1, drawn[4])
    assert dice(result.mask.T == 1, FIRST) > 0.8 and dice(result.mask.T == 2, SECOND) > 0.7
    assert dice(result.probabilities[1] > 0.5, result.mask == 2) > 0.95


@pytest.mark.parametrize(("indices", "axis"), [([17], 1), ([3, 4, 5], 0)], ids=["coronal", "adjacent"])
def test_a_few_slices_of_a_support_do_not_teach_that_the_rest_is_background(indices, axis, tmp_path):
    long = ball((4, 17, 15), 14, SHAPE, (3, 1, 1))
    pairs = [(save(tmp_path / "b.nii", pixels_of(long)), only(long, *indices, axis=axis).T)]
    segmenter, moved = Segmenter(pairs, device="cpu"), np.roll(long, 20, 2)
    assert "taken as background" not in " ".join(segmenter.support.notes)
    assert dice(segmenter(save(tmp_path / "c.nii", pixels_of(moved))).mask.T, moved) > 0.85


def test_a_scan_with_neither_drawing_nor_support_fails_by_itself(scan, segment, tmp_path):
    save(scan.with_name("b.nii.gz"), pixels_of(FIRST))
    status, _, rows = segment("--drawn", save(tmp_path / "scans/drawn/a.nii.gz", only(FIRST, 4)).parent)
    assert status == 1
    assert {name: row["status"] for name, row in rows.items()} == {
        "a.nii.gz": "ok",
        "b.nii.gz": "failed",
    }
    assert "has no drawing" in rows["b.nii.gz"]["message"]


@pytest.mark.parametrize(("name", "said"), [("drawn/z.nii.gz", "named after"), ("out/masks/a.nii.gz", "are inside")])
def test_a_folder_of_drawings_that_cannot_serve_stops_the_run(name, said, scan, segment, tmp_path):
    path = save(tmp_path / name, only(FIRST, 4))
    status, printed, _ = segment("--drawn", path.parent, "--overwrite")
    assert status == 1 and said in printed and np.array_equal(load(path), only(FIRST, 4))


@pytest.mark.parametrize(
    ("drawn", "said"),
    [(np.zeros(SHAPE[::-1]), "nothing drawn"), (FIRST, "shape"), ("missing.nii.gz", "missing"), ([["a"]], "numbers")],
    ids=["blank", "transposed", "missing", "text"],
)
def test_a_drawing_that_cannot_serve_is_refused(drawn, said, scan, segmenter):
    with pytest.raises(InputError, match=said):
        segmenter(scan, drawn=drawn)
