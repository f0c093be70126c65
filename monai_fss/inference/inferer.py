"""The inferer: runs the network on a batch of pictures, or on the slices of a volume."""

from typing import Any

import torch
from monai.data import MetaTensor, to_affine_nd
from monai.inferers import Inferer
from monai.transforms.utils import scale_affine
from torch import Tensor
from torch.nn import functional as F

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
        full_size: answer at the size of the input. Otherwise at the network's own, 112 x 112, which is quicker.
    """

    def __init__(self, preset: str = "default", full_size: bool = True) -> None:
        super().__init__()
        self.preset, self.full_size = one_of("preset", preset, PRESETS), full_size

    @torch.no_grad()
    def __call__(self, inputs: Tensor, network: FewShotSegNet, *args: Any, **kwargs: Any) -> MetaTensor:  # type: ignore[override]
        """Map (B, C, H, W) to (B, L, H, W) logits, or (B, C, H, W, D) to (B, L, H, W, D).

        The result keeps the metadata of ``inputs``. It adds ``likeness``, (B,), which says how like the supports each
        input is, and the prototype's ``single_object`` and ``label_values``, (B, L), for the post-processing.
        """
        images = inputs.as_subclass(Tensor)
        if images.ndim == 5:
            each = zip(*(self._volume(volume, network) for volume in images), strict=True)
            logits, likeness = (parts[0][None] if len(parts) == 1 else torch.stack(parts) for parts in each)  # no copy
        else:
            logits, likeness = PRESETS[self.preset].predict(network, images)
        if self.full_size:
            logits = F.interpolate(logits, images.shape[2:], mode="bilinear" if images.ndim == 4 else "trilinear")
        answer = MetaTensor(logits, torch.eye(4).repeat(len(logits), 1, 1))
        answer.is_batch = True
        if isinstance(inputs, MetaTensor):
            answer.copy_meta_from(inputs)
        scale = to_affine_nd(answer.affine.shape[-1] - 1, scale_affine(images.shape[2:4], logits.shape[2:4]))
        answer.meta.update(
            affine=torch.from_numpy(answer.affine.cpu().numpy() @ scale),
            likeness=likeness,
            single_object=network.prototype.single_object.cpu().expand(len(logits), -1),
            label_values=torch.tensor(network.prototype.values).expand(len(logits), -1),
        )
        return answer

    def _volume(self, volume: Tensor, network: FewShotSegNet) -> Prediction:
        slices = volume.permute(3, 0, 1, 2)  # (D, C, H, W)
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
