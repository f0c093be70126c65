"""MONAI's export commands give models that make the pipeline's masks."""

import monai.bundle
import pytest
import torch
from onnx.reference import ReferenceEvaluator

from monai_fss.inference import Pipeline, bundle_root
from tests.masks import dice

FILES = {
    "config_file": str(bundle_root() / "configs/inference.json"),
    "meta_file": str(bundle_root() / "configs/metadata.json"),
    "ckpt_file": str(bundle_root() / "models/model.pt"),
}

pytestmark = pytest.mark.filterwarnings("ignore")  # the exporters warn of every shape that they fix


def torchscript(path):
    monai.bundle.ckpt_export("network_def", path, **FILES)
    return torch.jit.load(path)


def onnx(path):
    monai.bundle.onnx_export("network_def", path, use_trace=True, **FILES)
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
