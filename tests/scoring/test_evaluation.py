import json
import math
import shutil
import subprocess
import sys

import nibabel
import numpy as np
import pytest
from scipy import ndimage, stats

from monai_fss.errors import InputError
from monai_fss.scoring import evaluate
from monai_fss.scoring.bootstrap import estimate_means
from tests.metrics.test_overlap import by_sets
from tests.scoring.boxes import EMPTY, box


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def column(rows, name):
    return [float(row[name] or "nan") for row in rows]


def test_table_and_means_equal_set_arithmetic(save, rows, out):
    generator = np.random.default_rng(0)
    fields = ndimage.gaussian_filter(generator.normal(size=(2, 12, 24, 30)), (0, 0, 3, 3))
    predicted, true = fields[0] + 0.3 * fields[1] > 0.03, fields[0] > 0.03
    predicted[:2] = true[1:3] = False
    result = evaluate(
        save("pred", {f"{n:02}.png": mask for n, mask in enumerate(predicted)}),
        save("truth", {f"{n:02}_mask.png": 255 * mask for n, mask in enumerate(true)}),
        out,
    )
    expected = [by_sets(*pair) for pair in zip(predicted, true, strict=True)]
    for name in expected[0]:
        values = [each[name] for each in expected]
        assert column(rows(), name) == pytest.approx(values, abs=1e-6, nan_ok=True), name
        assert result.means[name] == pytest.approx(np.nanmean(values)), name
    assert result.summary["methods"]["pred"]["overall"]["xor"]["undefined"] == 1
    assert json.loads((out / "summary.json").read_text()) == result.summary
    assert result.complete


def test_a_missing_prediction_is_a_named_miss_even_where_the_truth_is_empty(save, rows, out):
    truth = save("truth", {"a.png": box(0, 10), "b.png": box(0, 10), "c.png": EMPTY})
    result = evaluate(save("pred", {"a.png": box(0, 10)}), truth, out)
    assert column(rows(), "dsc") == column(rows(), "specificity") == [1, 0, 0]
    assert column(rows(), "hammoud") == column(rows(), "xor") == [0, 1, 1]
    assert column(rows(), "hd95") == pytest.approx([0, math.hypot(19, 29), math.hypot(19, 29)])
    assert [row["status"] for row in rows()] == ["ok", "missing", "missing"]
    assert "b.png" in result.text
    assert not result.complete


def test_bad_files_are_named_and_the_rest_are_scored(save, rows, out):
    truth = save("truth", dict.fromkeys(["good.png", "small.png", "cut.png", "lost.png"], box(0, 10)))
    predictions = save("pred", {"good.png": box(5, 15), "small.png": box(0, 10)[::2, ::2], "extra.png": EMPTY})
    (predictions / "cut.png").write_bytes((truth / "cut.png").read_bytes()[:50])
    (truth / "lost.png").write_bytes(b"")
    result = evaluate(predictions, truth, out)
    assert {row["image"]: float(row["dsc"]) for row in rows()} == {"cut.png": 0, "good.png": 0.5, "small.png": 0}
    assert {each["file"]: each["kind"] for each in result.summary["problems"]} == {
        "lost.png": "unreadable truth",
        "cut.png": "unusable",
        "small.png": "unusable",
        "extra.png": "unmatched",
    }
    assert "15 x 10" in result.text
    assert "30 x 20" in result.text


@pytest.mark.parametrize(
    ("image", "mask", "truth"),
    [
        ("images/a.jpg", "masks/a.png", "."),
        ("images/a.jpg", "masks/a.png", "masks"),
        ("images/a.png", "labels/a.png", "."),
        ("a.png", "a_mask.png", "."),
        ("ISIC_0000001.jpg", "ISIC_0000001_segmentation.png", "."),
        ("Test_Data/ISIC_0000001.jpg", "Test_GroundTruth/ISIC_0000001_segmentation.png", "."),
        ("IMD002/IMD002_Dermoscopic_Image/IMD002.bmp", "IMD002/IMD002_lesion/IMD002_lesion.bmp", "."),
        ("trainx/IMD002.bmp", "trainy/IMD002_lesion.bmp", "."),
        ("X_img_0.bmp", "Y_img_0.bmp", "."),
    ],
)
def test_images_among_the_truth_are_not_scored(save, rows, out, image, mask, truth):
    photograph = np.random.default_rng(0).integers(256, size=(20, 30, 3))
    root = save("set", {image: photograph, mask: box(0, 10)})
    name = image.rpartition("/")[2]
    if "ISIC" in image:
        save("set", {image.replace(".jpg", "_superpixels.png"): photograph})
    result = evaluate(save("pred", {f"{name[:-4]}.png": box(5, 15)}), root / truth, out)
    assert [(row["image"].rpartition("/")[2], row["dsc"]) for row in rows()] == [(name, "0.5")]
    assert result.summary["problems"] == []


