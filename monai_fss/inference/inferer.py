"""The inferer: runs the network on a batch of pictures, or on the slices of a volume."""

from typing import Any

import torch
from monai.data import MetaTensor
from monai.inferers import Inferer
from torch import Tensor

from monai_fss.errors import one_of
from monai_fss.inference.presets import PRESETS
from monai_fss.inference.volume import follow_shape, smooth_across_slices, to_greys
from monai_fss.networks.segnet import FewShotSegNet, Prediction

MASKS_AT_ONCE = 128  # the decoder's memory grows with images times labels
IMAGES_PER_THREAD = 8  # threads wait for each other at the end of a batch


def default_batch_size(network: FewShotSegNet) -> int:
    """How many pictures or slices suit one call of the network."""
    readout, threads = network.prototype.readout, torch.get_num_threads()
    fitting = max(MASKS_AT_ONCE // len(readout), 1)
    return fitting if readout.is_cuda else min(IMAGES_PER_THREAD * threads, max(fitting, threads))


class FewShotInferer(Inferer):
    """Segment pictures, or volumes slice by slice with the slices then made to agree.

    Args:
        preset: ``"default"`` or ``"accurate"``.
    """

    def __init__(self, preset: str = "default") -> None:
        super().__init__()
        self.preset = one_of("preset", preset, PRESETS)

    @torch.no_grad()
    def __call__(self, inputs: Tensor, network: FewShotSegNet, *args: Any, **kwargs: Any) -> MetaTensor:  # type: ignore[override]
        """Map (B, C, S, S) to (B, L, s, s) logits, or (B, C, S, S, D) to (B, L, s, s, D).

        The result's ``meta["likeness"]``, (B,), says how like the supports each input is.
        """
        inputs = inputs.as_subclass(Tensor)
        if inputs.ndim == 5:
            each = zip(*(self._volume(volume, network) for volume in inputs), strict=True)
            logits, likeness = (parts[0][None] if len(parts) == 1 else torch.stack(parts) for parts in each)  # no copy
        else:
            logits, likeness = PRESETS[self.preset].predict(network, inputs)
        return MetaTensor(logits, meta={"likeness": likeness})

    def _volume(self, volume: Tensor, network: FewShotSegNet) -> Prediction:
        slices = volume.permute(3, 0, 1, 2)  # (D, C, S, S)
        logits, likeness = self._slices(slices, network)
        greys = to_greys(slices, logits.shape[-1])
        smooth_across_slices(logits, greys)
        if (shape := network.prototype.volume_shape).numel() and len(logits) > 1:
            follow_shape(logits, greys, shape.cpu())
        # Much of a scan may lie beyond what the supports cover, so its most alike slices speak for it.
        return Prediction(logits.permute(1, 2, 3, 0).to(volume.device), likeness.quantile(0.9))

    def _slices(self, slices: Tensor, network: FewShotSegNet) -> Prediction:
        """Predict a batch at a time, into one tensor on the CPU."""
        step = default_batch_size(network)
        for start in range(0, len(slices), step):
            part = slice(start, start + step)
            prediction = PRESETS[self.preset].predict(network, slices[part].contiguous())
            if start == 0:
                logits, likeness = (torch.empty(len(slices), *each.shape[1:]) for each in prediction)
            logits[part], likeness[part] = prediction
        return Prediction(logits, likeness)
