import copy
import os
import subprocess
import sys

import pytest
import timm
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file
from torch.nn import functional as F

from monai_fss.acceleration import accelerate
from monai_fss.errors import InputError
from monai_fss.networks.encoder import DEFAULT_BACKBONE, PyramidEncoder


@pytest.fixture(scope="module")
def exact():
    return PyramidEncoder(fast=False)


@pytest.fixture(scope="module")
def image():
    noise = torch.rand(1, 3, 12, 12, generator=torch.Generator().manual_seed(0))
    return (255 * F.interpolate(noise, 224, mode="bilinear")).to(torch.uint8)


def random_weights(folder, name):
    model = timm.create_model(name).eval()
    save_file(model.state_dict(), folder / "weights.safetensors")
    return model, folder / "weights.safetensors"


def test_levels_are_blocks_2_5_8_and_11_of_timms_model(exact, image):
    model = timm.create_model(DEFAULT_BACKBONE, pretrained=True, img_size=224).eval()
    outputs = []
    for index in (2, 5, 8, 11):
        model.blocks[index].register_forward_hook(lambda _, __, output: outputs.append(output))
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    with torch.no_grad():
        model((image / 255 - mean) / std)
        expected = [model.norm(tokens)[:, 5:].mT.unflatten(2, (16, 16)) for tokens in outputs]
    torch.testing.assert_close(exact(image), expected, atol=1e-3, rtol=1e-3)
    assert exact.channels == [level.shape[1] for level in expected]


def test_backbone_is_frozen_and_outside_the_state_dict(exact, image):
    levels = exact.train()(image.float().div(255).requires_grad_())
    assert not any(level.requires_grad for level in levels)
    assert not exact.state_dict() and not list(exact.parameters())


@pytest.mark.parametrize(
    ("name", "size", "sides"),
    [
        ("resnet18.a1_in1k", 64, [16, 8, 4, 2]),
        ("convnext_atto", 64, [16, 8, 4, 2]),
        ("mobilenetv3_small_050", 64, [16, 8, 4, 2]),
        ("vit_tiny_patch16_224.augreg_in21k_ft_in1k", 96, [6, 6, 6, 6]),
        ("swin_tiny_patch4_window7_224", 224, [56, 28, 14, 7]),
    ],
)
def test_any_timm_backbone_from_a_local_file(tmp_path, name, size, sides):
    encoder = PyramidEncoder(name, random_weights(tmp_path, name)[1])
    shapes = [level.shape for level in encoder(torch.rand(2, 1, size, size))]
    assert shapes == [(2, channels, side, side) for channels, side in zip(encoder.channels, sides, strict=True)]


def test_a_local_file_is_what_is_used_and_loading_it_draws_no_random_numbers(tmp_path):
    model, file = random_weights(tmp_path, "resnet18")
    images, state = torch.rand(1, 3, 64, 64), torch.get_rng_state()
    deepest = PyramidEncoder("resnet18", file)(images)[3]
    mean, std = (torch.tensor(model.pretrained_cfg[key]).view(3, 1, 1) for key in ("mean", "std"))
    torch.testing.assert_close(deepest, model.forward_features((images - mean) / std))
    assert torch.equal(torch.get_rng_state(), state)


def test_fingerprint_follows_the_content_of_the_weights(tmp_path):
    published = hf_hub_download(f"timm/{DEFAULT_BACKBONE}", "model.safetensors")
    assert PyramidEncoder(weights=published).fingerprint == PyramidEncoder().fingerprint
    (tmp_path / "other").write_bytes(b"other")
    assert PyramidEncoder(weights=tmp_path / "other").fingerprint != PyramidEncoder().fingerprint


def test_unusable_weights_and_names_are_input_errors(tmp_path, image):
    with pytest.raises(InputError, match=r"absent\.safetensors"):
        PyramidEncoder(weights=tmp_path / "absent.safetensors")
    with pytest.raises(InputError, match="does not hold the weights"):
        PyramidEncoder(weights=random_weights(tmp_path, "resnet10t")[1])(image)
    with pytest.raises(InputError, match="no model named"):
        PyramidEncoder("resnet18.no_such_tag")(image)


def test_a_failed_download_says_how_to_use_a_local_file(tmp_path):
    code = "from monai_fss.networks import PyramidEncoder; PyramidEncoder('resnet18.a1_in1k').channels"
    offline = {**os.environ, "HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    last_line = subprocess.run([sys.executable, "-c", code], env=offline, capture_output=True, text=True).stderr
    last_line = last_line.splitlines()[-1]
    assert "InputError" in last_line and "--encoder-weights" in last_line
    assert "https://huggingface.co/timm/resnet18.a1_in1k/resolve/main/model.safetensors" in last_line


def test_weights_come_from_the_hub_only_once(exact, image, monkeypatch):
    expected = exact(image)
    monkeypatch.setattr(timm.models._hub, "hf_hub_download", lambda *_, **__: pytest.fail("asked the hub"))
    torch.testing.assert_close(PyramidEncoder(fast=False)(image), expected)


def test_copies_and_traces_compute_the_same(exact, image):
    expected = exact(image)
    torch.testing.assert_close(copy.deepcopy(exact)(image), expected)
    traced = torch.jit.trace(accelerate(PyramidEncoder()), torch.zeros_like(image), strict=False, check_trace=False)
    torch.testing.assert_close(traced(image), expected, atol=1e-3, rtol=1e-3)


def test_channels_last_arrays_are_refused(exact):
    with pytest.raises(ValueError, match="1 or 3"):
        exact(torch.zeros(1, 224, 224, 3))
