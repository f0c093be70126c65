"""All that follows the encoder, in torch and as one compiled graph."""

import functools
import hashlib
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_fss.networks import blocks, colour_cues, evidence, sums
from monai_fss.networks.decoder import WEIGHT_IN_USE, FewShotDecoder
from monai_fss.networks.encoder import engine_rgb
from monai_fss.networks.engine import run_compiled, source_digest
from monai_fss.networks.prototype import LEVELS, Prototype

CLEAR_RESPONSE = 0.3  # on the ridge's scale, from -1 for background to 1 for object


def head(levels: Sequence[Tensor], images: Tensor, prototype: Prototype, decoder: nn.Module) -> tuple[Tensor, Tensor]:
    """Return the logits and the likeness of encoded ``images``."""
    gathered, likeness = evidence.gather_evidence(levels, images, prototype)
    return _unless_missed(decoder(gathered), gathered.responses), likeness


def _unless_missed(logits: Tensor, responses: Tensor) -> Tensor:
    """Let the main response answer where it is clear and the decoder found nothing, as it now and then does."""
    main = F.pixel_shuffle(responses[:, :, : sums.CELLS**2].flatten(1, 2), sums.CELLS)
    missed = (logits.amax((2, 3), keepdim=True) < 0) & (main.amax((2, 3), keepdim=True) > CLEAR_RESPONSE)
    return torch.where(missed, WEIGHT_IN_USE * blocks.resize(main, list(logits.shape[2:])), logits)


def can_compile(decoder: nn.Module) -> bool:
    """Whether a compiled copy can stand in: it has no gradients, and the cache knows only this package's code."""
    return type(decoder) is FewShotDecoder and not decoder.training and not torch.is_grad_enabled()


def run_head(levels: Sequence[Tensor], images: Tensor, prototype: Prototype, decoder: nn.Module) -> list[Tensor]:
    """:func:`head` on the CPU's fast path, in fp32.

    The prototype is an input of the graph, so a new one costs nothing. New decoder weights compile a new graph.
    """
    readouts = {
        name: buffer
        for name, buffer in prototype.named_buffers()
        if buffer.is_floating_point() and not name.startswith("sum_")
    }
    weights = hashlib.sha256()
    for tensor in decoder.state_dict().values():
        weights.update(tensor.numpy().tobytes())
    return run_compiled(
        f"{weights.hexdigest()} {_definition()}",
        lambda: _FlatHead(decoder, list(readouts)),
        [engine_rgb(images), *levels],
        list(readouts.values()),
    )


class _FlatHead(nn.Module):
    """:func:`head` with nothing but tensors for arguments."""

    def __init__(self, decoder: nn.Module, readout_names: list[str]) -> None:
        super().__init__()
        self.decoder, self.readout_names = decoder, readout_names

    def forward(self, images: Tensor, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        prototype = Prototype((1,) * LEVELS)
        for name, readout in zip(self.readout_names, tensors[LEVELS:], strict=True):
            setattr(prototype, name, readout)
        return head(tensors[:LEVELS], images, prototype, self.decoder)


@functools.cache
def _definition() -> str:
    modules = (module.__name__ for module in (blocks, colour_cues, evidence, sums))
    return source_digest(__name__, *modules, FewShotDecoder.__module__, Prototype.__module__)
