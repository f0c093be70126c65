"""Other methods, which the benchmarks set beside this one. The SAM models need the `prompts` extra.

Those for skin lesions need no annotation, and map (H, W, 3) uint8 pixels to an (H, W) bool mask. Those for volumes
complete a (D, H, W) bool drawing.
"""

from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from scipy.cluster.vq import kmeans2
from skimage.color import rgb2lab
from skimage.filters import threshold_otsu

from monai_fss.io.images.reading import Scan, scan_from_array
from monai_fss.networks.components import main_component
from monai_fss.networks.spectral import WORKING_SIZE, field_of_view
from monai_fss.transforms.restore import restore_mask
from monai_fss.transforms.spectral import SpectralMask

SAM_MODEL, SAM_VIDEO_MODEL = "facebook/sam-vit-base", "facebook/sam2.1-hiera-tiny"


def fastest_precision() -> torch.autocast:
    """bf16 where the CPU has instructions for it, which is about three times as fast, and else fp32."""
    has = torch.cpu.get_capabilities()
    return torch.autocast("cpu", torch.bfloat16, any(has.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16")))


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
    """SAM ViT-B and its processor. The first call downloads 375 MB."""
    from transformers import SamModel, SamProcessor

    return SamModel.from_pretrained(SAM_MODEL).eval(), SamProcessor.from_pretrained(SAM_MODEL)


@torch.inference_mode()
@fastest_precision()
def sam_centre_click(pixels: np.ndarray) -> np.ndarray:
    """One click in the middle of the frame; of SAM's three masks, the one that it rates highest."""
    model, processor = load_sam()
    height, width = pixels.shape[:2]
    inputs = processor(pixels, input_points=[[[width / 2, height / 2]]], return_tensors="pt")
    outputs = model(pixel_values=inputs["pixel_values"], input_points=inputs["input_points"].float())
    masks = processor.post_process_masks(
        outputs.pred_masks.float(), inputs["original_sizes"], inputs["reshaped_input_sizes"]
    )
    return masks[0][0, outputs.iou_scores.argmax()].numpy()


def interpolation(scan: Scan, drawn: np.ndarray) -> np.ndarray:
    """Interpolate the outlines' signed distance maps between the drawn slices. Beyond them there is nothing."""
    mask, edt = drawn.copy(), ndimage.distance_transform_edt
    for low, high in pairwise(np.flatnonzero(drawn.any((1, 2)))):
        below, above = (edt(drawn[index]) - edt(~drawn[index]) for index in (low, high))
        mask[low : high + 1] = np.linspace(below, above, high - low + 1) > 0
    return mask


@cache
def load_sam_video() -> tuple[Any, Any]:
    """SAM 2.1 tiny and its processor. The first call downloads 156 MB."""
    from transformers import Sam2VideoModel, Sam2VideoProcessor

    model = Sam2VideoModel.from_pretrained(SAM_VIDEO_MODEL, use_kernels=False)
    return model.eval(), Sam2VideoProcessor.from_pretrained(SAM_VIDEO_MODEL)


@torch.inference_mode()
@fastest_precision()
def sam_video(scan: Scan, drawn: np.ndarray) -> np.ndarray:
    """Give SAM the drawn slices as mask prompts. Past the outer ones, it stops at its first empty slice."""
    (model, processor), mask = load_sam_video(), drawn.copy()
    indices = np.flatnonzero(drawn.any((1, 2))).tolist()
    session = processor.init_video_session(video=list(np.broadcast_to(scan.pixels, (*drawn.shape, 3)).copy()))
    for index in indices:
        processor.add_inputs_to_inference_session(session, index, obj_ids=1, input_masks=drawn[index])
        model(inference_session=session, frame_idx=index)
    for reverse in (False, True):
        for output in model.propagate_in_video_iterator(session, start_frame_idx=indices[0], reverse=reverse):
            if (index := output.frame_idx) not in indices:
                mask[index] = processor.post_process_masks([output.pred_masks.float()], [drawn.shape[1:]])[0][0, 0]
            if not mask[index].any() and not indices[0] < index < indices[-1]:
                break
    return mask
