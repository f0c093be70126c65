"""Masks that number their objects, and masks of organs."""

import numpy as np


def nuclei(count, seed=0, shape=(1, 160, 160), dtype=np.uint16):
    """Balls of differing radius in random cells of a grid, numbered from 1 in no order."""
    rng = np.random.default_rng(seed)
    grid = tuple(max(side // 8, 1) for side in shape)
    numbers = np.zeros(np.prod(grid), dtype)
    numbers[rng.choice(len(numbers), count, replace=False)] = np.arange(1, count + 1)
    places = np.indices(shape)
    cells = np.ravel_multi_index(places // 8, grid)
    distance = np.sqrt(sum((place % 8 - 3.5) ** 2 for place, side in zip(places, shape, strict=True) if side > 1))
    return numbers[cells] * (distance < rng.uniform(1.6, 3.6, len(numbers))[cells])


def organs(values, seed=0):
    """Slabs that touch, from a sliver to a third of the body, as (D, H, W)."""
    sizes = 4 + np.random.default_rng(seed).uniform(0.9, 1.1, len(values)) * 9000 / np.arange(1, len(values) + 1) ** 2
    body = np.repeat(values, sizes.astype(int))
    return np.pad(np.pad(body, (0, 20 * 32 * 32 - len(body))).reshape(20, 32, 32), 2).astype(np.uint16)
