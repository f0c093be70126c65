"""From a file for each channel to one image."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from monai_fss.io.channels import MAX_CHANNELS, unnamed
from monai_fss.io.geometry import Geometry, drift
from monai_fss.io.guards import UnusableError
from monai_fss.io.images.frames import Frames

_MOST_DRIFT = 0.25  # of a voxel


def join_channels(paths: Sequence[Path], read: Callable[[Path], Frames]) -> Frames:
    """Stack channels in the order of the first one's file. The others may be stored in any orientation."""
    present = [path for path in paths if path.exists()] or paths
    first = read(present[0])
    if len(present) == 1 and first.values.shape[-1] > 1:  # nnU-Net lists red, green and blue, and keeps them together.
        return first
    if len(paths) > MAX_CHANNELS:
        raise UnusableError(f"has {len(paths)} channels, and at most {MAX_CHANNELS} are read")
    if missing := [path.name for path in paths if path not in present]:
        raise UnusableError(f"lacks the channel file {' and '.join(missing)}, of {len(paths)} channels")
    like, channels = first.geometry, []
    for path in paths:
        frames = first if path == paths[0] else read(path)
        if frames.values.shape[-1] > 1:
            raise UnusableError(f"its channel file {path.name} itself holds several channels or colours")
        if difference := _difference(frames.geometry, like):
            raise UnusableError(
                f"its channel {path.name} is on another grid ({difference}): resample it onto the first, "
                "or rename the files if they are separate images"
            )
        channels.append(like.to_source(frames.geometry.upright(frames.values[..., 0])).T)
    return Frames(np.moveaxis(np.stack(channels), 0, -1), replace(like, channels=unnamed(len(paths))))


def _difference(own: Geometry, like: Geometry) -> str:
    if sorted(own.shape) != sorted(like.shape):
        return " voxels against ".join(" x ".join(map(str, each.stored_shape[::-1])) for each in (own, like))
    moved = drift(np.linalg.solve(like.upright_affine, own.upright_affine), own.shape)
    return "its origin, spacing or orientation differs" * (own.shape != like.shape or moved > _MOST_DRIFT)
