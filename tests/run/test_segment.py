"""``monai-fss segment``: what it writes, and what it says."""

import shutil

import nibabel
import numpy as np
import pytest
from PIL import Image

from monai_fss import Segmenter
from monai_fss.inference.pipeline import Pipeline
from tests.masks import dice, picture


def test_each_image_gets_a_full_size_mask_and_a_row(segment, samples):
    (segment.images / "sub dir").mkdir()
    (segment.images / "2.jpg").rename(segment.images / "sub dir/é.2.JPG")
    (segment.images / "notes.csv").write_text("a,b")
    assert segment() == 0
    assert {image: row["mask"] for image, row in segment.rows.items()} == {
        "0.jpg": "masks/0.png",
        "1.jpg": "masks/1.png",
        "sub dir/é.2.JPG": "masks/sub dir/é.2.png",
    }
    for number, row in enumerate(segment.rows.values()):
        mask = picture(segment.output / row["mask"])
        assert set(np.unique(mask)) == {0, 255}
        assert dice(mask, picture(samples / f"truth/lesion_{number}.png")) > 0.7
        assert int(row["area_px"]) == np.count_nonzero(mask)
        assert 0 <= float(row["confidence"]) <= 1
    assert ".csv file (1)" in segment.printed
    assert "é.2.JPG" in (segment.output / "report.html").read_text().encode().decode("unicode_escape")


def test_a_mask_depends_on_neither_interface_nor_neighbours(segment):
    Image.open(segment.images / "1.jpg").convert("L").save(segment.images / "grey.png")
    assert segment() == 0
    segmenter = Segmenter()
    for name, row in segment.rows.items():
        for image in (segment.images / name, picture(segment.images / name)):
            result = segmenter(image)
            assert np.mean((result.mask != 0) == (picture(segment.output / row["mask"]) != 0)) > 0.999
            assert result.confidence == pytest.approx(float(row["confidence"]), abs=0.002)


@pytest.mark.parametrize("damage", [b"", b"not a picture", "cut off"])
def test_a_bad_file_is_a_failed_row_and_the_rest_are_done(segment, damage):
    whole = (segment.images / "1.jpg").read_bytes()
    (segment.images / "1.jpg").write_bytes(whole[: len(whole) // 2] if damage == "cut off" else damage)
    assert segment() == 1
    assert [row["status"] == "failed" for row in segment.rows.values()] == [False, True, False]
    assert sorted(path.name for path in segment.mask("").iterdir()) == ["0.png", "2.png"]
    assert [line for line in segment.errors.splitlines() if "1.jpg" in line] == [
        f"failed: {segment.rows['1.jpg']['message']}"
    ]


def test_an_unforeseen_error_in_one_image_stops_no_other(segment, monkeypatch):
    finish = Pipeline.finish
    monkeypatch.setattr(Pipeline, "finish", lambda self, item: finish(self, item) if item["index"] else 1 / 0)
    assert segment() == 1
    assert segment.rows["0.jpg"]["message"] == "ZeroDivisionError: division by zero"
    assert segment.mask("2.png").exists()


@pytest.mark.parametrize("output", ["in", "in/out"])
def test_an_output_inside_the_input_is_never_input(segment, output):
    for name in (output, output, "in/other"):
        segment.output = segment.images.parent / name
        assert segment() == 0
        assert list(segment.rows) == ["0.jpg", "1.jpg", "2.jpg"]


def test_images_inside_the_masks_folder_are_refused(segment):
    segment.output.mkdir()
    segment.images = segment.images.rename(segment.output / "masks")
    assert segment("--overwrite") == 1
    assert "choose another output" in segment.errors


def test_the_masks_serve_as_a_support(segment, tmp_path):
    assert segment() == 0
    shutil.copytree(segment.images, tmp_path / "support/images")
    shutil.copytree(segment.mask(""), tmp_path / "support/masks")
    assert segment("--support", tmp_path / "support") == 0
    assert dice(picture(segment.mask("0.png")), picture(tmp_path / "support/masks/0.png")) > 0.8


def test_images_unlike_dermoscopy_are_marked_and_a_support_is_asked_for(segment, shared_data):
    for path in sorted((shared_data / "cxr_lungs/images").iterdir())[:4]:
        shutil.copy(path, segment.images / f"chest_{path.name}")
    for _ in ("first", "resumed"):
        assert segment() == 0
        assert "A support is needed" in segment.printed
        assert {row["status"] for name, row in segment.rows.items() if name.startswith("chest")} == {"review"}


def test_a_volume_with_two_labels_keeps_their_values_and_its_grid(segment, tmp_path):
    x, y, z = np.indices((60, 44, 5))
    labels = np.where(np.hypot(x - 18, y - 14) < 9, 3, 0) + np.where((abs(x - 44) < 7) & (abs(y - 30) < 8), 7, 0)
    voxels = np.choose(labels // 3, [300, 900, 30]) + np.random.default_rng(0).normal(0, 10, x.shape) + z
    affine = np.array([[0, -0.5, 0, 10], [0.5, 0, 0, -3], [0, 0, -4, 7], [0, 0, 0, 1]])
    for folder, array in (("images", voxels), ("masks", labels)):
        (tmp_path / "support" / folder).mkdir(parents=True)
        nibabel.save(nibabel.Nifti1Image(array.astype(np.int16), affine), tmp_path / "support" / folder / "v.nii.gz")
    nibabel.save(nibabel.Nifti1Image((voxels + 20 * z).astype(np.int16), affine), segment.images / "v.nii.gz")

    assert segment("--support", tmp_path / "support", "--labels", "7=$box,3=@disc") == 0
    written = nibabel.load(segment.mask("v.nii.gz"))
    assert np.allclose(written.affine, affine)
    assert all(dice(written.get_fdata() == value, labels == value) > 0.8 for value in (3, 7))
    assert float(segment.rows["v.nii.gz"]["$box_volume_mm3"]) == np.sum(written.get_fdata() == 7)
    result = Segmenter(tmp_path / "support", labels="7=$box,3=@disc")(segment.images / "v.nii.gz")
    assert np.array_equal(result.mask, written.get_fdata())


def test_names_that_a_config_would_run_stay_text(segment, monkeypatch):
    monkeypatch.chdir(segment.images.parent)
    segment.images, segment.output = segment.images.rename("$1 #2"), type(segment.output)("@device#x")
    assert segment() == 0
    assert len(segment.rows) == 3
