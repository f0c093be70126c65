"""The decoder's optimiser."""

from collections.abc import Iterable, Sequence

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
            dense = [weight for weight in group["params"] if weight.grad is not None and _is_dense(weight)]
            for weight in dense:
                if not self.state[weight]:  # AdamW loads no state that lacks a step
                    self.state[weight].update(momentum=torch.zeros_like(weight), step=torch.tensor(0.0))
                self.state[weight]["momentum"].lerp_(weight.grad, 1 - MOMENTUM)
            ahead = [weight.grad.lerp(self.state[weight]["momentum"], MOMENTUM).flatten(1) for weight in dense]
            for weight, direction in zip(dense, orthogonalised(ahead), strict=True):
                # Scaled to the usual size of Adam's step, so that one rate suits both.
                rate = group["lr"] * 0.2 * max(direction.shape) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(direction.reshape(weight.shape), alpha=rate)
                weight.grad = None  # AdamW passes it by
        super().step()


def _is_dense(weight: Tensor) -> bool:
    return weight.ndim > 1 and min(len(weight), weight.shape[1]) >= MIN_SIDE


def orthogonalised(matrices: Sequence[Tensor]) -> list[Tensor]:
    """Bring each matrix's singular values near 1, and keep its singular vectors.

    On a GPU they go as one batch, padded with zeros: it takes longer to start a small product than to do it.
    """
    if len(matrices) != 1 and not any(matrix.is_cuda for matrix in matrices):
        return [orthogonalised([matrix])[0] for matrix in matrices]
    wide = [matrix.T if len(matrix) > matrix.shape[1] else matrix for matrix in matrices]
    batch = wide[0].new_zeros(len(wide), *(max(matrix.shape[axis] for matrix in wide) for axis in (0, 1)))
    parts = [padded[: len(matrix), : matrix.shape[1]] for padded, matrix in zip(batch, wide, strict=True)]
    for part, matrix in zip(parts, wide, strict=True):
        part.copy_(matrix)
    batch /= batch.norm(dim=(1, 2), keepdim=True) + 1e-12
    for _ in range(5):
        gram = batch @ batch.mT
        batch.copy_(3.4445 * batch + (2.0315 * gram @ gram - 4.775 * gram) @ batch)
    return [part if part.shape == matrix.shape else part.T for part, matrix in zip(parts, matrices, strict=True)]
