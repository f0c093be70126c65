"""Loading a ``state_dict`` of an earlier release, or one that was made with another backbone."""

from typing import Any

import torch
from torch import Tensor

from monai_fss.networks.encoder import DEFAULT_BACKBONE, DEFAULT_CHANNELS
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.weights import nest, unnest


def migrate(network: Any, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Rewrite ``weights`` in place for a `FewShotSegNet`, which calls this before it loads them."""
    if f"{prefix}prototype.readout" not in weights:
        return
    name = f"{prefix}backbone_name"
    if name in weights:
        backbone = bytes(weights[name].tolist()).decode()
    else:
        _from_release_0_3(network, weights, prefix)
        is_default = set(weights[f"{prefix}prototype.sum_channels"].tolist()) == {DEFAULT_CHANNELS}
        backbone = DEFAULT_BACKBONE if is_default else network.encoder.backbone
    weights[name] = network.backbone_name
    if backbone != network.encoder.backbone:
        for key in unnest(f"{prefix}prototype", weights):
            del weights[f"{prefix}prototype.{key}"]
        weights |= Prototype(network.encoder.channels).state_dict(prefix=f"{prefix}prototype.")
        weights |= _blank_head(network, prefix)


def _from_release_0_3(network: Any, weights: dict[str, Tensor], prefix: str) -> None:
    """It called the distilled head a shortcut, and knew its prototype by the read-outs. Releases before it had none."""
    old = {key: weights.pop(f"{prefix}shortcut.{key}") for key in unnest(f"{prefix}shortcut", weights)}
    weights |= nest(f"{prefix}distilled", old) or _blank_head(network, prefix)
    stored = unnest(f"{prefix}prototype", weights)
    readouts = torch.cat([stored["readout"], stored["offset"][..., None]], 2)
    prototype = Prototype(network.encoder.channels, len(readouts))
    prototype.distilled = "taught_for" in old and torch.equal(old["taught_for"], readouts)
    weights |= nest(f"{prefix}prototype", prototype.state_dict() | stored)


def _blank_head(network: Any, prefix: str) -> dict[str, Tensor]:
    """Zeros, so that two loads of one file give the same fingerprint."""
    own = network.distilled.state_dict(prefix=f"{prefix}distilled.")
    return {key: torch.zeros_like(tensor) for key, tensor in own.items()}
