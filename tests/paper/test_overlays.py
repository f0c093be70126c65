"""The overlays in configs/, run as ``monai.bundle run`` runs them."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from monai.bundle import ConfigWorkflow

from monai_fss import Segmenter
from monai_fss.errors import InputError, unwrapped_errors
from monai_fss.inference import bundle_root
from monai_fss.networks import MSAG
from tests.masks import dice
from tests.pretend_gpu import pretend_gpu

pytestmark = pytest.mark.slow

FOLDERS = (Path(__file__).parents[2] / "configs", bundle_root() / "configs")
TRAIN = ("train", "train_fss1000", "paper")
SMALL = {"backbone": "resnet18.a1_in1k", "widths": [8, 8, 8, 8], "image_size": 64}


def files(*names):
    return [str(file) for name in names for folder in FOLDERS if (file := folder / f"{name}.json").exists()]


@pytest.fixture
def workflow(fss1000, monkeypatch):

    def start(*names, **keys):
        if "test_ph2" not in names:
            keys = {"dataset_dir": fss1000, "test_classes": fss1000 / "test.txt"} | keys
        started = ConfigWorkflow(files(*names), **{"device": "cpu"} | keys)
        with unwrapped_errors():
            started.initialize()
        return started

    return start


def test_the_paper_model_learns_to_segment_classes_that_it_never_saw(workflow, tmp_path, capsys):
    training = workflow(*TRAIN, output_dir=tmp_path, epochs=1, steps=30, batch_size=4, learning_rate=0.02, **SMALL)
    training.run()
    assert training.parser.get_parsed_content("train#dataset").dataset.classes == ["bus", "cat"]
    for keys in ({}, {"support_annotation": "false"}):
        test = workflow("inference", "test_fss1000", "paper", checkpoint=tmp_path / "model.pt", **SMALL, **keys)
        test.run()
        capsys.readouterr()
        test.finalize()
        scores = json.loads(capsys.readouterr().out)
        assert test.parser.get_parsed_content("episodes").annotated == (not keys)
        assert (scores["episodes"], scores["classes"]) == (12, 2)
        assert 0.6 < scores["miou"]["low"] < scores["miou"]["mean"] < scores["miou"]["high"]


@pytest.mark.parametrize(
    ("overlays", "attentions", "gates"),
    [((), 4, 3), (("paper_no_clka",), 0, 3), (("paper_no_msag",), 4, 0), (("paper_no_clka", "paper_no_msag"), 0, 0)],
)
def test_ablations_take_out_their_module(workflow, tmp_path, overlays, attentions, gates):
    parser = workflow(*TRAIN, "paper_narrow", *overlays, output_dir=tmp_path).parser
    network, optimizer = parser.get_parsed_content("network"), parser.get_parsed_content("optimizer")
    assert sum(block.clka.attend is not None for block in network.blocks) == attentions
    assert sum(isinstance(module, MSAG) for module in network.modules()) == gates
    assert (type(optimizer), optimizer.defaults["lr"]) == (torch.optim.Adam, 1e-3)


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_a_gpu_trains_and_tests_the_paper_model_as_the_cpu_does(workflow, tmp_path, capsys):
    def miou(device):
        test = workflow("inference", "test_fss1000", "paper", checkpoint=tmp_path / "model.pt", device=device, **SMALL)
        test.run()
        capsys.readouterr()
        test.finalize()
        return json.loads(capsys.readouterr().out)["miou"]["mean"]

    with pretend_gpu():
        workflow(*TRAIN, output_dir=tmp_path, epochs=1, steps=8, learning_rate=0.02, device="cuda", **SMALL).run()
        there = miou("cuda")
    assert 0 < there == pytest.approx(miou("cpu"), abs=1e-3)


def test_the_backbone_can_be_a_transformer(workflow, tmp_path):
    workflow(*TRAIN, "paper_narrow", "paper_dinov2", output_dir=tmp_path, epochs=1, steps=1, batch_size=1).run()
    assert torch.load(tmp_path / "model.pt")["blocks.0.clka.fuse.conv.0.weight"].shape == (128, 384, 2, 3, 3)


def test_a_missing_checkpoint_is_refused(workflow):
    with pytest.raises(InputError, match="--checkpoint is required"), unwrapped_errors():
        workflow("inference", "test_fss1000", "paper", **SMALL).run()


@pytest.mark.parametrize("annotated", [True, False])
def test_the_default_model_gives_an_episode_the_mask_that_segmenter_does(workflow, samples, tmp_path, annotated):
    for number in range(3):
        shutil.copy(samples / "images" / f"lesion_{number}.jpg", tmp_path / f"IMD00{number}.jpg")
        shutil.copy(samples / "truth" / f"lesion_{number}.png", tmp_path / f"IMD00{number}_lesion.png")
    keys = {"dataset_dir": tmp_path, "shots": 2, "support_annotation": annotated, "episode_inferer#built_in": True}
    test = workflow("inference", "test_ph2", **keys)
    test.run()
    last, output = (
        test.parser.get_parsed_content("episodes")[2],
        test.parser.get_parsed_content("evaluator").state.output,
    )
    masks = last["support_mask"][:, 0].numpy() if annotated else [None, None]
    segmenter = Segmenter(support=list(zip(last["support"].movedim(1, 3).numpy(), masks, strict=True)))
    expected = segmenter(last["image"].movedim(0, 2).numpy()).mask
    assert expected.shape == (224, 224)
    assert expected.any()
    assert dice(np.asarray(output["pred"][2, 0]), expected > 0) >= 0.995


@pytest.mark.parametrize("model", ["paper", "default"])
def test_two_processes_train_one_model_on_different_episodes(fss1000, samples, tmp_path, model):
    keys = {"output_dir": str(tmp_path), "epochs": 1, "steps": 2, "batch_size": 4}
    if model == "paper":
        names = TRAIN
        keys |= {"dataset_dir": str(fss1000), "test_classes": str(fss1000 / "test.txt"), **SMALL}
    else:
        names = ("train",)
        keys |= {"dataset_dir": str(samples / "support" / "images"), "classes": 1, "prototype_views": 1}
    state = "([p.data for p in @trainable.parameters()], @train#trainer.state.output['label'])"
    keys["+run"] = [f"$torch.save({state}, @ckpt_dir / str(dist.get_rank()))"]
    (tmp_path / "keys.json").write_text(json.dumps(keys))
    configs = [*files(*names, "multi_gpu_train"), str(tmp_path / "keys.json")]
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    done = subprocess.run(
        [*torchrun, "--local-addr=127.0.0.1", "-m", "monai.bundle", "run", "--config_file", str(configs)],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stderr
    (weights, labels), (other_weights, other_labels) = (torch.load(tmp_path / rank) for rank in "01")
    assert not torch.equal(labels, other_labels)
    torch.testing.assert_close(weights, other_weights, rtol=0, atol=0)
    assert not any(name.startswith("module.") for name in torch.load(tmp_path / "model.pt"))
