"""Ridge regression from second moments."""

import torch
from torch import Tensor


def solve_ridge(xx: Tensor, yx: Tensor, penalty: float, iterations: int | None = None) -> Tensor:
    """Return the (..., K, D) weights ``yx @ inverse(xx + penalty * I)``, for (..., D, D) ``xx`` and (..., K, D) ``yx``.

    Args:
        iterations: take that many of Newton and Schulz's steps in place of Cholesky's method, for a small system
            inside a graph: neither ONNX nor OpenVINO has a solver.
    """
    identity = torch.eye(xx.shape[-1], dtype=xx.dtype, device=xx.device)
    system = xx.add(identity, alpha=penalty)
    if iterations is None:
        return torch.cholesky_solve(yx.transpose(-1, -2), torch.linalg.cholesky_ex(system).L).transpose(-1, -2)
    inverse = identity / (system * identity).sum((-2, -1), keepdim=True)
    for _ in range(iterations):
        inverse = inverse @ (2 * identity - system @ inverse)
    return yx @ inverse
