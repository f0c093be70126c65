"""The whole network on the fast path: the encoder in int8, and all that follows it as one compiled graph."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from monai_fss.acceleration.encoder import AcceleratedEncoder, accelerate, engine_rgb
from monai_fss.acceleration.engine import run_compiled, source_digest
from monai_fss.networks.decoder import FewShotDecoder
from monai_fss.networks.distilled import DistilledHead
from monai_fss.networks.earlier.decoder import EarlierDecoder
from monai_fss.networks.encoder import PyramidEncoder
from monai_fss.networks.head import Prediction, head
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.readouts import LEVELS
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.networks.tuned import TunedHead
from monai_fss.networks.weights import weights_digest


class AcceleratedSegNet(FewShotSegNet):
    """A `FewShotSegNet` that takes the CPU's fast path where it can, and has the same ``state_dict``.

    In evaluation mode and without gradients, `head` is compiled, in fp32, whenever the encoder runs in int8.
    The prototype's tensors are inputs of that graph, so a new support compiles nothing. Other new weights do.
    """

    def __init__(self, encoder: PyramidEncoder | None = None, decoder: FewShotDecoder | None = None) -> None:
        super().__init__(encoder, decoder)
        accelerate(self.encoder)

    def decode(self, levels: Sequence[Tensor], views: Tensor, prototype: Prototype, **hints: Tensor) -> Prediction:
        if not self._can_compile(views):
            return super().decode(levels, views, prototype, **hints)
        tensors = {} if prototype.distilled else prototype.head_inputs()
        flat = _FlatHead(self.decoder, self.distilled_head(prototype), prototype.tuned, list(hints), list(tensors))
        key = f"{weights_digest(flat.state_dict())} {[*hints, *tensors]} {source_digest('networks/**/*.py')}"
        batched = [engine_rgb(views), *(level.permute(0, 2, 3, 1) for level in levels), *hints.values()]
        return Prediction(*run_compiled(key, lambda: flat, batched, [*tensors.values()]))

    def _can_compile(self, images: Tensor) -> bool:
        """A compiled copy has no gradients, and the cache knows only this package's code."""
        is_ours = type(self.decoder) in (FewShotDecoder, EarlierDecoder)
        is_frozen = is_ours and not self.decoder.training and not torch.is_grad_enabled()
        return is_frozen and isinstance(self.encoder, AcceleratedEncoder) and self.encoder.uses_engine(images)


class _FlatHead(nn.Module):
    """`head` with nothing but tensors for arguments: the views, the levels, the hints, and the prototype's own."""

    def __init__(
        self,
        decoder: nn.Module,
        distilled: DistilledHead | None,
        tuned: TunedHead | None,
        hints: list[str],
        names: list[str],
    ) -> None:
        super().__init__()
        self.decoder, self.distilled, self.tuned, self.hints, self.names = decoder, distilled, tuned, hints, names

    def forward(self, views: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        count = len(tensors) - len(self.hints) - len(self.names)
        named = dict(zip(self.hints + self.names, tensors[count:], strict=True))
        prototype = Prototype((1,) * LEVELS)  # too small for a tensor that is no input to go unnoticed
        prototype.distilled, prototype.tuned = not self.names, self.tuned
        for name in self.names:
            setattr(prototype, name, named.pop(name))
        levels = [level.permute(0, 3, 1, 2) for level in tensors[:count]]
        return tuple(head(levels, views, prototype, self.decoder, self.distilled, **named))
