"""How large each label of a mask is, and each of its objects."""

from collections.abc import Mapping, Sequence

import numpy as np

from monai_fss.metrics.runs import Runs, label_runs

SIZES = ("area_px", "diameter_px", "area_mm2", "diameter_mm", "volume_mm3", "volume_ml")
PAIRS_AT_ONCE = 2**16  # of corners

_Corners = tuple[np.ndarray, np.ndarray, np.ndarray]  # the section, row and column of each


def size_columns(labels: Mapping[int, str] | None = None) -> list[str]:
    """The keys that `measure` returns: `SIZES`, once for each label and after its name if there are several."""
    return [prefix + size for prefix in _prefixes(labels) for size in SIZES]


def count_columns(labels: Mapping[int, str] | None = None) -> list[str]:
    """The name of each label's number of objects."""
    return [f"{prefix}objects" for prefix in _prefixes(labels)]


def measure(
    mask: np.ndarray,
    spacing: Sequence[float] | None = None,
    labels: Mapping[int, str] | None = None,
    voxel_volumes: np.ndarray | None = None,
) -> dict[str, float | None]:
    """Area and diameter of each label, in pixels and, where ``spacing`` is known, in millimetres.

    The diameter is the longest line between two points of the label's outline, over all its components. For a volume,
    area and diameter are the largest in any slice.

    Args:
        mask: label values, (H, W) or (D, H, W).
        spacing: millimetres between pixels along the mask's axes. With H's and W's only, there is no volume.
        labels: mask value to name. With fewer than two, every value but 0 is the object.
        voxel_volumes: cubic millimetres of each voxel (D, H, W), in place of the product of ``spacing``.

    Returns:
        A value for each of `size_columns`; None where it cannot be known.
    """
    return _columns([_whole(runs, spacing) for runs in label_runs(mask, labels or (), voxel_volumes)], labels)


def measure_objects(
    mask: np.ndarray,
    spacing: Sequence[float] | None = None,
    labels: Mapping[int, str] | None = None,
    voxel_volumes: np.ndarray | None = None,
) -> list[dict[str, np.ndarray]]:
    """As `measure`, for each object: a connected component of one label, joined by sides or corners.

    Returns:
        For each label, arrays with an entry for each object, in the order of their first pixels: those of `SIZES` that
        can be known, ``voxels``, the number of its pixels in all slices,
        and ``centre``, their (N, mask.ndim) mean index.
    """
    return measure_labels_and_objects(mask, spacing, labels, voxel_volumes)[1]


def measure_labels_and_objects(
    mask: np.ndarray,
    spacing: Sequence[float] | None,
    labels: Mapping[int, str] | None,
    voxel_volumes: np.ndarray | None,
) -> tuple[dict[str, float | None], list[dict[str, np.ndarray]]]:
    """Return `measure` and `measure_objects` from one pass over the mask."""
    labelled, measured = [], []
    for runs in label_runs(mask, labels or (), voxel_volumes):
        owners = runs.components()
        sizes = _sizes(runs, owners, count := owners.max(initial=-1) + 1, spacing)
        labelled.append(sizes if count == 1 else _whole(runs, spacing))
        indices = np.unravel_index(runs.starts, runs.grid)
        middles = (*indices[:2], indices[2] + (runs.lengths - 1) / 2)[-mask.ndim :]
        sums = np.column_stack([np.bincount(owners, middle * runs.lengths) for middle in middles])
        measured.append({**sizes, "centre": sums / sizes["voxels"][:, None]})
    return _columns(labelled, labels), measured


def _whole(runs: Runs, spacing: Sequence[float] | None) -> dict[str, np.ndarray]:
    return _sizes(runs, np.zeros(len(runs.starts), np.int32), 1, spacing)


def _columns(sizes: Sequence[Mapping[str, np.ndarray]], labels: Mapping[int, str] | None) -> dict[str, float | None]:
    cells = [own[size].item() if size in own else None for own in sizes for size in SIZES]
    return dict(zip(size_columns(labels), cells, strict=True))


