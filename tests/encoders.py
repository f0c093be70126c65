import torch
from torch import nn
from torch.nn import functional as F

from monai_fss.networks.encoder import unit_rgb


class ColourEncoder(nn.Module):
    """Eight features of each patch's colour: enough to tell flat shapes apart, and instant."""

    channels = (8,) * 4
    backbone = fingerprint = "colour"
    fast = False

    def __init__(self):
        super().__init__()
        self.encoded = 0

    def forward(self, images, levels=4):
        self.encoded += len(images)
        colour = F.adaptive_avg_pool2d(unit_rgb(images), 16)
        mix = torch.randn(4, 8, 3, 1, 1, generator=torch.Generator().manual_seed(0)).to(images.device)
        return [(2 * F.conv2d(colour, weights) + 1).cos() for weights in mix]
