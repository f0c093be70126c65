"""The paper's two decoder modules, and the block that joins them."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Fusion = Literal["concat", "conv3d"]


def conv_norm_act(in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1) -> nn.Sequential:
    """Convolution, batch norm and ReLU."""
    return nn.Sequential(
        nn.Conv2d(in_channels, out_channels, kernel_size, stride, kernel_size // 2, bias=False),
        nn.BatchNorm2d(out_channels),
        nn.ReLU(),
    )


def resize(maps: Tensor, size: list[int]) -> Tensor:
    """Bilinear resize of (B, C, h, w) maps."""
    return F.interpolate(maps, size=size, mode="bilinear", align_corners=False)


def stretch(maps: Tensor, size: list[int]) -> Tensor:
    """`resize` as two products, for a few channels of a fixed size. On a CPU that is several times quicker."""
    if maps.is_cuda:  # where products may be in half precision
        return resize(maps, size)
    down, across = (
        F.interpolate(torch.eye(int(before))[None], int(after), mode="linear")[0].to(maps.dtype)
        for before, after in zip(maps.shape[2:], size, strict=True)
    )
    return down.T @ (maps @ across)


class DilatedDepthwise(nn.Conv2d):
    """A dilated depth-wise convolution that keeps its input's size."""

    def __init__(self, channels: int, kernel_size: int, rate: int) -> None:
        super().__init__(
            channels, channels, kernel_size, padding=kernel_size // 2 * rate, dilation=rate, groups=channels
        )

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or input.is_cuda:
            return super().forward(input)
        # torch's CPU gradient is several times quicker with no dilation, so convolve each interleaved grid on its own.
        (batch, channels, height, width), rate, side = input.shape, self.dilation[0], self.kernel_size[0]
        padded = F.pad(input, (0, -width % rate, 0, -height % rate))
        rows, columns = padded.shape[2] // rate, padded.shape[3] // rate
        grids = padded.unflatten(3, (columns, rate)).unflatten(2, (rows, rate)).permute(0, 3, 5, 2, 4, 1)
        grids = grids.reshape(-1, rows, columns, channels).permute(0, 3, 1, 2)
        grids = F.conv2d(grids, self.weight, self.bias, padding=side // 2, groups=channels)
        joined = grids.unflatten(0, (batch, rate, rate)).permute(0, 4, 1, 5, 2, 3).reshape(batch, *padded.shape[2:], -1)
        return joined.permute(0, 3, 1, 2)[..., :height, :width]


class ConcatFusion(nn.Module):
    """F(prototype, query) for inputs of unlike kinds: a 1 x 1 convolution over both."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.conv = conv_norm_act(in_channels, channels, 1)

    def forward(self, prototype: Tensor, query: Tensor) -> Tensor:
        return self.conv(torch.cat([prototype, query], 1))


class Conv3dFusion(nn.Module):
    """The paper's F(prototype, query): a 3D convolution over the two, stacked in depth."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.conv = nn.Sequential(
            nn.Conv3d(in_channels, channels, (2, 3, 3), padding=(0, 1, 1), bias=False),
            nn.BatchNorm3d(channels),
            nn.ReLU(),
        )

    def forward(self, prototype: Tensor, query: Tensor) -> Tensor:
        return self.conv(torch.stack([prototype.expand_as(query), query], 2)).squeeze(2)


