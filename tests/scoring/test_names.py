"""Scoring where files name their labels, and truth that does not fit its image."""

import nibabel
import numpy as np
import pytest

from monai_fss.errors import InputError
from monai_fss.scoring import evaluate
from tests.io.annotations import writers
from tests.io.annotations.writers import AFFINE, CT, label_map, region, slicer_file, volume
from tests.io.builders import exif, photograph, save_series
from tests.io.builders import save as save_picture

LIVER, TUMOUR = region("liver"), region("tumour")


def scored(tmp_path, rows, **options):
    result = evaluate(tmp_path / "pred", tmp_path / "truth", tmp_path / "out", **options)
    return {row["label"]: float(row["dsc"]) for row in rows()}, " ".join(result.summary["warnings"])


def test_a_tumour_only_seg_is_scored_as_the_tumour(tmp_path, rows):
    files = save_series(tmp_path / "images/ct", CT)
    writers.seg_file(tmp_path / "truth/a.dcm", files, label_map({"liver": 1, "tumour": 2}), ["Liver", "Tumour"])
    writers.seg_file(tmp_path / "pred/b.dcm", files, TUMOUR.astype(np.uint8), ["tumour"])
    for images in (tmp_path / "images", None):
        scores, warnings = scored(tmp_path, rows, images=images)
        assert scores == {"Liver": 0, "Tumour": 1}
        assert "all of Liver counts as missed" in warnings


@pytest.mark.parametrize(
    ("true", "predicted", "labels", "expected", "warning"),
    [
        ({"a": LIVER, "b": 0 * CT}, {"b": LIVER}, None, {"a": 0}, "all of a counts as missed"),
        ({"a": LIVER}, {"b": TUMOUR, "a": LIVER}, None, {"a": 1}, "truth has no label b"),
        ({"a": LIVER}, {"b": LIVER}, None, {"a": 1}, "taken as the same"),
        ({"a": LIVER, "b": TUMOUR}, {"Segment_2": TUMOUR, "Segment_1": LIVER}, None, {"a": 1, "b": 1}, "1=a, 2=b"),
        ({"a": LIVER, "b": TUMOUR}, {"y": TUMOUR, "x": LIVER}, "1=x,2=y", {"x": 1, "y": 1}, "label a is called x"),
        ({"left_a": LIVER, "b": TUMOUR}, {"B": TUMOUR, "Left A": LIVER}, "1", {"left_a": 1}, ""),
    ],
)
def test_names_decide(tmp_path, rows, true, predicted, labels, expected, warning):
    slicer_file(tmp_path / "truth/v.seg.nrrd", true)
    slicer_file(tmp_path / "pred/v.seg.nrrd", predicted)
    scores, warnings = scored(tmp_path, rows, labels=labels)
    assert scores == expected
    assert warning in warnings


def test_labels_with_no_name_in_common_are_not_scored(tmp_path, rows):
    slicer_file(tmp_path / "truth/v.seg.nrrd", {"liver": LIVER, "tumour": TUMOUR})
    slicer_file(tmp_path / "pred/v.seg.nrrd", {"Tumor": TUMOUR})
    with pytest.raises(InputError, match=r"its labels \(Tumor\) are not the truth's \(liver, tumour\)"):
        scored(tmp_path, rows)


def test_a_cropped_truth_borrows_the_predictions_grid(tmp_path, rows):
    slicer_file(tmp_path / "truth/v.seg.nrrd", {"tumour": TUMOUR}, (2, 6, 14))
    volume(tmp_path / "pred/v.nii.gz", TUMOUR | LIVER)
    assert scored(tmp_path, rows)[0] == {"tumour": pytest.approx(2 * TUMOUR.sum() / (2 * TUMOUR.sum() + LIVER.sum()))}


def test_void_pixels_count_neither_way(tmp_path, rows, save):
    writers.indexed(tmp_path / "truth/SegmentationClass/a.png", label_map({"liver": 1, "tumour": 255}, False))
    save("pred", {"a.png": (LIVER | TUMOUR)[2]})
    assert list(scored(tmp_path, rows)[0].values()) == [1]


def problems(tmp_path):
    result = evaluate(tmp_path / "pred", tmp_path / "truth", tmp_path / "out")
    assert result.summary["images"] == 1
    return [(each["kind"], each["file"], each["message"]) for each in result.summary["problems"]]


def test_a_misplaced_truth_is_a_problem(tmp_path):
    for name, shift in (("good", 0), ("moved", 5)):
        volume(tmp_path / f"truth/images/{name}.nii.gz")
        for folder in ("truth/masks", "pred"):
            moved = nibabel.Nifti1Image(LIVER.T.astype(np.uint8), AFFINE + shift * np.eye(4, k=3))
            nibabel.save(moved, volume(tmp_path / folder / f"{name}.nii.gz"))
    ((kind, file, message),) = problems(tmp_path)
    assert (kind, file) == ("unreadable truth", "moved.nii.gz")
    assert "does not lie on its image" in message


def test_an_ambiguous_rotation_is_a_problem(tmp_path, save):
    for name, orientation in (("good", 1), ("turned", 3)):
        save_picture(tmp_path / f"truth/images/{name}.jpg", photograph(*CT.shape[1:]), exif=exif(orientation))
        save(".", {f"truth/masks/{name}.png": LIVER[2], f"pred/{name}.png": LIVER[2]})
    ((kind, file, message),) = problems(tmp_path)
    assert (kind, file) == ("unreadable truth", "turned.jpg")
    assert "ambiguous" in message
