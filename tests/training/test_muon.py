import pytest
import torch

from monai_fss.training.muon import Muon, orthogonalised


@pytest.mark.parametrize("shape", [(8, 40), (40, 8)])
def test_orthogonalising_keeps_the_singular_vectors_and_levels_the_values(shape):
    matrix = torch.randn(shape, generator=torch.Generator().manual_seed(0)) * torch.logspace(-1, 0, shape[1])
    left, _, right = torch.linalg.svd(matrix, full_matrices=False)
    values = left.T @ orthogonalised([matrix, torch.ones(50, 9)])[0] @ right.T
    torch.testing.assert_close(values, torch.eye(8), atol=0.35, rtol=0)
    torch.testing.assert_close(values, values.diag().diag(), atol=1e-3, rtol=0)


def test_it_fits_a_convolution_and_its_bias():
    torch.manual_seed(0)
    teacher, student, inputs = torch.nn.Conv2d(8, 8, 1), torch.nn.Conv2d(8, 8, 1), torch.randn(4, 8, 6, 6)
    optimiser = Muon(student.parameters(), lr=0.05, weight_decay=0)
    schedule = torch.optim.lr_scheduler.LinearLR(optimiser, 1, 0, 150)
    for _ in range(150):
        optimiser.zero_grad()
        (student(inputs) - teacher(inputs).detach()).square().mean().backward()
        optimiser.step()
        schedule.step()
    torch.testing.assert_close(student.state_dict(), teacher.state_dict(), atol=0.03, rtol=0)
