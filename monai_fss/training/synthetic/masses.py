"""The outline of one growth that may lie anywhere, at any size, and is sometimes absent or has a second."""

import torch
from torch import Tensor

from monai_fss.training.synthetic.draws import Draws, length, sample_at, turn


def draw_mass(draw: Draws, flatness: Tensor | float = 1.0) -> tuple[Tensor, Tensor, Tensor]:
    """Return how deep each pixel lies in the mass, in radii; its place in it, (N, 2, S, S); and the radius."""
    radius = (draw.log_uniform(0.18, 0.5, shared=True) * torch.exp(0.45 * draw.normal())).clamp(0.06, 0.85)
    absence = 0.04 + draw.uniform(0.05, 0.4, shared=True) * draw.chance(0.4, shared=True)
    usual = 0.15 * draw.normal(2, shared=True)
    bumps = draw.smooth(6, 2) + draw.smooth(18, 2) * draw.log_uniform(0.05, 0.6)

    def one(size: Tensor, spread: Tensor | float, shown: Tensor) -> tuple[Tensor, Tensor]:
        local = (draw.xy - usual - spread * draw.normal(2).clamp(-2, 2)) / size
        stretch = flatness * torch.exp(0.15 * draw.normal())
        at = turn(local, 0.35 * draw.normal()) * torch.cat([1 / stretch, stretch], 1)
        at = at + sample_at(bumps, at / 2.5) * draw.log_uniform(0.03, 0.22)
        return torch.where(shown > 0, 1 - length(at), -9), local

    shown = draw.chance(1 - absence)
    inward, local = one(radius, draw.uniform(0.12, 0.32, shared=True), shown)
    other, other_local = one(
        radius * draw.uniform(0.4, 1), 0.45, shown * draw.chance(0.2 * draw.uniform(0, 1, shared=True))
    )
    return torch.maximum(inward, other), torch.where(inward > other, local, other_local), radius
