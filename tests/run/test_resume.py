"""A second run into one folder redoes what changed, and nothing else."""

import errno
import os
import shutil
import weakref

import numpy as np
import pytest
import torch
from PIL import Image

from monai_fss import Segmenter
from monai_fss.inference import bundle_root
from monai_fss.inference.pipeline import Pipeline
from monai_fss.run import results
from tests.masks import picture
from tests.run.conftest import correct


@pytest.fixture
def predicted(monkeypatch):
    """The indices of the images that reach the network."""
    seen, predict = [], Pipeline.predict
    monkeypatch.setattr(
        Pipeline, "predict", lambda self, items: seen.extend(item["index"] for item in items) or predict(self, items)
    )
    return seen


def test_only_missing_masks_are_made_again(segment, predicted):
    segment()
    table = (segment.output / "results.csv").read_bytes()
    segment.mask("1.png").unlink()
    assert segment() == 0
    assert segment() == 0
    assert predicted == [0, 1, 2, 1]
    assert (segment.output / "results.csv").read_bytes() == table
    assert "3 kept from an earlier run" in segment.printed


def test_a_changed_image_is_noticed_although_its_size_and_date_are_not(segment, predicted):
    path = segment.images / "3.bmp"
    Image.open(segment.images / "0.jpg").save(path)
    segment()
    before = path.stat()
    Image.open(segment.images / "1.jpg").save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    segment()
    assert predicted == [0, 1, 2, 3, 3]
    assert np.array_equal(picture(segment.mask("3.png")), picture(segment.mask("1.png")))


def test_an_image_that_no_longer_opens_loses_its_old_mask(segment):
    segment()
    (segment.images / "1.jpg").write_bytes(b"")
    assert segment() == 1
    assert not segment.mask("1.png").exists()


def test_a_changed_support_mask_redoes_everything(segment, samples, tmp_path, predicted):
    support = tmp_path / "support"
    shutil.copytree(samples / "support", support, ignore=shutil.ignore_patterns("*_[12].png"))
    for _ in range(2):
        segment("--support", support)
    correct(support / "masks/support_0.png")
    segment("--support", support)
    assert predicted == [0, 1, 2] * 2


def test_every_setting_is_in_the_fingerprint(tmp_path):
    state = torch.load(bundle_root() / "models/model.pt")
    next(value for key, value in state.items() if key.startswith("decoder") and key.endswith("weight")).add_(1)
    torch.save(state, tmp_path / "model.pt")
    (tmp_path / "encoder.safetensors").write_bytes(b"other weights")
    settings = [
        {},
        {"preset": "accurate"},
        {"fast": False},
        {"labels": "1=mole"},
        {"checkpoint": tmp_path / "model.pt"},
        {"encoder_weights": tmp_path / "encoder.safetensors"},
        {"postprocessing#transforms#0": lambda item: item},
    ]
    fingerprints = [Pipeline.from_bundle(**keys).fingerprint() for keys in settings]
    assert len(set(fingerprints)) == len(settings)
    assert Pipeline.from_bundle(batch_size=3).fingerprint() == fingerprints[0]


def test_masks_of_other_software_are_made_again(segment, predicted, monkeypatch):
    segment()
    monkeypatch.setattr("monai_fss.inference.pipeline.software_digest", lambda: "other code")
    segment()
    assert predicted == [0, 1, 2] * 2


def test_a_damaged_record_gives_no_wrong_row(segment, predicted):
    segment()
    rows = segment.rows
    (record,) = (path for path in segment.output.glob(".monai-fss/records/*") if "masks/1.png" in path.read_text())
    record.write_text(record.read_text().replace('"area_px": ', '"area_px": 9'))
    assert segment() == 0
    assert (segment.rows, predicted) == (rows, [0, 1, 2, 1])


def test_after_a_full_disk_the_same_command_does_the_rest(segment, monkeypatch, predicted):
    write_mask = results.write_mask

    def fill_the_disk(mask, geometry, path, *options):
        if path.name == "0.png":
            return write_mask(mask, geometry, path, *options)
        path.write_bytes(b"half a file")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(results, "write_mask", fill_the_disk)
        assert segment() == 1
    assert len(segment.errors.splitlines()) == 1
    assert "No space left" in segment.errors
    assert [path.name for path in segment.mask("").iterdir()] == ["0.png"]
    assert segment() == 0
    assert predicted == [0, 1, 2, 1, 2]


def test_the_images_in_memory_do_not_grow_with_the_folder(segment, monkeypatch):
    for number in range(3, 60):
        (segment.images / f"{number}.jpg").symlink_to("0.jpg")
    segmenter = Segmenter(output=segment.output, batch_size=2)
    answer = segmenter.pipeline.predict([segmenter.pipeline.load(segment.images / "0.jpg")])[0]
    loaded, alive = [], []

    def watch(item):
        loaded.append(weakref.ref(item["image"]))
        return item

    def predict(self, items):
        alive.append(sum(reference() is not None for reference in loaded))
        return [{**answer, **item} for item in items]

    segmenter.pipeline.preprocessing.transforms += (watch,)
    monkeypatch.setattr(Pipeline, "predict", predict)
    monkeypatch.setattr("monai_fss.run.evaluator.usable_cores", lambda: 2)
    assert segmenter.segment_folder(segment.images).counts["failed"] == 0
    assert len(loaded) == 60
    assert max(alive) <= 12
