"""Encoded queries, kept so that the decoder can learn from each several times."""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import torch
from torch import Tensor
from torch.nn import functional as F

from monai_fss.networks.evidence import Evidence, main_response
from monai_fss.networks.sums import CELLS


@dataclass(frozen=True)
class EvidencePool:
    """The evidence of N images, and P examples: each is one label of one image, with its true mask."""

    affinity: Tensor  # (N, ...)
    picture: Tensor  # (N, ...)
    image: Tensor  # (P,) index into those
    responses: Tensor  # (P, ...)
    context: Tensor  # (P, ...)
    mask: Tensor  # (P, s, s)

    @classmethod
    def of(cls, evidence: Evidence, masks: Tensor, labels: Tensor) -> "EvidencePool":
        """Keep the ``labels``, (L,) bool, of queries with (N, L, S, S) ``masks``."""
        image, label = labels.expand(len(masks), -1).nonzero(as_tuple=True)
        masks = F.adaptive_avg_pool2d(masks, evidence.picture.shape[-1])
        examples = (part[image, label].half() for part in (evidence.responses, evidence.context, masks))
        return cls(evidence.affinity.half(), evidence.picture.half(), image, *examples)

    @classmethod
    def joined(cls, pools: Sequence["EvidencePool"]) -> "EvidencePool":
        parts = {f.name: [getattr(pool, f.name) for pool in pools] for f in fields(cls)}
        starts = torch.tensor([0, *(len(pool.picture) for pool in pools)]).cumsum(0).tolist()
        parts["image"] = [pool.image + start for pool, start in zip(pools, starts, strict=False)]
        return cls(**{name: torch.cat(part) for name, part in parts.items()})

    def __len__(self) -> int:
        return len(self.image)

    def batch(self, examples: Tensor, turns: int) -> tuple[Evidence, Tensor]:
        """Return those examples and their (B, 1, s, s) masks, in one of the eight orientations of a square."""
        image = self.image[examples]
        responses = self.responses[examples]
        side = responses.shape[-1]

        def turned(maps: Tensor) -> Tensor:
            return (maps.flip(-1) if turns // 4 else maps).rot90(turns % 4, (-2, -1))

        cells = F.pixel_unshuffle(turned(main_response(responses)), CELLS)
        responses = torch.cat([cells, turned(responses[:, CELLS**2 :])], 1)
        tokens = turned(torch.arange(side**2, device=image.device).view(side, side)).flatten()
        affinity = self.affinity[image][:, :, tokens[:, None], tokens]
        parts = (responses[:, None], self.context[examples, None], affinity, turned(self.picture[image]))
        return Evidence(*(part.float() for part in parts)), turned(self.mask[examples, None]).float()
