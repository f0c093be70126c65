import numpy as np
import pytest
import torch

from monai_fss.networks.colour_cues import FIT_PENALTY
from monai_fss.networks.ridge import solve_ridge


@pytest.mark.parametrize("iterations", [None, 24])
@pytest.mark.parametrize("rows", [1, 3, 10])
def test_each_system_of_a_batch_is_least_squares_on_rows_stacked_over_the_penalty(rows, iterations):
    rng = np.random.default_rng(rows)
    x, y = rng.normal(size=(2, 3, rows, 10)) / rows**0.5, rng.normal(size=(2, 3, rows, 4)) / rows**0.5
    weights = solve_ridge(
        *(torch.from_numpy(part).mT @ torch.from_numpy(x) for part in (x, y)), FIT_PENALTY, iterations
    )
    for index in np.ndindex(2, 3):
        design = np.vstack([x[index], FIT_PENALTY**0.5 * np.eye(10)])
        expected = np.linalg.lstsq(design, np.vstack([y[index], np.zeros((10, 4))]))[0]
        np.testing.assert_allclose(weights[index].T, expected, atol=1e-6)
