import copy
import multiprocessing
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from PIL import Image
from skimage import data
from torch import nn
from torch.nn import functional as F

from monai_fss.acceleration import accelerate
from monai_fss.acceleration.approximations import PolynomialGELU
from monai_fss.acceleration.engine import engine_serves, run_compiled
from monai_fss.acceleration.int8 import GELU_FLOOR, Int8Linear
from monai_fss.networks import FewShotDecoder
from monai_fss.networks.distilled import DISTILLED_LEVELS
from monai_fss.networks.earlier.decoder import EarlierDecoder
from monai_fss.networks.encoder import PyramidEncoder
from monai_fss.networks.head import head
from monai_fss.networks.prototype import Prototype
from tests.decoders import last_layer, seeded

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not engine_serves(torch.zeros(1)), reason="the fast path needs AVX2"),
]


@pytest.fixture(scope="module")
def images():
    """Real pictures, which the calibration has never seen."""
    pictures = [Image.fromarray(load()) for load in (data.immunohistochemistry, data.camera, data.astronaut)]
    return torch.from_numpy(np.stack([each.convert("RGB").resize((224, 224)) for each in pictures])).permute(0, 3, 1, 2)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


class AsTuple(nn.Sequential):
    def forward(self, tokens):
        return (super().forward(tokens),)


def test_int8_features_are_close_to_fp32(images):
    hard = torch.stack([torch.zeros_like(images[0]), 255 * (images[0] > 128)])  # blank; saturated
    batch = torch.cat([images[:2], hard])
    for fast, exact in zip(accelerate(PyramidEncoder())(batch), PyramidEncoder(fast=False)(batch), strict=True):
        assert not torch.equal(fast, exact)
        assert F.cosine_similarity(fast, exact).mean((1, 2)).min() > 0.99


def test_an_image_does_not_depend_on_its_batch_its_type_or_the_threads(network, images, threads):
    with torch.no_grad():
        threads(1)
        features, logits = network.encoder(images[1:2])[3][0], network(images[1:2])[0]
        threads(2)
        for batch, row in ((images, 1), (images[1:2], 0), (images[1:2] / 255, 0)):
            assert torch.equal(network.encoder(batch)[3][row], features)  # int8 would magnify the least difference
            torch.testing.assert_close(network(batch)[row], logits, atol=1e-2, rtol=0)  # threads add in another order


def test_threads_may_share_an_encoder(images):
    encoder = accelerate(PyramidEncoder())
    with ThreadPoolExecutor(3) as pool:
        deepest = [levels[3] for levels in pool.map(encoder, images.split(1))]
    torch.testing.assert_close(torch.cat(deepest), encoder(images)[3])


@pytest.mark.parametrize("generation", [FewShotDecoder, EarlierDecoder])
def test_compiled_head_follows_torch_through_new_prototypes_and_weights(network, images, generation):
    network = copy.deepcopy(network)
    levels = network.encoder(images)

    def check(count=4, distilled=None):
        with torch.no_grad():
            prediction = network.predict(images)
            expected = head(levels[:count], images, network.prototype, network.decoder, distilled)
            torch.testing.assert_close(tuple(prediction), expected, atol=2e-3, rtol=1e-3)
        return prediction.outline

    seen = [check(DISTILLED_LEVELS, network.distilled)]
    network.decoder = seeded(generation)
    network.prototype = Prototype.from_sums(network.prototype.sums * 0.02)
    for network.prototype.built_in_share in (0.3, 0.9):
        check(distilled=network.distilled)
    for masks in (images[:1, :1] < 150, images[:1, :1] > 150, images[:1, :2] < 120):
        network.prototype = Prototype.from_sums(network.summarise(images[:1], masks, augment=False))
        seen.append(check())
    assert seen[-1].shape[1] == 2 and not torch.allclose(seen[1], seen[2])
    last_layer(network.decoder).bias.data += 1  # through .data, which no version counter sees
    assert not torch.allclose(check(), seen[-1])


def test_gradients_reach_the_decoder(network, images):
    assert network(images[:1]).requires_grad


