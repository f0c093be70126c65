"""From one support to its sums."""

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
    if support.whole is None:
        return sums
    masks = np.stack([support.whole == value for value in values])
    pieces = torch.tensor([(_is_one_piece(mask), bool(mask.any())) for mask in masks], dtype=torch.float64)
    return replace(sums, shapes=F.avg_pool3d(torch.from_numpy(masks).float(), 2), pieces=pieces)


def _is_one_piece(mask: np.ndarray) -> bool:
    """Specks aside, and with the gaps that a coarse copy makes in a thin organ closed."""
    components, main = label_components(ndimage.maximum_filter(mask, 2))
    return bool(mask.any() and (components[mask] == main).mean() >= 0.95)
