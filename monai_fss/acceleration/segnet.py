"""The whole network on the fast path: the encoder in int8, and all that follows it as one compiled graph."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from monai_fss.acceleration.encoder import AcceleratedEncoder, accelerate, engine_rgb
from monai_fss.acceleration.engine import run_compiled, source_digest
from monai_fss.networks.decoder import FewShotDecoder
from monai_fss.networks.distilled import DistilledHead
from monai_fss.networks.encoder import PyramidEncoder
from monai_fss.networks.head import head
from monai_fss.networks.prototype import LEVELS, Prototype
from monai_fss.networks.segnet import FewShotSegNet, Prediction
from monai_fss.networks.weights import weights_digest


class AcceleratedSegNet(FewShotSegNet):
    """A `FewShotSegNet` that takes the CPU's fast path where it can, and has the same ``state_dict``.

    In evaluation mode and without gradients, `head` is compiled, in fp32, whenever the encoder runs in int8.
    The prototype's tensors are inputs of that graph, so a new support compiles nothing. Other new weights do.
    """

    def __init__(self, encoder: PyramidEncoder | None = None, decoder: FewShotDecoder | None = None) -> None:
        super().__init__(encoder, decoder)
        accelerate(self.encoder)

    def decode(self, levels: Sequence[Tensor], images: Tensor, prototype: Prototype) -> Prediction:
        if not self._can_compile(images):
            return super().decode(levels, images, prototype)
        tensors = {} if prototype.distilled else prototype.head_inputs()
        flat = _FlatHead(self.decoder, self.distilled_head(prototype), list(tensors))
        key = f"{weights_digest(flat.state_dict())} {list(tensors)} {source_digest('networks/*.py')}"
        channels_last = (level.permute(0, 2, 3, 1) for level in levels)
        return Prediction(*run_compiled(key, lambda: flat, [engine_rgb(images), *channels_last], [*tensors.values()]))

    def _can_compile(self, images: Tensor) -> bool:
        """A compiled copy has no gradients, and the cache knows only this package's code."""
        is_frozen = type(self.decoder) is FewShotDecoder and not self.decoder.training and not torch.is_grad_enabled()
        return is_frozen and isinstance(self.encoder, AcceleratedEncoder) and self.encoder.uses_engine(images)


class _FlatHead(nn.Module):
    """`head` with nothing but tensors for arguments: the images, the levels, and the prototype's ``names``."""

    def __init__(self, decoder: nn.Module, distilled: DistilledHead | None, names: list[str]) -> None:
        super().__init__()
        self.decoder, self.distilled, self.names = decoder, distilled, names

    def forward(self, images: Tensor, *tensors: Tensor) -> tuple[Tensor, Tensor]:
        count = len(tensors) - len(self.names)
        prototype = Prototype((1,) * LEVELS)  # too small for a tensor that is no input to go unnoticed
        prototype.distilled = not self.names
        for name, tensor in zip(self.names, tensors[count:], strict=True):
            setattr(prototype, name, tensor)
        levels = [level.permute(0, 3, 1, 2) for level in tensors[:count]]
        return head(levels, images, prototype, self.decoder, self.distilled)
