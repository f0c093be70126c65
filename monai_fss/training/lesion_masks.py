"""Model-labelled masks for dermoscopy images: a rough mask, with its outline moved to where the pigment fades."""

import math

import numpy as np
import torch
from scipy import ndimage
from skimage.color import rgb2lab
from skimage.morphology import convex_hull_image
from torch import Tensor
from torch.nn import functional as F

from monai_fss.networks.blocks import resize
from monai_fss.networks.components import main_component
from monai_fss.networks.spectral import WORKING_SIZE, field_of_view, is_doubtful
from monai_fss.training.synthetic.draws import blur


def settle_outlines(images: Tensor, rough: Tensor) -> tuple[Tensor, Tensor]:
    """Refine (N, S, S) masks of (N, 3, S, S) uint8 images. Return them, and (N,) whether each can be trusted."""
    labs = rgb2lab(F.adaptive_avg_pool2d(images / 255, WORKING_SIZE).cpu().numpy(), channel_axis=1)
    starts = (F.adaptive_avg_pool2d(rough.float(), WORKING_SIZE) > 0.5).cpu().numpy()
    fields, trusted = zip(*map(_settle, labs, starts, strict=True), strict=True)
    masks = resize(torch.from_numpy(np.stack(fields))[:, None], list(images.shape[2:]))[:, 0] > 0.5
    return masks.to(images.device), torch.tensor(trusted, device=images.device)


def trimmed(masks: Tensor) -> Tensor:
    """Pull the outlines of (N, 1, S, S) masks in by a tenth of their radius, at most a fortieth of the image.

    Settled outlines are generous. Those of small lesions are left so, because people too draw them with a margin.
    PH²'s outlines are tighter than ISIC's, so no one margin suits both.
    """
    size, area = masks.shape[-1], masks.mean((2, 3), keepdim=True)
    largeness = ((area - 0.02) / 0.07).clamp(0, 1)
    inset = size * (0.095 * largeness * (area / math.pi).sqrt()).clamp(max=1 / 40)
    spread = size / 56 * (0.25 + 0.75 * largeness)
    return (blur(masks, spread) > torch.special.ndtr(inset / spread)).float()


def _settle(lab: np.ndarray, start: np.ndarray) -> tuple[np.ndarray, bool]:
    view = field_of_view(lab[0])
    rows, columns = np.indices(start.shape) * 2 / len(start) - 1
    lighting = np.stack([np.ones_like(rows), rows, columns, rows**2 + columns**2], -1)
    lab = ndimage.median_filter(lab, (1, 3, 3))  # takes out thin hair
    mask = start
    for _ in range(2):
        skin = view & ~ndimage.binary_dilation(mask, iterations=4)
        if skin.sum() < 300 or mask.sum() < 10:
            return start.astype(np.float32), False
        terms = lighting[skin]
        fit = np.linalg.solve(terms.T @ terms + np.diag([0, 100, 100, 100]), terms.T @ lab[:, skin].T)
        residual = lab - (lighting @ fit).transpose(2, 0, 1)
        lesion = residual[:, mask].mean(1)
        pigment = ndimage.gaussian_filter(np.tensordot(lesion, residual, 1) / (lesion @ lesion + 1e-9), 1.5)
        # A large lesion has a wide, pale rim, which a cut as high as a small one's would lose.
        pigmented = (pigment > np.interp(mask.mean(), [0.05, 0.4], [0.37, 0.27])) & view
        if not pigmented.any():
            return start.astype(np.float32), False
        mask = main_component(pigmented, mask)
    rounded = ndimage.gaussian_filter(0.55 * mask + 0.45 * convex_hull_image(mask), 1.5)
    kept_its_place = (mask & start).sum() > 0.5 * mask.sum()
    darker = lesion[0] < 0
    return (rounded + 0.03).astype(np.float32), bool(kept_its_place and darker and not is_doubtful(mask, view))
