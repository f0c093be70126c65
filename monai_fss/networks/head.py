"""All that follows the encoder, in torch and as one compiled graph."""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_fss.networks import blocks, colour_cues, evidence, sums
from monai_fss.networks.decoder import WEIGHT_IN_USE, FewShotDecoder
from monai_fss.networks.encoder import engine_rgb, unit_rgb
from monai_fss.networks.engine import run_compiled, source_digest, weights_digest
from monai_fss.networks.prototype import LEVELS, Prototype
from monai_fss.networks.shortcut import Shortcut

CLEAR_RESPONSE = 0.3  # on the ridge's scale, from -1 for background to 1 for object
BLANK_GRID, BLANK_RANGE = 16, 5 / 255
BLANK_LOGIT = -20.0  # lower than a query's own cut can lift


def head(
    levels: Sequence[Tensor], images: Tensor, prototype: Prototype, decoder: nn.Module, shortcut: Shortcut | None = None
) -> tuple[Tensor, Tensor]:
    """Return the logits and the likeness of encoded ``images``."""
    gathered, likeness = evidence.gather_evidence(levels, images, prototype, shortcut)
    logits = _unless_missed(decoder(gathered), gathered.responses)
    return torch.where(is_blank(images), BLANK_LOGIT, logits), likeness


def is_blank(images: Tensor) -> Tensor:
    """(B, 1, 1, 1): whether an image has the same colour and grain all over, as padding and air do.

    Its features are then unlike any support's, and the prototype would find objects in them at random.
    """
    images = unit_rgb(images)
    colour = F.adaptive_avg_pool2d(images, BLANK_GRID)
    grain = (F.adaptive_avg_pool2d(images * images, BLANK_GRID) - colour * colour).clamp(min=0).sqrt()
    cells = torch.cat([colour, grain], 1)
    return (cells.amax((2, 3), keepdim=True) - cells.amin((2, 3), keepdim=True)).amax(1, keepdim=True) < BLANK_RANGE


def _unless_missed(logits: Tensor, responses: Tensor) -> Tensor:
    """Let the main response answer where it is clear and the decoder found nothing, as it now and then does."""
    main = evidence.main_response(responses.flatten(0, 1))
    main = main.reshape(-1, responses.shape[1], main.shape[2], main.shape[3])
    missed = (logits.amax((2, 3), keepdim=True) < 0) & (main.amax((2, 3), keepdim=True) > CLEAR_RESPONSE)
    return torch.where(missed, WEIGHT_IN_USE * blocks.resize(main, list(logits.shape[2:])), logits)


def can_compile(decoder: nn.Module) -> bool:
    """Whether a compiled copy can stand in: it has no gradients, and the cache knows only this package's code."""
    return type(decoder) is FewShotDecoder and not decoder.training and not torch.is_grad_enabled()


def run_head(
    levels: Sequence[Tensor], images: Tensor, prototype: Prototype, decoder: nn.Module, shortcut: Shortcut | None = None
) -> list[Tensor]:
    """:func:`head` on the CPU's fast path, in fp32.

    The prototype is an input of the graph, so a new one costs nothing. Other new weights compile a new graph.
    """
    readouts = {}
    if len(levels) == LEVELS:
        buffers = prototype.named_buffers()
        readouts = {name: each for name, each in buffers if each.is_floating_point() and not name.startswith("sum_")}
        if shortcut is not None:
            readouts["built_in_share"] = torch.tensor([prototype.built_in_share])
            readouts["defers"] = torch.tensor([float(prototype.defers)])
    flat = _FlatHead(decoder, shortcut, list(readouts))
    key = f"{weights_digest(flat.state_dict())} {_definition()}"
    channels_last = (level.permute(0, 2, 3, 1) for level in levels)
    return run_compiled(key, lambda: flat, [engine_rgb(images), *channels_last], list(readouts.values()))


class _FlatHead(nn.Module):
    """:func:`head` with nothing but tensors for arguments: the images, the levels, and the prototype's read-outs."""

    def __init__(self, decoder: nn.Module, shortcut: Shortcut | None, readout_names: list[str]) -> None:
        super().__init__()
        self.decoder, self.shortcut, self.readout_names = decoder, shortcut, readout_names

    def forward(self, images: Tensor, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        prototype = Prototype((1,) * LEVELS)
        for name, readout in zip(self.readout_names, tensors[LEVELS:], strict=True):
            setattr(prototype, name, readout)
        levels = [level.permute(0, 3, 1, 2) for level in tensors[:LEVELS]]
        return head(levels, images, prototype, self.decoder, self.shortcut)


@functools.cache
def _definition() -> str:
    modules = (module.__name__ for module in (blocks, colour_cues, evidence, sums))
    return source_digest(__name__, *modules, *(kind.__module__ for kind in (FewShotDecoder, Prototype, Shortcut)))
