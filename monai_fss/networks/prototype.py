"""The hierarchical prototype: linear read-outs of a query's tokens, solved from its supports' sums."""

import copy
import math
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from monai_fss.networks.label_values import default_values
from monai_fss.networks.pixels import BASIS, PIXEL_CONTEXT, solve_pixels
from monai_fss.networks.readouts import CONTEXT, LEVELS, READOUTS, RIDGES, solve_readouts
from monai_fss.networks.scale import Scale
from monai_fss.networks.sums import CELLS, SupportSums, cosines
from monai_fss.networks.tuned import TunedHead
from monai_fss.networks.weights import unnest

SINGLE_SHARE = 0.8
MIN_EMBEDDINGS = 200


class Reading(NamedTuple):
    """What a prototype makes of B images of T tokens."""

    responses: Tensor  # (B, L, READOUTS, T)
    context: Tensor  # (B or 1, L, CONTEXT)
    affinity: Tensor  # (B, T, T): the `cosines` of the deepest features
    distance: Tensor  # (B,); over 1, the image is unlike the supports


class Prototype(nn.Module):
    """What a query is compared with. Its size, and a query's cost, do not depend on the number of supports.

    Its ``state_dict`` holds all that changes a mask, and the sums that it was solved from, so that more supports can be
    added. Loading one adopts its shapes. A new one is blank, and finds nothing. Make others with :meth:`from_sums`.

    Args:
        channels: channels of the encoder's four levels.
        labels: number of labels.
    """

    readout: Tensor  # (L, READOUTS, D)
    offset: Tensor  # (L, READOUTS)
    context: Tensor  # (L, CONTEXT)
    pixel_readout: Tensor  # (L, CELLS ** 2, BASIS + 1), or zeros where the sums have no pixels
    pixel_context: Tensor  # (L, PIXEL_CONTEXT), likewise
    centre: Tensor  # (C,) the supports' mean direction in the last level
    whitening: Tensor  # (C, C) gives an image's way from the centre a length under 1 if it is like the supports
    single_object: Tensor  # (L,) whether the supports' masks were one component with no hole
    volume_shape: Tensor  # (L, G, G, G) mean shape in fully labelled support volumes; G is 0 if there were none

    # Plain values, so that a branch on one waits for no GPU and is a constant to an exporter. They are saved too.
    SETTINGS = (
        "values",
        "unannotated",
        "distilled",
        "built_in_share",
        "defers",
        "tile",
        "close",
        "one_piece",
        "sizes",
        "sides",
    )
    values: list[int]  # each label's value in a mask
    unannotated: bool = False  # whether the spectral step found the object in every support
    distilled: bool = False  # whether the network's distilled head answers in its place
    built_in_share: float = 0.0  # of its sums, where supports were added to a distilled prototype
    defers: bool = False  # whether the distilled head answers for the queries that are more like dermoscopy
    tile: float = 0.0  # these two are its `scale`
    close: float = 1.0
    one_piece: Sequence[bool] = ()  # whether each label was one component in the fully labelled volumes, if any
    sizes: Sequence[float] = ()  # and its geometric mean volume in them, in cubic millimetres; 0 if that is unknown
    sides: Sequence[int] = ()  # -1 or 1 if it lay left or right of the slices' middle in the volumes, and else 0
    tuned: TunedHead | None  # trained on its supports, to answer beside the decoder

    def __init__(self, channels: Sequence[int] = (384,) * LEVELS, labels: int = 1) -> None:
        super().__init__()
        size, self.values = sum(channels), list(default_values(labels))
        self.register_module("tuned", None)
        self.register_buffer("readout", torch.zeros(labels, READOUTS, size))
        self.register_buffer("offset", -torch.ones(labels, READOUTS))
        self.register_buffer("context", torch.zeros(labels, CONTEXT))
        self.register_buffer("pixel_readout", torch.zeros(labels, CELLS**2, BASIS + 1))
        self.register_buffer("pixel_context", torch.zeros(labels, PIXEL_CONTEXT))
        self.register_buffer("centre", torch.zeros(channels[-1]))
        self.register_buffer("whitening", 2 * torch.eye(channels[-1]))
        self.register_buffer("single_object", torch.zeros(labels, dtype=torch.bool))
        self.register_buffer("volume_shape", torch.zeros(labels, 0, 0, 0))
        shapes = {"weight": (), "x": (size,), "y": (labels, CELLS**2), "xy": (labels, CELLS**2, size)}
        for name, shape in {**shapes, "present": (labels,), "single": (labels,)}.items():
            self.register_buffer(f"sum_{name}", torch.zeros(shape, dtype=torch.float64))
        self.register_buffer("sum_xx", torch.zeros(size * (size + 1) // 2))
        self.register_buffer("sum_channels", torch.tensor(list(channels)))

    @classmethod
    def from_sums(cls, sums: SupportSums, keep_sums: bool = True) -> Prototype:
        """Solve the read-outs. Without ``keep_sums`` that is quicker, but the result cannot be added to or saved."""
        if sums.images <= 0:
            raise ValueError("a prototype needs at least one support")
        prototype = cls(sums.channels.tolist(), len(sums.y))
        prototype.values = list(sums.values)
        prototype.tile, prototype.close = map(float, Scale() if sums.scale is None else Scale.from_votes(sums.scale))
        if sums.pieces is not None:
            single, shown = sums.pieces.unbind(1)
            prototype.one_piece = ((single >= SINGLE_SHARE * shown) & (shown > 1e-6)).tolist()
        if sums.sizes is not None:
            prototype.sizes = [math.exp(total / count) if count > 1e-6 else 0.0 for total, count in sums.sizes.tolist()]
        if sums.sides is not None:
            total, shown = sums.sides.unbind(1)
            prototype.sides = (total.sign() * (total.abs() > SINGLE_SHARE * shown + 1e-6)).long().tolist()
        for name, tensor in _solve(sums).items():
            setattr(prototype, name, tensor)
        for name, tensor in sums.to_tensors().items() if keep_sums else ():
            if name != "values":
                prototype.register_buffer(f"sum_{name}", tensor.to(sums.x.device, copy=True))
        return prototype.to(sums.x.device)

    @property
    def scale(self) -> Scale:
        """How its supports were viewed, and so how its queries are."""
        return Scale(self.tile, self.close)

    @property
    def absent_share(self) -> Tensor:
        """(L,) of the supports' views, that lack each label."""
        return self.context[:, 2].square()

    @property
    def fit(self) -> Tensor:
        """(L,) of each label's variance in the supports, that the main read-out explains."""
        return self.context[:, 3].square()

    @property
    def sums(self) -> SupportSums:
        """The sums that this was solved from."""
        stored = {name.removeprefix("sum_"): each for name, each in self.named_buffers() if name.startswith("sum_")}
        return SupportSums.from_tensors({**stored, "values": torch.tensor(self.values)})

    def amplified(self, gain: float) -> Prototype:
        """Return a copy whose regressions rise ``gain`` times as far above the background's -1."""
        other = copy.copy(self)
        readout, offset = self.readout.clone(), self.offset.clone()
        readout[:, :RIDGES] *= gain
        offset[:, :RIDGES] = gain * (offset[:, :RIDGES] + 1) - 1
        other._buffers = self._buffers | {"readout": readout, "offset": offset}
        return other

    def head_inputs(self) -> dict[str, Tensor]:
        """Return, by attribute, all that `head` computes with: the inputs of a graph that serves any prototype."""
        buffers = {
            name: each for name, each in self.named_buffers() if not name.startswith(("sum_", "volume_", "tuned."))
        }
        numbers = {name: torch.tensor([float(getattr(self, name))]) for name in ("built_in_share", "defers")}
        floats = {name: each for name, each in buffers.items() if each.is_floating_point()}
        return floats | numbers if self.built_in_share or self.defers else floats

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination.update({prefix + name: torch.from_numpy(np.array(getattr(self, name))) for name in self.SETTINGS})

    def _load_from_state_dict(self, weights: dict[str, Tensor], prefix: str, *rest: Any) -> None:  # type: ignore[override]
        stored = {key.removeprefix(prefix): each for key, each in weights.items() if key.startswith(prefix)}
        if "readout" in stored and stored["readout"].shape[1:] == self.readout.shape[1:]:
            tuned = unnest("tuned", stored)
            self.one_piece = self.sizes = self.sides = ()
            self.tuned = TunedHead.from_weights(tuned).to(self.readout.device) if tuned else None
            for each in fields(SupportSums):
                if each.default is None:  # a sum that the weights may lack
                    self._buffers.pop(f"sum_{each.name}", None)
            for name, tensor in stored.items():
                if name in self.SETTINGS:
                    setattr(self, name, weights.pop(prefix + name).tolist())
                elif name in self._buffers or name.startswith("sum_"):
                    self.register_buffer(name, torch.empty_like(tensor, device=self.readout.device))
        super()._load_from_state_dict(weights, prefix, *rest)

    def forward(self, tokens: Tensor) -> Tensor:
        """Map (B, tokens, D) hypercolumns to their (B, L, READOUTS, tokens) responses."""
        responses = F.linear(tokens, self.readout.flatten(0, 1), self.offset.flatten())
        return responses.transpose(1, 2).unflatten(1, (-1, READOUTS))

    def read(self, tokens: Tensor) -> Reading:
        """Read (B, tokens, D) hypercolumns."""
        deepest = tokens[:, :, -self.centre.shape[0] :]
        return Reading(self(tokens), self.context[None], cosines(deepest), self.distance(tokens))

    def distance(self, tokens: Tensor) -> Tensor:
        """Return how far each image's mean embedding is from the supports', (B,). Over 1 is unlike them."""
        embedding = mean_embedding(tokens, self.centre.shape[0])
        return F.linear(embedding - self.centre, self.whitening).square().sum(1).sqrt()

    def fit_likeness(self, embeddings: Tensor) -> None:
        """Judge likeness by the spread of many images' (N, C) `mean_embedding`, which the sums do not hold."""
        if len(embeddings) < MIN_EMBEDDINGS:
            return

        def fit(known: Tensor) -> tuple[Tensor, Tensor]:
            spread = known.T.cov()
            spread.diagonal().add_(0.1 * spread.diagonal().mean())
            return known.mean(0), torch.linalg.inv(torch.linalg.cholesky(spread))

        centre, whitening = fit(embeddings[0::2])
        unseen = embeddings[1::2]
        reach = F.linear(unseen - centre, whitening).norm(dim=1).quantile(0.99)
        self.centre, self.whitening = centre, (whitening / reach).contiguous()


def likeness_at(distance: Tensor) -> Tensor:
    """Map :meth:`Prototype.distance` to a likeness."""
    return torch.sigmoid(20 * (1 - distance))


def mean_embedding(tokens: Tensor, channels: int) -> Tensor:
    """Return the (B, C) mean direction of (B, tokens, D) hypercolumns in their last level, of C ``channels``."""
    return F.normalize(tokens[:, :, -channels:].mean(1), dim=1)


def _mean_shape(sums: SupportSums) -> Tensor:
    """The shape of the objects in the support volumes, scaled to a peak of 1."""
    if sums.shapes is None or (peak := sums.shapes.sum(0).max()) <= 0:
        return torch.zeros(len(sums.values), 0, 0, 0)
    return sums.shapes / peak


def _solve(sums: SupportSums) -> dict[str, Tensor]:
    count = sums.images
    x, xx, y, xy, present = (total / count for total in (sums.x, sums.xx, sums.y, sums.xy, sums.present))
    readout, offset, context = solve_readouts(x, xx, y, xy, present, sums.weight, sums.channels.tolist())
    pixels = {}
    if sums.pixels is not None and sums.outlines is not None:
        pixels["pixel_readout"], pixels["pixel_context"] = solve_pixels(sums.pixels / count, sums.outlines / count)
    centre = F.normalize(sums.x[-int(sums.channels[-1]) :], dim=0).float()
    alike_cosine = 0.58 - 0.2 / math.sqrt(max(count, 1))  # few supports lie far from the middle of their kind
    return pixels | {
        "readout": readout,
        "offset": offset,
        "context": context,
        "centre": centre,
        "whitening": torch.eye(len(centre), device=centre.device) / math.sqrt(2 - 2 * alike_cosine),
        "volume_shape": _mean_shape(sums),
        "single_object": (sums.single >= SINGLE_SHARE * sums.present) & (sums.present > 1e-6),
    }
