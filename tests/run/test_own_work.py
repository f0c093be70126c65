"""Nothing that a person made is lost: corrected masks, edited tables, and another folder's results."""

import math
import shutil
from pathlib import Path

import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image

from monai_fss import InputError, Segmenter
from monai_fss.data import find_images
from monai_fss.demo import write_jobs
from monai_fss.io.folders.pairing import pair_masks
from monai_fss.scoring.evaluation import evaluate
from tests.io.builders import ct_volume, save_series
from tests.masks import picture
from tests.run.conftest import correct

pytestmark = pytest.mark.slow


def is_the_correction(segment, image="0.jpg", area=300):
    """Whether the table gives the corrected box for this image, in the file that pairing finds for it."""
    row, pairing = segment.rows[image], pair_masks(find_images(segment.images).sources, segment.output)
    paired = {source.name: mask.files[0] for source, mask in pairing.pairs.items()}
    assert paired[image] == segment.output / row["mask"] and not pairing.without_image
    drawn = np.count_nonzero(sitk.GetArrayFromImage(sitk.ReadImage(paired[image])))
    return (row["area_px"], row["confidence"], drawn) == (str(area), "", area)


def other_folder(segment, samples):
    folder = segment.images.with_name("second")
    folder.mkdir()
    for number in range(3):
        shutil.copy(samples / f"images/lesion_{number + 3}.jpg", folder / f"{number}.jpg")
    return folder


def test_a_corrected_mask_is_kept_and_measured_until_overwriting_is_asked(segment):
    segment()
    corrected = correct(segment.mask("0.png"))
    for options, status in (((), "ok"), (("--labels", "1=mole"), "review")):
        assert segment(*options) == 0
        assert is_the_correction(segment) and segment.rows["0.jpg"]["status"] == status
    shutil.copy(segment.images / "1.jpg", segment.images / "0.jpg")
    assert segment() == 1
    assert "the image changed" in segment.rows["0.jpg"]["message"]
    assert segment.mask("0.png").read_bytes() == corrected
    assert segment("--overwrite") == 0
    assert segment.mask("0.png").read_bytes() == segment.mask("1.png").read_bytes()
    (backup,) = segment.output.glob("backups/*/masks/*")
    assert backup.read_bytes() == corrected and str(backup.parents[1]) in segment.printed


def test_backups_are_never_replaced_and_never_taken_for_images(segment):
    segment.output = segment.images
    segment()
    corrections = []
    for rows in (10, 11):
        corrections.append(correct(segment.mask("0.png"), rows=rows))
        assert segment("--overwrite") == 0
        assert list(segment.rows) == ["0.jpg", "1.jpg", "2.jpg"]
    assert segment.backups("masks/0.png") == corrections


@pytest.mark.parametrize("name", ["masks/1.png", "masks/1.tif", "results.csv", "objects.csv", "report.html"])
def test_another_programs_file_makes_room_only_when_asked(segment, name):
    path = segment.output / name
    path.parent.mkdir(parents=True)
    path.write_text("my work")
    assert segment() == 1
    assert path.read_text() == "my work"
    assert str(path) in segment.errors
    assert segment("--overwrite") == 0
    assert (segment.backups(name), segment.masks) == ([b"my work"], ["0.png", "1.png", "2.png"])


def test_edited_tables_and_reports_block_nothing(segment):
    segment()
    evaluate(segment.output, segment.output, segment.output)
    names = ["results.csv", "report.html", "metrics.csv", "summary.json"]
    for name in names:
        (segment.output / name).write_text("my notes")
    assert segment() == 0
    assert "report.html, results.csv: moved to" in segment.printed and len(segment.rows) == 3
    assert evaluate(segment.output, segment.output, segment.output).means["dsc"] == 1
    assert [segment.backups(name) for name in names] == [[b"my notes"]] * 4


