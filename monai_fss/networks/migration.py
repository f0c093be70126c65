"""Loading a ``state_dict`` of an earlier release, or one that was made with another backbone."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from monai_fss.networks.decoder import FewShotDecoder
from monai_fss.networks.earlier.decoder import EarlierDecoder
from monai_fss.networks.encoder import DEFAULT_BACKBONE, DEFAULT_CHANNELS
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.readouts import CONTEXT
from monai_fss.networks.sums import SupportSums
from monai_fss.networks.weights import nest, unnest


def decoder_for(weights: Mapping[str, Tensor], decoder: nn.Module) -> nn.Module:
    """Return ``decoder``, or a new one in its place and mode if ``weights`` are of the other generation."""
    is_earlier = "fine_look.0.0.weight" in weights
    if not weights or is_earlier == isinstance(decoder, EarlierDecoder):
        return decoder
    widths = [len(weights[f"blocks.{block}.join.0.weight"]) for block in range(4)]
    with torch.random.fork_rng(devices=[]):
        other = (EarlierDecoder if is_earlier else FewShotDecoder)(widths)
    return other.to(next(decoder.parameters()).device).train(decoder.training)


def migrate(network: Any, weights: dict[str, Tensor], prefix: str, *_: object) -> None:
    """Rewrite ``weights`` in place for a `FewShotSegNet`, which calls this before it loads them."""
    network.decoder = decoder_for(unnest(f"{prefix}decoder", weights), network.decoder)
    if f"{prefix}prototype.readout" not in weights:
        return
    text = weights.setdefault(f"{prefix}provenance_text", network.provenance_text[:0])
    network.provenance_text = network.provenance_text.new_empty(text.shape)
    name = f"{prefix}backbone_name"
    if name in weights:
        backbone = bytes(weights[name].tolist()).decode()
    else:
        _from_release_0_3(network, weights, prefix)
        is_default = set(weights[f"{prefix}prototype.sum_channels"].tolist()) == {DEFAULT_CHANNELS}
        backbone = DEFAULT_BACKBONE if is_default else network.encoder.backbone
    weights[name] = network.backbone_name
    if weights[f"{prefix}prototype.context"].shape[1] < CONTEXT:
        _without_pixels(weights, prefix)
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


def _without_pixels(weights: dict[str, Tensor], prefix: str) -> None:
    """Its prototype had no pixel-level read-out and no scale, and did not say how well it fits its supports."""
    stored = unnest(f"{prefix}prototype", weights)
    prototype = Prototype(stored["sum_channels"].tolist(), len(stored["readout"]))
    fit = torch.ones_like(stored["context"][:, :1])
    if stored["sum_weight"] > 0:
        sums = SupportSums.from_tensors(
            {key[4:]: stored[key] for key in stored if key[:4] == "sum_"} | {"values": stored["values"]}
        )
        fit = Prototype.from_sums(sums, keep_sums=False).context[:, -1:].to(fit.device)
    weights |= nest(f"{prefix}prototype", prototype.state_dict() | stored)
    for part in ("prototype", "distilled"):
        context = weights[f"{prefix}{part}.context"][:, : CONTEXT - 1]
        weights[f"{prefix}{part}.context"] = torch.cat([context, fit[: len(context)].to(context.device)], 1)


def _blank_head(network: Any, prefix: str) -> dict[str, Tensor]:
    """Zeros, so that two loads of one file give the same fingerprint."""
    own = network.distilled.state_dict(prefix=f"{prefix}distilled.")
    return {key: torch.zeros_like(tensor) for key, tensor in own.items()}
