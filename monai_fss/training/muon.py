"""The decoder's optimiser."""

from collections.abc import Iterable

import torch
from torch import Tensor

MOMENTUM = 0.95
MIN_SIDE = 8  # of a weight matrix that is worth orthogonalising


class Muon(torch.optim.AdamW):
    """AdamW, except that a dense convolution moves along its orthogonalised momentum (Muon: Jordan et al., 2024).

    torch's own Muon takes only 2D parameters, and computes in bf16, which many CPUs must emulate.
    """

    def __init__(self, params: Iterable[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(params, lr, betas=(0.9, 0.99), weight_decay=weight_decay)

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None or weight.ndim < 2 or min(weight.shape[:2]) < MIN_SIDE:
                    continue
                if not self.state[weight]:  # AdamW loads no state that lacks a step
                    self.state[weight].update(momentum=torch.zeros_like(weight), step=torch.tensor(0.0))
                average = self.state[weight]["momentum"]
                average.lerp_(weight.grad, 1 - MOMENTUM)
                direction = orthogonalised(weight.grad.lerp(average, MOMENTUM).flatten(1))
                # Scaled to the usual size of Adam's step, so that one rate suits both.
                direction *= 0.2 * max(direction.shape) ** 0.5
                weight -= group["lr"] * (direction.view(weight.shape) + group["weight_decay"] * weight)
                weight.grad = None  # AdamW passes it by
        super().step()


def orthogonalised(matrix: Tensor) -> Tensor:
    """Bring a matrix's singular values near 1, and keep its singular vectors."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T.contiguous()
    matrix = matrix / (matrix.norm() + 1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        matrix = 3.4445 * matrix + (2.0315 * gram @ gram - 4.775 * gram) @ matrix
    return matrix
