"""What a run does with people's decisions, and with its report's files."""

import json
import re
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from monai_fss import InputError, Segmenter
from monai_fss.inference.pipeline import Pipeline
from monai_fss.support.files import list_folder
from tests.io.builders import ct_volume, save_series
from tests.masks import picture
from tests.run.conftest import correct

pytestmark = pytest.mark.slow


def page_data(segment):
    return json.loads(re.search(r'id="data"[^>]*>(.*?)</script>', (segment.output / "report.html").read_text())[1])


def decide(segment, verdicts, note=""):
    """Save a file as the report does, on the masks that it now shows."""
    digests = {card[0]: card[6] for card in page_data(segment)["cards"]}
    common = {"note": note, "time": datetime.now(UTC).isoformat()}
    entries = [
        {"image": name, "mask_digest": digests[name], "decision": each} | common for name, each in verdicts.items()
    ]
    document = {"format": "monai-fss decisions", "version": 1, "decisions": entries}
    (segment.output / "decisions.json").write_text(json.dumps(document))


def decisions(segment):
    return [row["decision"] for row in segment.rows.values()]


def test_decisions_last_until_their_masks_change(segment):
    segment()
    decide(segment, {"0.jpg": "accepted", "1.jpg": "rejected"}, "=1+1")
    assert segment() == 0
    assert decisions(segment) == ["accepted", "rejected", ""] and segment.rows["1.jpg"]["note"] == "'=1+1"
    assert "1 accepted, 1 rejected" in segment.printed
    decide(segment, {"2.jpg": "accepted"})  # over the first file
    correct(segment.mask("1.png"))
    assert segment() == 0
    assert decisions(segment) == ["accepted", "", "accepted"]
    assert "do not apply, because their masks have changed: 1.jpg" in segment.printed
    assert ("1.jpg", "=1+1") in [(each["image"], each["note"]) for each in page_data(segment)["decisions"]]


def test_an_accepted_mask_follows_its_format_and_name_and_is_backed_up_when_it_must_go(segment):
    segment()
    decide(segment, dict.fromkeys(["0.jpg", "1.jpg"], "accepted"))
    confidence = segment.rows["0.jpg"]["confidence"]
    (segment.images / "0.jpg").rename(segment.images / "00.jpg")
    for _ in range(2):
        assert segment("--format", "nifti") == 0
        assert decisions(segment) == ["accepted", "accepted", ""] and "do not apply" not in segment.printed
        assert [segment.rows["00.jpg"][key] for key in ("mask", "confidence")] == ["masks/00.nii.gz", confidence]
    accepted = [segment.mask(f"{name}.nii.gz").read_bytes() for name in ("00", "1")]
    Image.open(segment.images / "1.jpg").rotate(180).save(segment.images / "1.jpg")
    assert segment("--format", "nifti") == 0
    assert decisions(segment) == ["accepted", "", ""] and segment.backups("masks/1.nii.gz") == accepted[1:]
    assert segment("--overwrite", "--preset", "accurate") == 0
    assert decisions(segment) == ["", "", ""] and segment.backups("masks/00.nii.gz") == accepted[:1]


def test_accepted_and_corrected_masks_are_the_support_of_their_own_folder(segment):
    segment()
    assert segment("--support", segment.output) == 1
    assert "no mask of this run is accepted or corrected" in segment.errors
    decide(segment, {"0.jpg": "accepted", "1.jpg": "rejected", "2.jpg": "rejected"})
    correct(segment.mask("1.png"), segment.mask("1.tif"))
    masks = [picture(segment.mask(name)) for name in ("0.png", "1.tif", "2.png")]
    loaders = list_folder(segment.output).loaders
    assert list(loaders) == ["0.jpg", "1.jpg"]
    for (name, load), mask in zip(loaders.items(), masks, strict=False):
        assert np.array_equal(load().masks[0], mask) and np.array_equal(
            load().pixels[0], picture(segment.images / name)
        )

    for kept in (2, 3):
        assert segment("--support", segment.output) == 0 and f"{kept} kept from an earlier run" in segment.printed
        assert "1 accepted and 1 corrected serve" in segment.printed and decisions(segment) == ["accepted", "", ""]
    Segmenter(output=segment.output, preset="accurate")(segment.images / "0.jpg")
    kept = [np.array_equal(picture(segment.mask(f"{number}.png")), mask) for number, mask in enumerate(masks)]
    assert kept == [True, True, False]

    decide(segment, {"1.jpg": "rejected"})
    assert list(list_folder(segment.output).loaders) == ["0.jpg"]
    shutil.copy(segment.images / "2.jpg", segment.images / "0.jpg")
    with pytest.raises(InputError, match=r"moved or changed since the run: 0\.jpg"):
        list_folder(segment.output)


def test_an_accepted_series_serves_with_its_label_and_the_page_names_no_patient(segment):
    shutil.rmtree(segment.images)
    save_series(segment.images / "ct", ct_volume(), PatientName="Zebedee^Quux", PatientID="XK4711")
    assert segment("--labels", "3=liver", "--format", "dicom-seg") == 0
    decide(segment, {"ct": "accepted"})
    listed = list_folder(segment.output)
    assert listed.names[3] == "liver" and len(listed.loaders["ct"]().drawing.pixels) == len(ct_volume())
    for path in (segment.output / "report.html", *segment.output.glob("report_files/*")):
        assert not re.search("Zebedee|XK4711", path.read_text())


def test_an_output_that_holds_its_images_serves_whole_until_it_has_decisions(segment):
    segment.output.mkdir()
    segment.images = segment.images.rename(segment.output / "images")
    segment()
    assert len(list_folder(segment.output).loaders) == 3
    decide(segment, {"2.jpg": "accepted"})
    assert list(list_folder(segment.output).loaders) == ["2.jpg"]


def test_a_folder_with_version_1_records_serves_after_one_run(segment, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("outputs_version_1.zip"), tmp_path / "old")
    segment.images, segment.output = tmp_path / "old/in", tmp_path / "old/png"
    with pytest.raises(InputError, match="segment them into this folder again"):
        list_folder(segment.output)
    assert segment() == 0
    assert list(list_folder(segment.output).loaders) == ["0.jpg"]


def test_a_damaged_file_stops_the_run_before_any_work_and_a_foreign_one_is_told_of(segment):
    segment()
    decide(segment, {"0.jpg": "accepted"})
    file, mask = segment.output / "decisions.json", segment.mask("0.png").read_bytes()
    whole = file.read_text()
    file.write_text(whole[:-20])
    assert segment("--preset", "accurate") == 1
    assert str(file) in segment.errors
    assert (file.read_text(), segment.mask("0.png").read_bytes(), len(segment.rows)) == (whole[:-20], mask, 3)
    file.write_text(whole.replace("0.jpg", "other.jpg").replace('digest": "', 'digest": "0'))
    assert segment() == 0
    assert "their images are not in this run: other.jpg" in segment.printed


def test_a_rerun_makes_missing_pictures_again_without_the_network(segment, monkeypatch):
    Image.open(segment.images / "0.jpg").save(segment.images / "3.tif")
    segment()
    files = {path: path.read_bytes() for path in segment.output.glob("report_files/*")}
    assert len(files) == 8
    shutil.rmtree(segment.output / "report_files")
    monkeypatch.delattr(Pipeline, "predict")
    assert segment() == 0
    assert {path: path.read_bytes() for path in segment.output.glob("report_files/*")} == files
    assert page_data(segment)["images"] == segment.images.as_uri()