def test_an_image_of_another_size_does_not_stop_scoring(save, out):
    root = save("set", {"images/a.png": np.zeros((10, 15)), "masks/a.png": box(0, 10)})
    assert evaluate(save("pred", {"a.png": box(5, 15)}), root, out).means["dsc"] == 0.5


def test_hd95_is_in_millimetres_and_never_averaged_with_pixels(save, rows, out, tmp_path):
    truth, predictions = save("truth", {"flat.png": box(0, 10)}), save("pred", {"flat.png": box(3, 13)})
    true, affine = np.zeros((12, 12, 12), np.uint8), np.diag([2.5, 1, 1, 1])
    true[2, 3:9, 3:9] = 1
    nibabel.save(nibabel.Nifti1Image(true, affine), truth / "v.nii.gz")
    moved = nibabel.Nifti1Image(np.roll(true, 2, axis=0), affine).as_reoriented([[1, -1], [0, 1], [2, 1]])
    nibabel.save(moved, predictions / "v.nii.gz")
    result = evaluate(predictions, truth, out)
    assert [(row["hd95"], row["hd95_unit"]) for row in rows()] == [("3.0", "px"), ("5.0", "mm")]
    assert (result.means["hd95_px"], result.means["hd95_mm"]) == (3, 5)


CELL = box(0, 10, 128) + box(10, 20)


@pytest.mark.parametrize(
    ("predicted", "labels", "expected", "warns"),
    [
        (box(0, 15, 128) + box(15, 20), None, {"label_128": 0.8, "label_255": 2 / 3}, False),
        (box(0, 15, 128) + box(15, 20), "255=nucleus,128=rest", {"nucleus": 2 / 3, "rest": 0.8}, False),
        (box(0, 15, 128) + box(15, 20), "128=cytoplasm", {"cytoplasm": 0.8}, False),
        (box(0, 15), "128=cytoplasm", {"cytoplasm": 0.8}, False),  # as `segment --labels 128` writes it
        (box(10, 20), None, {"label_128": 0, "label_255": 1}, True),
        (box(0, 10, 1) + box(10, 20, 2), None, {"object": 1}, True),
    ],
)
def test_labels_are_scored_apart(save, rows, out, predicted, labels, expected, warns):
    result = evaluate(save("pred", {"a.png": predicted}), save("truth", {"a.png": CELL}), out, labels=labels)
    assert {row["label"]: float(row["dsc"]) for row in rows()} == pytest.approx(expected, abs=1e-6)
    assert result.means["dsc"] == pytest.approx(np.mean(list(expected.values())))
    assert bool(result.summary["warnings"]) == warns


def test_a_lone_wrong_label_is_wrong_but_merges_right(save, rows, out):
    truth = save("truth", {"a.png": CELL, "b.png": box(0, 10, 128)})
    result = evaluate(save("pred", {"a.png": CELL, "b.png": box(0, 10)}), truth, out)
    assert column(rows(), "dsc") == [1, 1, 0, 0]
    assert result.summary["methods"]["pred"]["merged"]["dsc"]["mean"] == 1


def test_ones_and_255s_in_one_folder_are_one_object(save, rows, out):
    truth = save("truth", {"a.png": box(0, 10, 1), "b.png": box(0, 10)})
    evaluate(save("pred", {"a.png": box(0, 10), "b.png": box(0, 10, 1)}), truth, out)
    assert column(rows(), "dsc") == [1, 1]


def test_paired_difference_is_tight_where_the_means_are_not(save, out):
    widths = range(2, 18, 2)
    truth = save("truth", {f"{n}.png": box(0, 20) for n in widths})
    folders = [save(f"{name}/masks", {f"{n}.png": box(0, n + more) for n in widths}) for more, name in enumerate("ab")]
    summary = evaluate(folders, truth, out).summary
    (difference,) = summary["differences"]
    assert (difference["method"], difference["minus"]) == ("b", "a")
    assert [difference["overall"]["jaccard"][key] for key in ("mean", "low", "high")] == pytest.approx([0.05] * 3)
    alone = summary["methods"]["a"]["overall"]["jaccard"]
    assert alone["high"] - alone["low"] > 0.25


