"""Images of several channels, from the support to the score."""

import json

import nibabel
import numpy as np
import pytest

from monai_fss import Segmenter
from monai_fss.cli import main
from monai_fss.errors import InputError
from monai_fss.support.prototype_file import SavedPrototype
from tests.channels import phantom, save, save_apart
from tests.masks import dice

pytestmark = pytest.mark.slow


def tensor(voxels):
    return np.moveaxis(voxels, -1, 0)


@pytest.mark.parametrize(("count", "shown"), [(2, 0), (2, 1), (4, 0), (4, 1), (4, 2), (4, 3)])
def test_an_object_that_shows_in_one_channel_is_found(count, shown):
    (voxels, mask), (query, truth) = (phantom(seed, count, shown, depth=1) for seed in (0, 2))
    assert dice(Segmenter([(tensor(voxels), mask)], fast=False)(tensor(query)).mask > 0, truth > 0) > 0.85


def test_from_an_nnunet_folder_to_a_score(tmp_path):
    root, output, saved = tmp_path / "set", tmp_path / "out", tmp_path / "saved.fss"
    for seed, split in ((0, "Tr"), (2, "Ts")):
        voxels, mask = phantom(seed, 2, shown=1)
        parts = save_apart(root / f"images{split}", f"p{seed}", voxels)
        save(root / f"labels{split}/p{seed}.nii.gz", mask)
    content = {"channel_names": {"0": "T2", "1": "ADC"}, "labels": {"background": 0, "lesion": 1}}
    (root / "dataset.json").write_text(json.dumps(content))
    Segmenter(root, fast=False).support.save(saved)
    assert SavedPrototype.read(saved).channels == ("T2", "ADC")

    segmenter = Segmenter(saved, output=output, fast=False)
    assert [row["image"] for row in segmenter.segment_folder(root / "imagesTs").rows] == ["p2_0000.nii.gz"]
    written = np.asarray(nibabel.load(output / "masks/p2_0000.nii.gz").dataobj)
    assert dice(written > 0, mask > 0) > 0.85
    assert main(["evaluate", str(output), str(root / "labelsTs"), "--output", str(tmp_path / "scores")]) == 0
    assert "p2_0000.nii.gz" in (tmp_path / "scores/metrics.csv").read_text()

    assert segmenter.segment_folder(root / "imagesTs").reused == 1
    save(parts[1], phantom(3, 2)[0][..., 1])
    assert segmenter.segment_folder(root / "imagesTs").reused == 0

    save(tmp_path / "other/grey.nii", voxels[..., 0])
    save(tmp_path / "other/swapped.nii", voxels[..., ::-1])
    (tmp_path / "other/dataset.json").write_text(json.dumps({"modality": {"0": "ADC", "1": "T2"}}))
    assert [row["message"] for row in segmenter.segment_folder(tmp_path / "other").rows] == [
        "has 1 channel (grey or colour), but the support has 2 channels (T2, ADC)",
        "has 2 channels (ADC, T2), but the support has 2 channels (T2, ADC)",
    ]
    with pytest.raises(InputError, match=r"grey\.nii: has 1 channel .* the rest of the support has 2 channels"):
        segmenter.support.read([(tmp_path / "other/grey.nii", mask)])


def test_a_drawing_is_completed_from_the_channel_that_shows_it(tmp_path):
    voxels, mask = phantom(2, 4, shown=3, depth=5)
    mask[..., [0, 4]], voxels[..., [0, 4], 3] = 0, np.median(voxels[..., 3])
    first, *_ = save_apart(tmp_path / "images", "x", voxels)
    save(tmp_path / "drawn/x.nii.gz", mask * (np.arange(5) == 2))
    assert dice(Segmenter(drawn=tmp_path / "drawn", fast=False)(first).mask > 0, mask > 0) > 0.85
