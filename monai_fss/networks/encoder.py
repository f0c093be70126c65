"""The frozen encoder."""

from pathlib import Path

import timm
import torch
from torch import Tensor, nn

DEFAULT_BACKBONE = "vit_small_patch14_reg4_dinov2.lvd142m"


def unit_rgb(images: Tensor) -> Tensor:
    """Return (B, 1 or 3, H, W) images, uint8 or float in [0, 1], as float RGB in [0, 1]."""
    images = images.float() / 255 if images.dtype == torch.uint8 else images.float()
    return images.expand(-1, 3, -1, -1)


class PyramidEncoder(nn.Module):
    """Four levels of features from a frozen timm backbone, which stays out of ``state_dict``."""

    def __init__(self, backbone: str = DEFAULT_BACKBONE, weights: str | Path | None = None) -> None:
        super().__init__()
        overlay = {"file": str(weights)} if weights else None
        options = {"img_size": 224, "dynamic_img_size": True} if backbone.startswith("vit") else {}
        model = timm.create_model(backbone, pretrained=True, pretrained_cfg_overlay=overlay, **options)
        self._model = [model.eval().requires_grad_(False)]
        stages = len(model.feature_info)
        self._vit = stages > 5
        self._indices = [stages * (i + 1) // 4 - 1 for i in range(4)] if self._vit else list(range(stages - 4, stages))
        self.channels = [model.feature_info[i]["num_chs"] for i in self._indices]

    @torch.no_grad()
    def forward(self, images: Tensor) -> list[Tensor]:
        model = self._model[0].to(images.device)
        mean, std = (torch.tensor(model.pretrained_cfg[k], device=images.device).view(3, 1, 1) for k in ("mean", "std"))
        with torch.autocast(images.device.type, torch.bfloat16):
            levels = model.forward_intermediates(
                (unit_rgb(images) - mean) / std, indices=self._indices, norm=True, intermediates_only=True
            )
        return [level.float() for level in levels]