def test_a_correction_follows_the_format(segment):
    segment()
    corrected = correct(segment.mask("0.png"))
    for format, suffix in (("nifti", ".nii.gz"), ("nifti", ".nii.gz"), ("png", ".png")):
        assert segment("--format", format) == 0
        assert is_the_correction(segment) and segment.rows["0.jpg"]["status"] == "ok"
        assert segment.masks == [f"{number}{suffix}" for number in range(3)]
    assert segment.backups("masks/0.png") == [corrected]
    assert np.array_equal(picture(segment.mask("0.png")), picture(next(segment.output.glob("backups/*/masks/0.png"))))


def test_a_correction_stays_its_images_when_a_namesake_arrives_and_leaves(segment):
    segment()
    corrected = correct(segment.mask("0.png"))
    Image.open(segment.images / "1.jpg").save(segment.images / "0.bmp")
    assert segment() == 0
    assert is_the_correction(segment) and segment.rows["0.bmp"]["confidence"]
    (segment.images / "0.bmp").unlink()
    segment.mask("0.bmp.png").unlink()
    assert segment() == 0
    assert is_the_correction(segment) and segment.mask("0.png").read_bytes() == corrected


def test_a_correction_follows_a_renamed_image_and_survives_a_new_header(segment):
    segment()
    correct(segment.mask("0.png"))
    renamed = (segment.images / "0.jpg").rename(segment.images / "left arm.jpg")
    assert segment() == 0
    assert is_the_correction(segment, renamed.name)
    Image.open(renamed).save(renamed.with_suffix(".png"))
    renamed.unlink()
    assert segment() == 0
    assert is_the_correction(segment, "left arm.png")


@pytest.mark.parametrize(("name", "is_original_deleted"), [("0.tif", False), ("0.BMP", True)])
def test_a_correction_may_be_saved_under_another_suffix(segment, name, is_original_deleted):
    segment()
    first = correct(segment.mask("0.png"), segment.mask(name))
    shutil.copy(segment.mask("0.png"), segment.output / "template.png")
    if is_original_deleted:
        segment.mask("0.png").unlink()
    assert segment() == 0
    assert is_the_correction(segment)
    second = correct(segment.output / "template.png", segment.mask(name), rows=20)
    assert segment() == 0
    assert is_the_correction(segment, area=600)
    assert segment.backups(f"masks/{name}") == [first, second]


def test_a_correction_that_slicer_renumbered_keeps_its_labels(segment, tmp_path):
    x, y, _ = np.indices((40, 32, 3))
    labels = np.where(np.hypot(x - 12, y - 12) < 8, 3, 0) + np.where((x > 26) & (y > 18), 7, 0)
    for folder, array in (("images", 100 * labels), ("masks", labels)):
        (tmp_path / "support" / folder).mkdir(parents=True)
        sitk.WriteImage(sitk.GetImageFromArray(array.T.astype(np.int16)), tmp_path / "support" / folder / "v.nii.gz")
    segment.images = tmp_path / "support/images"
    options = "--support", tmp_path / "support", "--labels", "3=disc,7=box"
    assert segment(*options) == 0
    drawn = sitk.GetImageFromArray(np.select([labels == 7, labels == 3], [1, 2]).T.astype(np.uint8))
    for number, name in enumerate(("box", "disc")):
        for key, value in {"ID": name, "Name": name, "LabelValue": number + 1, "Layer": 0}.items():
            drawn.SetMetaData(f"Segment{number}_{key}", str(value))
    sitk.WriteImage(drawn, segment.mask("v.seg.nrrd"))
    assert segment(*options) == 0
    assert segment.masks == ["v.nii.gz"]
    assert np.array_equal(sitk.GetArrayFromImage(sitk.ReadImage(segment.mask("v.nii.gz"))), labels.T)


@pytest.mark.parametrize("suffix", [".nrrd", ".mhd"])
def test_a_series_keeps_a_correction_saved_by_itk_when_a_second_series_arrives(segment, suffix):
    shutil.rmtree(segment.images)
    save_series(segment.images / "ct", ct_volume(), SeriesNumber=1)
    assert segment() == 0
    (path,) = segment.mask("").rglob("*.nii.gz")
    mask = sitk.ReadImage(path) * 0
    mask[2:7, 3:6, 1:3] = 1
    sitk.WriteImage(mask, path.with_name(path.name.replace(".nii.gz", suffix)))
    save_series(segment.images / "ct", ct_volume(), names=[f"later_{n}.dcm" for n in range(8)], SeriesNumber=2)
    assert segment() == 0
    (row,) = (row for row in segment.rows.values() if not row["confidence"])
    kept = sitk.ReadImage(segment.output / row["mask"])
    assert np.array_equal(sitk.GetArrayFromImage(kept), 255 * sitk.GetArrayFromImage(mask))  # the label's value
    assert len(list(segment.mask("").rglob("*.*"))) == 2