def _prefixes(labels: Mapping[int, str] | None) -> list[str]:
    return [f"{name}_" for name in labels.values()] if labels and len(labels) > 1 else [""]


def _sizes(runs: Runs, owners: np.ndarray, count: int, spacing: Sequence[float] | None) -> dict[str, np.ndarray]:
    """The sizes of ``count`` objects, given the one that owns each run. A section is an object's part of one slice."""
    depth, height, width = runs.grid
    order = np.argsort(owners, kind="stable")
    rows, lefts = np.divmod(runs.starts[order], width)
    keys, lengths = owners[order].astype(np.int64) * depth + rows // height, runs.lengths[order]
    is_first = np.diff(keys, prepend=-1) != 0
    sections, owner_of = is_first.cumsum() - 1, keys[is_first] // depth
    row_starts = np.flatnonzero(is_first | (np.diff(rows, prepend=-1) != 0))
    ends = (lefts[row_starts], -1), (np.maximum.reduceat(lefts + lengths - 1, row_starts), 1)
    left, right = (_hull_side(sections[row_starts], rows[row_starts], *end) for end in ends)

    def largest(of_sections: np.ndarray) -> np.ndarray:
        sizes = np.zeros(count, of_sections.dtype)
        np.maximum.at(sizes, owner_of, of_sections)
        return sizes

    def diameter(pixel: Sequence[float]) -> np.ndarray:
        longest = largest(_longest_lines(left, right, pixel))
        return longest.round(3 if min(pixel) >= 0.01 else 9)  # A microscope's pixel may be under 0.001 mm.

    area = largest(np.add.reduceat(lengths, np.flatnonzero(is_first)))
    voxels = np.bincount(owners, runs.lengths, count).astype(int)
    sizes = {"area_px": area, "diameter_px": diameter((1, 1)), "voxels": voxels}
    if spacing is None:
        return sizes
    sizes |= {"area_mm2": area * float(spacing[-2] * spacing[-1]), "diameter_mm": diameter(spacing[-2:])}
    if runs.volumes is not None or (depth > 1 and len(spacing) == 3):
        volume = voxels * np.prod(spacing) if runs.volumes is None else np.bincount(owners, runs.volumes, count)
        sizes |= {"volume_mm3": volume.astype(float), "volume_ml": volume / 1000}
    return sizes


def _hull_side(sections: np.ndarray, rows: np.ndarray, columns: np.ndarray, outward: int) -> _Corners:
    """Of each section's left or right ends of rows, keep the corners of its convex hull. Qhull takes one at a time."""
    while True:
        down, out = np.diff(rows), outward * np.diff(columns)
        is_kept = np.ones(len(rows), bool)
        is_kept[1:-1] = (sections[:-2] != sections[2:]) | (out[:-1] * down[1:] > out[1:] * down[:-1])
        if is_kept.all():
            return sections, rows, columns
        sections, rows, columns = sections[is_kept], rows[is_kept], columns[is_kept]


def _longest_lines(left: _Corners, right: _Corners, pixel: Sequence[float]) -> np.ndarray:
    """Each section's longest line between the midpoints of pixels' sides. It joins a left corner to a right one."""
    (sections, rows, columns), counts = left, np.bincount(right[0])
    firsts, squares, waiting = counts.cumsum() - counts, np.zeros(len(rows)), np.arange(len(rows))
    step = max(PAIRS_AT_ONCE // max(len(rows), 1), 1)
    for place in range(0, most := int(counts.max(initial=0)), step):
        waiting = waiting[counts[sections[waiting]] > place]
        own = sections[waiting, None]
        other = firsts[own] + np.minimum(np.arange(place, min(place + step, most)), counts[own] - 1)
        down, across = abs(rows[waiting, None] - right[1][other]), abs(columns[waiting, None] - right[2][other])
        for longer in ((down + 1, across), (down, across + 1)):
            lines = (longer[0] * pixel[0]) ** 2 + (longer[1] * pixel[1]) ** 2
            squares[waiting] = np.maximum(squares[waiting], lines.max(1))
    return np.sqrt(np.maximum.reduceat(squares, np.flatnonzero(np.diff(sections, prepend=-1))))
