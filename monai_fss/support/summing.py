"""From one support to its sums."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional as F

from monai_fss.errors import InputError
from monai_fss.io.guards import MAX_LABELS
from monai_fss.networks.components import label_components
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.networks.sums import SupportSums
from monai_fss.support.labels import OBJECT, Values, is_binary
from monai_fss.support.support import Support


def sum_support(network: FewShotSegNet, support: Support, picked: Values) -> SupportSums:
    """Sum a support that has its masks, for the ``picked`` labels or else for all. Equal supports give equal sums."""
    values = support.values
    if picked and not is_binary(values):
        values = tuple(value for value in values if value in picked)
    if len(values) > MAX_LABELS:
        raise InputError(f"its mask has {len(values)} labels: pick at most {MAX_LABELS} with --labels")
    values = values or (OBJECT,)
    in_masks = [value or OBJECT for value in values]
    sums = replace(
        network.summarise(*support.tensors(size=None), support.origin != "doubtful", in_masks), values=values
    )
    if support.drawing is not None and support.masks is not None:
        sides = [_side(support.masks == value) for value in values]
        sums = replace(sums, sides=torch.tensor(sides, dtype=torch.float64))
    if support.whole is None:
        return sums
    masks = np.stack([support.whole == value for value in values])
    pieces = torch.tensor([(_is_one_piece(mask), bool(mask.any())) for mask in masks], dtype=torch.float64)
    sums = replace(sums, shapes=F.avg_pool3d(torch.from_numpy(masks).float(), 2), pieces=pieces)
    if support.drawing is None or not (spacing := support.drawing.geometry.spacing):
        return sums
    voxels = [np.count_nonzero(support.drawing.mask[support.drawing.boxes[value]] == value) for value in support.values]
    sizes = {
        value: (math.log(count * math.prod(spacing)), 1) for value, count in zip(support.values, voxels, strict=True)
    }
    return replace(sums, sizes=torch.tensor([sizes.get(value, (0, 0)) for value in values], dtype=torch.float64))


def _is_one_piece(mask: np.ndarray) -> bool:
    """Specks aside, and with the gaps that a coarse copy makes in a thin organ closed."""
    components, main = label_components(ndimage.maximum_filter(mask, 2))
    return bool(mask.any() and (components[mask] == main).mean() >= 0.95)


def _side(mask: np.ndarray) -> tuple[int, bool]:
    """-1 or 1 if nearly all of an (N, H, W) mask is left or right of the middle, else 0; and whether there is any."""
    left, right = (np.count_nonzero(half) for half in np.array_split(mask, 2, axis=2))
    return int(right > 20 * left) - int(left > 20 * right), bool(left + right)