@pytest.mark.parametrize(("generation", "tile"), [(None, 0.0), (FewShotDecoder, 200.0)], ids=["shipped", "tiled"])
def test_scripting_gives_the_fp32_network_for_any_batch_and_size(network, images, generation, tile):
    network = copy.deepcopy(network)
    network.decoder, network.prototype.tile = seeded(generation) if generation else network.decoder, tile
    exact = copy.deepcopy(network)
    exact.encoder.fast = False
    with torch.no_grad():
        scripted = torch.jit.script(copy.deepcopy(network))
        for batch in (images[:2], images[:1, :, :150]):
            torch.testing.assert_close(scripted(batch / 255), exact(batch / 255), atol=1e-2, rtol=1e-3)


@pytest.mark.parametrize("after_gelu", [False, True])
def test_int8_layer_neither_saturates_nor_clips(after_gelu, tmp_path, monkeypatch):
    """Equal weights on equal inputs overflow AVX2's 16-bit sums, unless the weights leave room."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    torch.manual_seed(0)
    linear = nn.Linear(64, 32).requires_grad_(False)
    linear.weight[:16] = 0.1
    layer = Int8Linear(linear, torch.rand(200, 64), after_gelu)
    tokens = torch.cat([torch.rand(1, 8, 64), torch.full((1, 8, 64), 1000.0)], 1)
    (output,) = run_compiled(f"test {after_gelu}", lambda: AsTuple(layer), [tokens])
    error = (output - linear(tokens)).norm(dim=2) / linear(tokens).norm(dim=2)
    assert error.max() < 0.02


def test_polynomial_gelu_is_within_a_tenth_of_an_int8_step():
    values = torch.linspace(-100, 100, 200_001)
    step = values.abs().clamp(min=3) / 255  # of a token whose peak is that value, and 3 at the least
    approximate = PolynomialGELU()(values)
    assert ((approximate - F.gelu(values)).abs() < step / 10).all()
    assert approximate.min() > GELU_FLOOR - 0.002


@pytest.mark.parametrize("variable", ["ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA"])
def test_bf16_is_not_emulated_under_a_limit_on_the_instruction_set(variable, monkeypatch):
    monkeypatch.setenv(variable, "AVX512_CORE_VNNI")
    backbone, types = accelerate(PyramidEncoder())._quantised(1), []
    backbone.model.blocks[0].attn.q_norm.register_forward_hook(lambda _, __, queries: types.append(queries.dtype))
    backbone(torch.rand(1, 3, 224, 224))
    assert types == [torch.float32]


def test_a_forked_process_falls_back_on_torch(images):
    encoder = accelerate(PyramidEncoder())
    expected = encoder(images[:1])[3]

    def child():
        torch.set_num_threads(1)  # as a DataLoader's worker does
        sys.exit(int(F.cosine_similarity(encoder(images[:1])[3], expected).mean() < 0.99))

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0


def test_a_start_from_the_cache_loads_no_timm_no_hub_client_and_no_telemetry(images):
    accelerate(PyramidEncoder())(images[:1])
    code = (
        "import sys, torch; from monai_fss.networks import PyramidEncoder; "
        "from monai_fss.acceleration import accelerate; "
        "accelerate(PyramidEncoder())(torch.zeros(1, 3, 224, 224)); print(*sys.modules)"
    )
    modules = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "openvino" in modules
    assert not modules & {"timm", "huggingface_hub", "openvino_telemetry", "openvino.tools.ovc"}


@pytest.mark.parametrize("first", ["", "import openvino"])
def test_the_users_own_converter_works_in_either_order(first):
    code = f"""
import sys
sys.modules["openvino_telemetry"] = None  # the converter then uses a stub, and this test reports to nobody
{first}
import torch
from monai_fss.acceleration.engine import has_bf16
has_bf16()
from openvino import convert_model
import openvino
assert openvino.tools.ovc.convert_model is convert_model and not hasattr(openvino, "nothing")
model = convert_model(torch.nn.ReLU(), example_input=torch.zeros(2))
print(*openvino.compile_model(model, "CPU")(torch.tensor([-1.0, 3.0]))[0])
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["0.0", "3.0"]
