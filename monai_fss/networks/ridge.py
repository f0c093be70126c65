"""Ridge regression from second moments."""

import torch
from torch import Tensor


def solve_ridge(xx: Tensor, yx: Tensor, penalty: Tensor | float, iterations: int | None = None) -> Tensor:
    """Return the (..., K, D) weights ``yx @ inverse(xx + penalty * I)``, for (..., D, D) ``xx`` and (..., K, D) ``yx``.

    Args:
        penalty: one number, or (..., 1).
        iterations: take that many of Newton and Schulz's steps in place of Cholesky's method, for a small system
            inside a graph: neither ONNX nor OpenVINO has a solver.
    """
    if iterations is None:
        system = xx.clone()
        system.diagonal(dim1=-2, dim2=-1).add_(penalty)
        root = torch.linalg.cholesky_ex(system).L
        halfway = torch.linalg.solve_triangular(root, yx.mT, upper=False)
        return torch.linalg.solve_triangular(root.mT, halfway, upper=True).mT
    identity = torch.eye(xx.shape[-1], dtype=xx.dtype, device=xx.device)
    system = xx + penalty * identity
    inverse = identity / (system * identity).sum((-2, -1), keepdim=True)
    for _ in range(iterations):
        inverse = inverse @ (2 * identity - system @ inverse)
    return yx @ inverse
