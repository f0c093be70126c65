import numpy as np
import pytest
import torch
from scipy import ndimage, special

from monai_fss.networks import CLKA, MSAG, DecoderBlock, FewShotDecoder
from monai_fss.networks.blocks import DilatedDepthwise


def randomised(module):
    torch.manual_seed(0)
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5) if name.endswith("running_var") else tensor.normal_(0, 0.4)
    return module.double().eval().requires_grad_(False)


def pointwise(conv, maps):
    bias = 0 if conv.bias is None else conv.bias.numpy()[:, None, None]
    return np.einsum("oc,chw->ohw", conv.weight[:, :, 0, 0].numpy(), maps) + bias


def depthwise(conv, maps, side, rate):
    kernels = np.zeros((len(maps), side + (side - 1) * (rate - 1), side + (side - 1) * (rate - 1)))
    kernels[:, ::rate, ::rate] = conv.weight[:, 0].numpy()
    bias = 0 if conv.bias is None else conv.bias.numpy()[:, None, None]
    return np.stack([ndimage.correlate(*pair, mode="constant") for pair in zip(maps, kernels, strict=True)]) + bias


def norm(layer, maps):
    gain, shift, mean, variance = (
        part.numpy()[:, None, None] for part in (layer.weight, layer.bias, layer.running_mean, layer.running_var)
    )
    return gain * (maps - mean) / np.sqrt(variance + layer.eps) + shift


@pytest.mark.parametrize("fusion", ["concat", "conv3d"])
def test_clka_is_equations_1_and_2(fusion):
    block = randomised(CLKA(3, 3, 4, fusion))
    prototype, query = torch.randn(2, 1, 3, 21, 24, dtype=torch.float64)
    fused = block.fuse(prototype, query)[0].numpy()
    local, far, mix = block.attend
    attention = pointwise(mix, depthwise(far, depthwise(local, fused, 5, 1), 7, 3))
    np.testing.assert_allclose(block(prototype, query)[0], attention * fused, atol=1e-10)
    assert not torch.allclose(block(prototype, query), block(-prototype, query))


def test_msag_is_equations_3_and_4():
    block = randomised(MSAG(6))
    skip, below = torch.randn(2, 1, 6, 11, 13, dtype=torch.float64)
    from_below = norm(block.from_below[1], pointwise(block.from_below[0], below[0].numpy()))
    joined = np.maximum(norm(block.norm, pointwise(block.from_skip, skip[0].numpy()) + from_below), 0)
    attention = sum(depthwise(conv, joined, 3, rate) for conv, rate in zip(block.atrous, (1, 2, 4), strict=True))
    gate = special.expit(norm(block.gate[1], pointwise(block.gate[0], attention)))
    np.testing.assert_allclose(block(skip, below)[0], below[0].numpy() * gate, atol=1e-10)


def test_a_block_answers_at_its_querys_size():
    block = DecoderBlock(2, 3, 8, below_channels=5)
    assert block(torch.rand(2, 2, 25, 25), torch.rand(2, 3, 25, 25), torch.rand(2, 5, 13, 13)).shape == (2, 8, 25, 25)


@pytest.mark.parametrize(
    "build", [lambda: CLKA(3, 4, 4, "conv3d"), lambda: CLKA(3, 3, 4, "sum"), lambda: FewShotDecoder((8, 8))]
)
def test_wrong_arguments_are_refused_at_once(build):
    with pytest.raises(ValueError):
        build()


@pytest.mark.parametrize("size", [(16, 16), (13, 27), (2, 5)])
def test_the_dilated_convolution_trains_as_torchs_own_does(size):
    ours = DilatedDepthwise(4, 7, rate=3).double().train()
    maps = torch.randn(2, 4, *size, dtype=torch.float64, requires_grad=True)
    outputs = ours(maps), torch.conv2d(maps, ours.weight, ours.bias, padding=9, dilation=3, groups=4)
    torch.testing.assert_close(*outputs)
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), [maps, ours.weight]) for each in outputs))
