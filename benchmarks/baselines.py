"""Other ways to outline a skin lesion with no annotation. Each maps (H, W, 3) uint8 pixels to an (H, W) bool mask."""

from functools import cache
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from scipy.cluster.vq import kmeans2
from skimage.color import rgb2lab
from skimage.filters import threshold_otsu

from monai_fss.io.images.reading import scan_from_array
from monai_fss.networks.components import main_component
from monai_fss.networks.spectral import WORKING_SIZE, field_of_view
from monai_fss.transforms.restore import restore_mask
from monai_fss.transforms.spectral import SpectralMask

SAM_MODEL = "facebook/sam-vit-base"


def otsu(pixels: np.ndarray) -> np.ndarray:
    """The dark side of Otsu's threshold on lightness."""
    lab, view = _colours(pixels)
    return _lesion(view & (lab[..., 0] < threshold_otsu(lab[view, 0])), pixels)


def k_means(pixels: np.ndarray) -> np.ndarray:
    """The darker of two clusters of Lab colours."""
    lab, view = _colours(pixels)
    centres, clusters = kmeans2(lab[view], 2, minit="++", seed=0)
    darker = np.zeros_like(view)
    darker[view] = clusters == centres[:, 0].argmin()
    return _lesion(darker, pixels)


def _colours(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Smoothed Lab colours and the field of view: the classical methods get the product's help with lens corners."""
    lab = rgb2lab(scan_from_array(pixels, WORKING_SIZE).pixels[0])
    return ndimage.gaussian_filter(lab, (1, 1, 0)), field_of_view(lab[..., 0])


def _lesion(region: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """The largest piece with its holes filled, at the image's size."""
    return restore_mask(main_component(region)[None] - 0.5, (1, *pixels.shape[:2]))[0] > 0


_load_spectral = cache(SpectralMask)


def spectral(pixels: np.ndarray) -> np.ndarray:
    """The product's spectral step alone, with no prototype and no decoder."""
    return np.asarray(_load_spectral()(pixels.transpose(2, 0, 1)))[0] > 0


@cache
def load_sam() -> tuple[Any, Any]:
    """SAM ViT-B and its processor. Needs the `benchmarks` extra; the first call downloads 375 MB."""
    from transformers import SamModel, SamProcessor

    return SamModel.from_pretrained(SAM_MODEL).eval(), SamProcessor.from_pretrained(SAM_MODEL)


@torch.inference_mode()
def sam_centre_click(pixels: np.ndarray) -> np.ndarray:
    """One click in the middle of the frame; of SAM's three masks, the one that it rates highest."""
    model, processor = load_sam()
    height, width = pixels.shape[:2]
    inputs = processor(pixels, input_points=[[[width / 2, height / 2]]], return_tensors="pt")
    outputs = model(pixel_values=inputs["pixel_values"], input_points=inputs["input_points"].float())
    masks = processor.post_process_masks(outputs.pred_masks, inputs["original_sizes"], inputs["reshaped_input_sizes"])
    return masks[0][0, outputs.iou_scores.argmax()].numpy()
