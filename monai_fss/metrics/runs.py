"""A mask as runs: the unbroken stretches of one label along its rows.

There are far fewer of them than pixels, so a whole slide is measured with no second array of its size.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

_PIXELS_AT_ONCE = 4_000_000


@dataclass(frozen=True)
class Runs:
    """One label's runs, in the order of the mask's pixels.

    Attributes:
        grid: the mask's (D, H, W) with an empty row and column added, so that no run or neighbour wraps round.
        starts: each run's first pixel, as a flat index in ``grid``.
        lengths: its number of pixels.
        volumes: its cubic millimetres, if each voxel's were given.
    """

    grid: tuple[int, int, int]
    starts: np.ndarray
    lengths: np.ndarray
    volumes: np.ndarray | None

    def components(self) -> np.ndarray:
        """Number each run's connected component, from 0 in order. Pixels that share a corner are connected."""
        _, height, width = self.grid
        stops, owners = self.starts + self.lengths, np.arange(len(self.starts), dtype=np.int32)
        for rows in (1, height - 1, height, height + 1)[: 4 if self.grid[0] > 1 else 1]:  # below, and in the next slice
            first = np.searchsorted(stops, self.starts + rows * width)
            counts = np.searchsorted(self.starts, stops + rows * width, "right") - first
            touched = np.arange(counts.sum()) + np.repeat(first - counts.cumsum() + counts, counts)
            links = np.ones(len(touched), bool), (np.repeat(owners, counts), owners[touched])
            owners = connected_components(coo_array(links, shape=(len(owners),) * 2), directed=False)[1][owners]
        return np.unique(owners, return_inverse=True)[1]


def label_runs(mask: np.ndarray, values: Collection[int], voxel_volumes: np.ndarray | None = None) -> Iterator[Runs]:
    """Yield the runs of each value in an (H, W) or (D, H, W) mask. With fewer than two, those of all but 0."""
    slices = mask.reshape(-1, *mask.shape[-2:])
    depth, height, width = slices.shape
    step, parts = max(_PIXELS_AT_ONCE // width, 1), []
    for index, plane in enumerate(slices):
        for top in range(0, height, step):
            band = plane[top : top + step] if len(values) > 1 else plane[top : top + step] != 0
            flat = np.zeros(1 + len(band) * (width + 1), band.dtype)
            flat[1:].reshape(len(band), -1)[:, :width] = band
            changes = np.flatnonzero(flat[1:] != flat[:-1])
            shown = np.flatnonzero(flat[changes + 1])
            starts, lengths = changes[shown], np.diff(changes)[shown]
            part = [flat[starts + 1], starts + (index * (height + 1) + top) * (width + 1), lengths]
            if voxel_volumes is not None:
                part.append(
                    np.add.reduceat(voxel_volumes[index, top : top + step][band != 0], lengths.cumsum() - lengths)
                )
            parts.append(part)
    found, starts, lengths, *volumes = map(np.concatenate, zip(*parts, strict=True))
    parts.clear()
    for own in (found == value for value in values) if len(values) > 1 else [slice(None)]:
        yield Runs((depth, height + 1, width + 1), starts[own], lengths[own], volumes[0][own] if volumes else None)
