import torch
from torch import nn


def last_layer(decoder):
    """The convolution that draws the outline, in a decoder of either generation."""
    return [layer for layer in decoder.head.modules() if isinstance(layer, nn.Conv2d)][-1]


def seeded(generation):
    """A decoder with random weights in every layer, even those that start at zero."""
    torch.manual_seed(0)
    decoder = generation((16, 16, 8, 8)).eval()
    for layer in decoder.modules():
        if isinstance(layer, nn.Conv2d) and not layer.weight.any():
            layer.reset_parameters()
    return decoder