def test_bootstrap_is_seeded_and_agrees_with_scipy():
    values = np.random.default_rng(0).beta(8, 1, (1500, 1))
    (estimate,) = estimate_means(values, seed=1)
    reference = stats.bootstrap(values.T, np.mean, n_resamples=2000, method="percentile", random_state=0)
    assert (estimate["low"], estimate["high"]) == pytest.approx(reference.confidence_interval, abs=5e-4)
    assert estimate_means(values, seed=1) == [estimate] != estimate_means(values, seed=2)


def test_too_few_values_have_no_interval():
    one, none = estimate_means(np.array([[0.5, np.nan], [np.nan, np.nan]]))
    assert one == {"mean": 0.5, "low": None, "high": None, "n": 1, "undefined": 1}
    assert none == {"mean": None, "low": None, "high": None, "n": 0, "undefined": 2}


def test_a_runs_confidences_are_checked(save, out):
    truth = save("truth", {f"={n}.png": box(0, 20) for n in (5, 10, 20)})
    run = save("run/masks", {f"={n}.png": box(0, n) for n in (5, 10, 20)}).parent
    (run / "results.csv").write_text("mask,confidence\nmasks/=5.png,0.9\nmasks/=10.png,0.8\nmasks/=20.png,0.7\n")
    check = evaluate(run, truth, out).summary["methods"]["run"]["confidence"]
    assert check == pytest.approx({"n": 3, "spearman": -1, "mean_absolute_error": (0.5 + 2 / 15 + 0.3) / 3})


def test_only_its_own_untouched_files_are_replaced(save, rows, out):
    masks = save("masks", {"=1+1.png": box(0, 10)})
    evaluate(masks, masks, out)
    evaluate(masks, masks, out)
    assert rows()[0]["image"] == "'=1+1.png"
    (out / "metrics.csv").write_text("my notes")
    text = evaluate(masks, masks, out).text
    (backup,) = out.glob("backups/*/metrics.csv")
    assert backup.read_text() == "my notes"
    assert f"moved to {backup.parent}" in text
    (other := out / "other").mkdir()
    (other / "metrics.csv").write_text("another program's")
    with pytest.raises(InputError, match="--overwrite"):
        evaluate(masks, masks, other)
    assert evaluate(masks, masks, other, overwrite=True).means["dsc"] == 1


@pytest.mark.parametrize(
    ("folders", "options", "cause"),
    [
        (["other"], {}, "no mask there is named after a true one"),
        (["absent"], {}, "no such file"),
        (["truth", "truth"], {}, "given twice"),
        (["truth"], {"labels": "7"}, "no true mask has the value 7; they have 128, 255"),
        (["truth"], {"group_by": "site"}, "needs --groups"),
        (["truth"], {"seed": -1}, "seed"),
    ],
)
def test_unusable_arguments_name_their_cause(save, out, tmp_path, folders, options, cause):
    save("other", {"b.png": CELL})
    with pytest.raises(InputError, match=cause):
        evaluate([tmp_path / name for name in folders], save("truth", {"a.png": CELL}), out, **options)


def test_the_command_loads_no_model_or_torch_and_fails_on_a_miss(save, out):
    truth, predictions = save("truth", {"a.png": CELL, "b.png": CELL}), save("pred", {"a.png": CELL})
    code = "import sys; from monai_fss.cli import main; print(main(), 'torch' in sys.modules)"
    command = [sys.executable, "-c", code, "evaluate", predictions, truth, "--output", out]
    assert subprocess.run(command, capture_output=True, text=True).stdout.splitlines()[-1] == "1 False"


def test_ph2_is_grouped_by_diagnosis(shared_data, out, tmp_path):
    root = shared_data / "ph2/PH2Dataset"
    (tmp_path / "pred").mkdir()
    for mask in root.glob("*/IMD*/*_lesion/*.bmp"):
        shutil.copy(mask, tmp_path / "pred" / mask.name.replace("_lesion", ""))
    groups = evaluate(tmp_path / "pred", root, out).summary["methods"]["pred"]["groups"]["PH² diagnosis"]
    counts = {name: (each["dsc"]["n"], each["dsc"]["mean"]) for name, each in groups.items()}
    assert counts == {"atypical nevus": (32, 1), "common nevus": (32, 1), "melanoma": (16, 1)}


def test_a_series_is_scored_against_its_slices_masks(shared_data, out):
    root = shared_data / "chaos_ct"
    result = evaluate(root / "Ground", root / "Ground", out, images=root / "DICOM_anon")
    assert (result.summary["images"], result.summary["hd95_unit"], result.means["dsc"]) == (1, "mm", 1)