class CLKA(nn.Module):
    """Cross large-kernel attention (equations 1 and 2): conditions query features on a prototype.

    Args:
        prototype_channels: channels of the prototype, or of the query's response to it.
        query_channels: channels of the query's features.
        channels: channels of the output.
        fusion: ``"conv3d"`` as in the paper, which needs equal channels, or ``"concat"``.
        attention: ``False`` leaves only the fusion, for the paper's ablation.
    """

    def __init__(
        self,
        prototype_channels: int,
        query_channels: int,
        channels: int,
        fusion: Fusion = "concat",
        attention: bool = True,
    ) -> None:
        super().__init__()
        if fusion not in ("concat", "conv3d"):
            raise ValueError(f"fusion must be 'concat' or 'conv3d', not {fusion!r}")
        if fusion == "conv3d" and prototype_channels != query_channels:
            raise ValueError(f"conv3d fusion needs equal channels, not {prototype_channels} and {query_channels}")
        self.fuse = (
            Conv3dFusion(query_channels, channels)
            if fusion == "conv3d"
            else ConcatFusion(prototype_channels + query_channels, channels)
        )
        self.attend = (
            nn.Sequential(
                nn.Conv2d(channels, channels, 5, padding=2, groups=channels),
                DilatedDepthwise(channels, 7, rate=3),
                nn.Conv2d(channels, channels, 1),
            )
            if attention
            else None
        )
        if self.attend is not None:
            # Attention that starts near 1 passes the features on, as a skip would, and keeps equation 2 as written.
            nn.init.ones_(self.attend[2].get_parameter("bias"))

    def forward(self, prototype: Tensor, query: Tensor) -> Tensor:
        """Map (B, prototype_channels, H, W) and (B, query_channels, H, W) to (B, channels, H, W)."""
        fused = self.fuse(prototype, query)
        if self.attend is None:
            return fused
        return self.attend(fused) * fused  # equations 1 and 2


class MSAG(nn.Module):
    """Multi-scale attention gate (equations 3 and 4): damps the upsampled path where the skip disagrees.

    Args:
        channels: channels of both inputs and of the output.
        dilations: rates of the atrous convolutions, whose outputs are summed.
    """

    def __init__(self, channels: int, dilations: tuple[int, ...] = (1, 2, 4)) -> None:
        super().__init__()
        hidden = max(channels // 2, 1)
        self.from_skip = nn.Conv2d(channels, hidden, 1, bias=False)
        self.from_below = nn.Sequential(nn.Conv2d(channels, hidden, 1, bias=False), nn.BatchNorm2d(hidden))
        self.norm = nn.BatchNorm2d(hidden)
        self.atrous = nn.ModuleList(
            nn.Conv2d(hidden, hidden, 3, padding=rate, dilation=rate, groups=hidden, bias=False) for rate in dilations
        )
        self.gate = nn.Sequential(nn.Conv2d(hidden, 1, 1, bias=False), nn.BatchNorm2d(1), nn.Sigmoid())

    def forward(self, skip: Tensor, below: Tensor) -> Tensor:
        """Gate ``below`` (the paper's x_d) by ``skip`` (x_e); both are (B, channels, H, W)."""
        joined = F.relu(self.norm(self.from_skip(skip) + self.from_below(below)))
        scales = [conv(joined) for conv in self.atrous]
        attention = scales[0]
        for scale in scales[1:]:
            attention = attention + scale  # equation 3
        return below * self.gate(attention)  # equation 4


class DecoderBlock(nn.Module):
    """One of a decoder's four blocks: CLKA, joined through MS-AG with the upsampled block below.

    Args:
        prototype_channels, query_channels, channels, fusion: as for :class:`CLKA`.
        below_channels: channels of the block below, or ``None`` in the deepest block.
        clka, msag: ``False`` takes that module out, for the paper's ablation.
    """

    def __init__(
        self,
        prototype_channels: int,
        query_channels: int,
        channels: int,
        below_channels: int | None,
        fusion: Fusion = "concat",
        clka: bool = True,
        msag: bool = True,
    ) -> None:
        super().__init__()
        self.clka = CLKA(prototype_channels, query_channels, channels, fusion, attention=clka)
        self.narrow = None if below_channels is None else nn.Conv2d(below_channels, channels, 1)
        self.msag = MSAG(channels) if msag and below_channels is not None else None
        self.join = conv_norm_act(channels if below_channels is None else 2 * channels, channels)

    def forward(self, prototype: Tensor, query: Tensor, below: Tensor | None = None) -> Tensor:
        """Return (B, channels, H, W), at the size of ``query``."""
        skip = self.clka(prototype, query)
        if below is None or self.narrow is None:
            return self.join(skip)
        below = resize(self.narrow(below), list(skip.shape[2:]))
        if self.msag is not None:
            below = self.msag(skip, below)
        return self.join(torch.cat([skip, below], 1))
