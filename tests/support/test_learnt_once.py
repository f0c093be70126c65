"""A support folder is learnt once."""

import numpy as np
import pytest
import torch

from monai_fss.inference.pipeline import Pipeline
from monai_fss.support.support_set import SupportSet
from tests.label.scenes import save, scene


@pytest.fixture
def folder(tmp_path):
    for seed in range(2):
        save(tmp_path / f"images/{seed}.png", scene(seed)[0])
        save(tmp_path / f"masks/{seed}.png", scene(seed)[1] == 1)
    return tmp_path


def learn(folder, **keys):
    return Pipeline.from_bundle(support=folder, device="cpu", **keys)


def test_a_second_run_learns_and_checks_nothing_and_is_the_same_to_the_bit(folder, monkeypatch):
    first = learn(folder)
    check, logits = first.support.check, first(scene(5)[0]).logits
    monkeypatch.setattr(SupportSet, "_sum", None)
    monkeypatch.setattr("monai_fss.inference.left_out.pose", None)
    second = learn(folder)
    assert second.fingerprint() == first.fingerprint() and second.support.notes == first.support.notes
    assert check is not None and second.support.check == check and torch.equal(second(scene(5)[0]).logits, logits)
    for one, other in zip(first.support.examples, second.support.examples, strict=True):
        assert np.array_equal(one.thumbnail, other.thumbnail) and np.array_equal(one.mask, other.mask)


def test_a_changed_folder_is_learnt_again(folder):
    pixels, truth = scene(5)
    assert set(truth[learn(folder)(pixels).mask > 0]) <= {0, 1}
    for seed in range(2):
        save(folder / f"masks/{seed}.png", scene(seed)[1] == 2)
    assert set(truth[learn(folder)(pixels).mask > 0]) - {0} == {2}
    (folder / "images/1.png").unlink()
    assert learn(folder).support.keys == ["0.png"]
