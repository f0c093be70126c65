"""MONAI's export commands give models that make the pipeline's masks."""

import json

import monai.bundle
import numpy as np
import pytest
import torch
from onnx.reference import ReferenceEvaluator

from monai_fss import Segmenter
from monai_fss.inference import Pipeline, bundle_root, export_bundle
from tests.masks import dice, picture

FILES = {
    "config_file": str(bundle_root() / "configs/inference.json"),
    "meta_file": str(bundle_root() / "configs/metadata.json"),
    "ckpt_file": str(bundle_root() / "models/model.pt"),
}

# The exporters warn of every shape that they fix.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def torchscript(path, **keys):
    monai.bundle.ckpt_export("network_def", path, **FILES | keys)
    return torch.jit.load(path)


def onnx(path, **keys):
    monai.bundle.onnx_export("network_def", path, use_trace=True, **FILES | keys)
    model = ReferenceEvaluator(path)
    return lambda images: torch.from_numpy(model.run(None, {model.input_names[0]: images.numpy()})[0])


@pytest.mark.parametrize("export", [torchscript, onnx])
@torch.no_grad()
def test_an_exported_model_gives_the_same_mask(export, samples, tmp_path):
    model = export(str(tmp_path / "model.exported"))
    pipeline = Pipeline.from_bundle(device="cpu", fast=False)
    (item,) = pipeline.predict([pipeline.load(samples / "c.jpg")])
    logits = model(item["image"][None] / 255)[0]
    assert torch.allclose(logits, pipeline.network(item["image"][None])[0], atol=0.01)
    exported = pipeline.finish({**item, "pred": logits}).mask
    assert dice(exported, pipeline.finish(item).mask) > 0.999
    assert dice(exported, Pipeline.from_bundle(device="cpu")(samples / "c.jpg").mask) > 0.99


@pytest.mark.parametrize(("export", "from_copy"), [(torchscript, False), (onnx, False), (torchscript, True)])
@torch.no_grad()
def test_an_exported_model_follows_the_support(export, from_copy, skin_support, samples, tmp_path):
    keys = {"support_dir": str(skin_support)}
    if from_copy:
        root = export_bundle(tmp_path / "copy", skin_support, fast=False)
        keys = {"config_file": str(root / "configs/inference.json")}
    model = export(str(tmp_path / "model.exported"), fast=False, **keys)
    pipeline = Pipeline.from_bundle(support=skin_support, device="cpu", fast=False)
    image = pipeline.load(samples / "a.png")["image"][None] / 255
    logits = model(image.as_tensor())
    assert torch.allclose(logits, pipeline.network(image), atol=0.01)
    skin = torch.nn.functional.interpolate(logits, (192, 256))[0].argmax(0) == 0
    assert dice(skin, picture(samples / "a_mask.png") == 0) > 0.9


def test_a_copy_follows_its_support_until_it_is_given_another(skin_support, samples, tmp_path):
    labels = {1: "$skin #1", 2: "lesion, pigmented"}
    root = export_bundle(tmp_path / "copy", skin_support, labels).rename(tmp_path / "moved")
    copy, image = Segmenter(bundle_root=root), samples / "a.png"
    assert copy.support.labels == labels
    assert np.mean(copy(image).mask == Segmenter(skin_support)(image).mask) > 0.999
    other = samples / "support"
    assert np.array_equal(Segmenter(other, bundle_root=root)(image).mask, Segmenter(other)(image).mask)
    described = json.loads((root / "configs/metadata.json").read_text())["network_data_format"]["outputs"]["pred"]
    assert described["channel_def"] == {"0": "background", "1": " $skin #1", "2": "lesion, pigmented"}