@pytest.mark.parametrize(("is_first_gone", "options"), [(False, ()), (True, ("--format", "nifti"))])
def test_a_second_folder_replaces_no_mask_unasked(segment, samples, is_first_gone, options):
    segment()
    before = {path: path.read_bytes() for path in (*segment.mask("").iterdir(), segment.output / "results.csv")}
    first, segment.images = segment.images, other_folder(segment, samples)
    if is_first_gone:
        shutil.rmtree(first)
    assert segment(*options) == 1
    assert "made from another image" in segment.errors
    assert {path: path.read_bytes() for path in before} == before
    assert segment("--overwrite") == 0
    assert all(path.read_bytes() != content for path, content in before.items())


def test_a_folder_may_move_and_its_images_be_saved_again(segment):
    segment()
    correct(segment.mask("0.png"))
    segment.images = segment.images.rename(segment.images.with_name("moved"))
    for names in (["1.jpg"], ["1.jpg", "2.jpg"]):
        for name in names:
            Image.open(segment.images / name).rotate(180).save(segment.images / name)
        assert segment() == 0
        assert is_the_correction(segment) and f"{3 - len(names)} kept from" in segment.printed


def test_segmenter_on_single_files_loses_nothing(segment, samples, caplog):
    (segment.images / "sub").mkdir()
    image = (segment.images / "2.jpg").rename(segment.images / "sub/2.jpg")
    segment()
    corrected = correct(segment.mask("sub/2.png"))
    result = Segmenter(output=segment.output, format="nifti")(image)
    assert np.count_nonzero(result.mask) == 300 and math.isnan(result.confidence)
    assert segment.backups("masks/sub/2.png") == [corrected] and "moved to" in caplog.text
    with pytest.raises(InputError, match="another image"):
        Segmenter(output=segment.output)(other_folder(segment, samples) / "0.jpg")
    assert Segmenter(output=segment.output, overwrite=True)(image).confidence > 0
    assert [path.name for path in segment.mask("sub").iterdir()] == ["2.png"]
    assert len(segment.backups("masks/sub/2.nii.gz")) == 1


def test_the_demo_leaves_an_edited_sample(tmp_path):
    next(write_jobs(tmp_path))
    corrected = correct(tmp_path / "samples/masks/lesion_0.png")
    next(write_jobs(tmp_path))
    assert (tmp_path / "samples/masks/lesion_0.png").read_bytes() == corrected


@pytest.mark.parametrize("format", ["png", "nifti"])
def test_a_folder_with_version_1_records_keeps_its_correction(segment, samples, tmp_path, format):
    """Release 0.3 wrote these: a run, a correction of ``0.png``, and a second run in ``format``."""
    shutil.unpack_archive(Path(__file__).with_name("outputs_version_1.zip"), tmp_path / "old")
    segment.images, segment.output = other_folder(segment, samples), tmp_path / "old" / format
    assert segment("--format", format) == 1
    assert "made from another image" in segment.errors
    segment.images = tmp_path / "old/in"
    Image.open(segment.images / "2.jpg").rotate(180).save(segment.images / "2.jpg")
    assert segment("--format", format) == 0
    assert is_the_correction(segment) and len(segment.masks) == 3
    assert not segment.backups("results.csv")


def test_the_summary_tells_of_a_seg_that_was_not_asked_for(segment):
    save_series(segment.images / "ct", ct_volume(), heights=[0, 2, 4, 6, 10, 12, 14, 16])
    assert segment() == 0
    assert segment.rows["ct"]["mask"] == "masks/ct.dcm"
    assert "which copies the patient's attributes: 1." in segment.printed
