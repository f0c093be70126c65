"""Fitting the shape that the objects had in the support volumes to what was found in a query volume."""

from dataclasses import dataclass

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from torch import Tensor
from torch.nn import functional as F

from monai_fss.networks.blocks import resize

FIT_GRID = 20
FIT_STEPS = 20
STIFFNESS = 0.7  # the cost of stretching or turning the shape, against its cosine with the evidence


@dataclass(frozen=True, eq=False)
class PlacedShape:
    """A shape with the affine map that lays it on a volume. Both volumes run from -1 to 1 along every axis.

    Attributes:
        shape: (L, G, G, G) in [0, 1].
        affine: (3, 4), from the query's x, y, z to the shape's.
        fit: the cosine of the placed shape with the evidence.
    """

    shape: Tensor
    affine: Tensor
    fit: float

    def on_slices(self, label: int, depths: Tensor, size: int) -> Tensor:
        """Return one label's (N, size, size) shape on the slices at N ``depths``."""
        coarse = _sample(self.shape[label, None], self.affine, _points(depths, 2 * self.shape.shape[-1]))
        return resize(coarse, [size, size])[0]


def centres(count: int) -> Tensor:
    """The middles of ``count`` equal parts of [-1, 1]."""
    return (2 * torch.arange(count) + 1) / count - 1


def blur(maps: Tensor) -> Tensor:
    """Average (C, D, H, W) maps with their neighbours along all three axes."""
    return F.avg_pool3d(F.pad(maps, [1] * 6, "replicate"), 3, 1)


@torch.inference_mode(False)
def place(shape: Tensor, evidence: Tensor) -> PlacedShape:
    """Move, stretch and turn an (L, G, G, G) shape until it best matches (D, h, w) evidence, which is 0 or more."""
    from scipy.optimize import minimize

    shape = blur(shape.clone())
    whole = shape.sum(0, keepdim=True)
    target = F.normalize(F.adaptive_avg_pool3d(evidence.clone()[None], FIT_GRID).flatten(), dim=0)
    points = _points(centres(FIT_GRID), FIT_GRID)

    def cosine(change: Tensor) -> Tensor:
        return F.normalize(_sample(whole, torch.eye(3, 4) + change, points).flatten(), dim=0) @ target

    @torch.enable_grad()
    def cost(flat: np.ndarray) -> tuple[float, np.ndarray]:
        change = torch.from_numpy(flat).float().view(3, 4).requires_grad_()
        value = STIFFNESS * change[:, :3].square().sum() - cosine(change)
        return value.item(), torch.autograd.grad(value, change)[0].double().flatten().numpy()

    # Start where the support had it or, for another field of view, on the middle of the evidence.
    moved = torch.zeros(3, 4)
    moved[:, 3] = _middle(_sample(whole, torch.eye(3, 4), points), points) - _middle(target**2, points)
    start = max((torch.zeros(3, 4), moved), key=lambda change: float(cosine(change))).flatten().numpy()
    with threadpool_limits(1, "blas"):  # SciPy's threads would spin on the cores that torch's are waiting for
        best = minimize(cost, start, jac=True, method="L-BFGS-B", options={"maxfun": FIT_STEPS}).x
    change = torch.from_numpy(best).float().view(3, 4)
    return PlacedShape(shape, torch.eye(3, 4) + change, float(cosine(change)))


def _points(depths: Tensor, size: int) -> Tensor:
    """(N, size, size, 4) rows of x, y, z, 1."""
    z, y, x = torch.meshgrid(depths, centres(size), centres(size), indexing="ij")
    return torch.stack([x, y, z, torch.ones_like(z)], 3)


def _sample(shape: Tensor, affine: Tensor, points: Tensor) -> Tensor:
    # An object that the support's field of view cut off goes on beyond it.
    return F.grid_sample(shape[None], (points @ affine.T)[None], padding_mode="border", align_corners=False)[0]


def _middle(weights: Tensor, points: Tensor) -> Tensor:
    return F.normalize(weights.flatten(), p=1, dim=0) @ points.view(-1, 4)[:, :3]
