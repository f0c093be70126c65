"""Integer arithmetic for a vision transformer's linear layers, written so that OpenVINO turns it into int8 kernels."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional as F

GELU_FLOOR = -0.17


class Int8Linear(nn.Module):
    """``linear`` with 8-bit weights and 8-bit inputs.

    Each token is scaled by its own peak, so nothing is ever clipped and no scale spans two images.

    Args:
        linear: the layer to stand in for.
        tokens: (N, in_features) typical inputs. They only balance the channels against each other.
        after_gelu: inputs never fall below GELU's minimum, which frees the sign bit.
    """

    origin: Tensor
    gain: Tensor
    weight: Tensor
    scale: Tensor
    offset: Tensor
    bias: Tensor

    def __init__(self, linear: nn.Linear, tokens: Tensor, after_gelu: bool = False) -> None:
        super().__init__()
        self.after_gelu = after_gelu
        self.zero, self.steps = (0, 255) if after_gelu else (128, 127)
        weight, mean = linear.weight.detach(), tokens.mean(0)
        origin = torch.full_like(mean, GELU_FLOOR) if after_gelu else mean

        # Share each channel's range evenly between input and weight (SmoothQuant, Xiao et al. 2023).
        # Tokens count by direction alone, so the class and register tokens, few but seen by all, are served too.
        # A channel that these tokens left quiet may be loud on real images, hence the floor.
        reach = F.normalize(tokens - origin, dim=1).abs().amax(0)
        gain = (weight.norm(dim=0).clamp(min=1e-8) / reach.clamp(min=reach.mean() / 2)).sqrt()
        balanced = weight / gain

        # Without VNNI, x86 adds neighbouring products in 16 bits and saturates. 255 * 128 is the most that fits.
        pair_sums = balanced.unflatten(1, (-1, 2)).sum(2)
        scale = torch.cat([balanced, pair_sums], 1).abs().amax(1, keepdim=True).clamp(min=1e-20) / 127
        integers = (balanced / scale).round()
        rounded = integers * scale * gain

        self.register_buffer("origin", origin)
        self.register_buffer("gain", gain)
        self.register_buffer("weight", integers.to(torch.int8)[..., None, None])
        self.register_buffer("scale", (scale / self.steps)[..., None, None])
        self.register_buffer("offset", -self.zero * integers.sum(1) * self.scale.flatten())
        bias = F.linear(mean, weight, linear.bias) - rounded @ (mean - origin)  # right for the mean token
        self.register_buffer("bias", bias.detach())

    def forward(self, tokens: Tensor) -> Tensor:
        """Map (B, T, in_features) to (B, T, out_features), or (B, H, W, in_features) likewise."""
        if tokens.ndim == 4:
            return self(tokens.reshape(1, -1, tokens.shape[3])).reshape(*tokens.shape[:3], -1)
        tokens = (tokens - self.origin) * self.gain
        peak = (tokens if self.after_gelu else tokens.abs()).amax(-1, keepdim=True).clamp(min=1e-12)
        codes = torch.fake_quantize_per_tensor_affine(tokens * (self.steps / peak) + self.zero, 1.0, 0, 0, 255)
        # On AVX2 the int8 kernel of a 1 x 1 convolution is twice as fast as that of a matrix product.
        products = F.conv2d(codes[:, None].permute(0, 3, 1, 2), self.weight.float() * self.scale, self.offset)
        return products.permute(0, 2, 3, 1).flatten(1, 2) * peak + self.bias


def quantise(model: nn.Module, images: Tensor) -> None:
    """Replace, in place, every linear layer that ``images`` reach by an :class:`Int8Linear`."""

    def replace(name: str, layer: nn.Linear, inputs: tuple[Tensor]) -> None:
        # The call under way still ends in the old layer, which is then freed.
        after_gelu = name.endswith(("mlp.fc2", "mlp.proj_out"))
        model.set_submodule(name, Int8Linear(layer, inputs[0].flatten(0, -2), after_gelu))

    for name, layer in model.named_modules():
        if type(layer) is nn.Linear:
            layer.register_forward_pre_hook(partial(replace, name))
    model(images)


def calibration_images(count: int, size: int) -> Tensor:
    """(count, 3, size, size) textured blobs in [0, 1], some grey and speckled, some partly black; always the same."""
    generator = torch.Generator().manual_seed(0)

    def uniform(channels: int = 1) -> Tensor:
        return torch.rand(count, channels, 1, 1, generator=generator)

    def noise(cells: int, channels: int = 1) -> Tensor:
        return F.interpolate(torch.randn(count, channels, cells, cells, generator=generator), size, mode="bicubic")

    def paint() -> Tensor:
        textures = [(noise(cells) + 0.3 * noise(cells, 3)) * 0.12 * uniform() ** 2 for cells in (4, 12, 40, 112)]
        return 0.6 * uniform() + 0.4 * uniform(3) + sum(textures)

    images = paint()
    for cells in range(4, 8):
        blobs = noise(cells) + 0.15 * noise(16) - 0.7
        images = torch.lerp(images, paint(), torch.sigmoid(blobs * (4 + 60 * uniform() ** 2)))
    # Scans are dark, grainy and black outside the body. Without such images here, their error is half as large again.
    generator.manual_seed(1)
    speckle = F.interpolate(torch.randn(count, 1, size // 2, size // 3, generator=generator), size, mode="bicubic")
    scans = images.mean(1, keepdim=True).clamp(0, 1) ** 2 * (1 + speckle / 4)
    images[::3] = scans[::3]
    images[::2] *= noise(3)[::2] > -0.6
    return images.clamp(0, 1)
