"""Scoring a prototype on a support that it was solved without."""

import copy
from dataclasses import replace

import numpy as np
import torch

from monai_fss.inference.inferer import FewShotInferer
from monai_fss.io.geometry import Geometry
from monai_fss.io.images.reading import Scan
from monai_fss.metrics.overlap import compute_dsc
from monai_fss.networks.prototype import Prototype
from monai_fss.support.support import Support
from monai_fss.support.support_set import SupportSet
from monai_fss.transforms.dictionary import LoadScand
from monai_fss.transforms.restore import clean_up, restore_mask

BLOCKS = 6  # of a lone volume's slices, since a slice beside one that was learnt from would be too easy


def split_slices(support: Support) -> tuple[Support, Support]:
    """Return a third of a volume's slices, and the others. Each has some of at least two that are labelled."""
    assert support.masks is not None
    is_left_out, is_marked = np.zeros(len(support.masks), bool), support.masks.any((1, 2))
    for kind in map(np.flatnonzero, (is_marked, ~is_marked)):
        is_left_out[kind] = np.arange(len(kind)) // max(len(kind) // BLOCKS, 1) % 3 == 1
    left_out, rest = (
        replace(support, pixels=support.pixels[part], masks=support.masks[part], whole=None)
        for part in (is_left_out, ~is_left_out)
    )
    return left_out, rest


def score(supports: SupportSet, prototype: Prototype, query: Support) -> float:
    """Return the DSC of the mask that a user would get, over all of ``query``'s slices, averaged over the labels."""
    network = copy.copy(supports.network)  # the network itself may be in use
    network._modules = network._modules | {"prototype": prototype}
    images, masks = supports.labelled(query)
    depth, _, height, width = images.shape
    size = None
    if query.drawing is not None:
        thickness, down, across = query.drawing.spacing
        size = (thickness * len(query.drawing.mask) / depth, down, across)
    scan = Scan(query.pixels, Geometry((depth, height, width), is_volume=depth > 1, voxel_size=size))
    image = LoadScand("image")({"image": scan})["image"]
    logits = FewShotInferer(full_size=False)(image[None].to(prototype.readout.device), network)
    cleaned = clean_up(logits.as_tensor()[0].cpu(), logits.meta["single_object"][0])
    numbers = torch.arange(len(cleaned)) + 1
    found = restore_mask(cleaned, scan.geometry.shape, numbers.tolist())
    truth = torch.stack([masks.labels(planes) for planes in masks.planes], 1)
    return float(compute_dsc((torch.from_numpy(found) == numbers.view(-1, 1, 1, 1))[None], truth[None]).mean())
