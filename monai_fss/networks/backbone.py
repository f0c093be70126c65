"""A timm model as four levels of features, and where its weights come from."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from monai_fss.errors import InputError

_HUB_FILE = "model.safetensors"


class Backbone(nn.Module):
    """The frozen timm model ``name``, in plain torch. :class:`PyramidEncoder` is the public face of this."""

    mean: Tensor
    std: Tensor

    def __init__(self, name: str, weights: Path | None) -> None:
        super().__init__()
        # Loading is lazy, so it must not depend on the caller's mode nor disturb the caller's random numbers.
        with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
            self.model = _create(name, weights).eval().requires_grad_(False)
            for statistic in ("mean", "std"):
                self.register_buffer(statistic, torch.tensor(self.model.pretrained_cfg[statistic]).view(3, 1, 1))
        stages = getattr(self.model, "feature_info", [])
        if len(stages) < 4 or not hasattr(self.model, "forward_intermediates"):
            raise InputError(f"timm's {name} does not give four levels of features; choose another backbone.")
        count = len(stages)
        isotropic = len({stage["reduction"] for stage in stages}) == 1
        self.indices = [count * (i + 1) // 4 - 1 for i in range(4)] if isotropic else list(range(count - 4, count))
        self.channels: list[int] = [stages[index]["num_chs"] for index in self.indices]

    def forward(self, images: Tensor, levels: int | None = None) -> tuple[Tensor, ...]:
        """Map (B, 3, H, W) in [0, 1] to (B, C, h, w) levels: all of ``indices``, or only the first ``levels``."""
        options = {"norm": True, "stop_early": True, "intermediates_only": True}
        images = (images - self.mean) / self.std
        return tuple(self.model.forward_intermediates(images, indices=self.indices[:levels], **options))


def _create(name: str, weights: Path | None) -> Any:
    import timm  # takes seconds, and a start from the cache does without it
    from huggingface_hub import try_to_load_from_cache

    if not timm.is_model(name) or ("." in name and name not in timm.list_pretrained()):
        raise InputError(f"timm has no model named {name!r}.")
    published = timm.get_pretrained_cfg(name)
    repository = published.hf_hub_id if published else None
    # Left alone, timm asks the hub about a file that it already has, on every start.
    file = weights or (repository and try_to_load_from_cache(repository, _HUB_FILE))
    overlay = {"file": str(file), "custom_load": str(file).endswith(".npz")} if isinstance(file, Path | str) else None
    is_transformer = name.startswith(("vit_", "deit", "eva"))
    any_size: dict[str, Any] = {"img_size": 224, "dynamic_img_size": True} if is_transformer else {}
    try:
        return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **any_size)
    except Exception as error:  # the hub client, safetensors, pickle and torch each raise their own
        address = f"https://huggingface.co/{repository}/resolve/main/{_HUB_FILE}"
        if overlay:
            raise InputError(f"{file} does not hold the weights of {name}, which are at {address}") from error
        raise InputError(
            f"Cannot download the weights of {name} ({type(error).__name__}). Fetch {address} on another machine, "
            "and give that file as --encoder-weights (encoder_weights in Python and in the bundle)."
        ) from error
