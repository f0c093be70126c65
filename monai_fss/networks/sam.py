"""SAM 2.1 tiny (Ravi et al., 2024), which outlines what clicks and boxes point at. It was trained on people's masks."""

import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from monai_fss.errors import InputError

REPOSITORY = "facebook/sam2.1-hiera-tiny"
SIZE = 448  # a whole number of its attention windows; it was trained at 1024 px
FILES = ("config.json", "model.safetensors")
BACKGROUND, FOREGROUND, TOP_LEFT, BOTTOM_RIGHT = range(4)  # its kinds of point


def is_installed() -> bool:
    """Whether the extra that runs SAM is there."""
    return find_spec("transformers") is not None


def stored_weights() -> Path | None:
    """Return the folder of SAM's files, if they are on this machine."""
    from huggingface_hub import try_to_load_from_cache

    paths = [try_to_load_from_cache(REPOSITORY, name) for name in FILES]
    return Path(str(paths[0])).parent if all(isinstance(path, str) for path in paths) else None


def fetch_weights() -> Path:
    """Return the folder of SAM's files, after downloading them if need be."""
    from huggingface_hub import snapshot_download

    try:
        return stored_weights() or Path(snapshot_download(REPOSITORY, allow_patterns=list(FILES)))
    except Exception as error:  # the hub's client raises those of several libraries
        raise InputError(
            f"Cannot download {REPOSITORY} ({type(error).__name__}), which clicks and boxes need. Without a network, "
            "copy ~/.cache/huggingface from a machine that has it."
        ) from error


def require() -> Path:
    """`fetch_weights`, or say how to install the extra."""
    if not is_installed():
        command = f"{sys.executable} -m pip install transformers"
        raise InputError(f"SAM 2.1, which answers clicks and boxes, is not installed. Install it with: {command}")
    return fetch_weights()


class Sam(nn.Module):
    """SAM for square views of ``size`` pixels: `embed` one once, then `decode` any number of prompts on it."""

    def __init__(self, size: int = SIZE) -> None:
        super().__init__()
        self.size, self.folder = size, require()
        # Loading is lazy, so it must not depend on the caller's mode nor disturb the caller's random numbers.
        with torch.inference_mode(False), torch.random.fork_rng(devices=[]):
            model = _create(self.folder, size).eval().requires_grad_(False)
            self.encoder = SamEncoder(model)
            self.prompt_encoder, self.decoder = model.prompt_encoder, model.mask_decoder
            self.decoder.dynamic_multimask_via_stability = False
            self.register_buffer("places", model.get_image_wide_positional_embeddings())

    def embed(self, view: Tensor) -> list[Tensor]:
        """Map a (1, 3, size, size) view in [0, 1] to three levels of features."""
        return list(self.encoder(view.to(self.get_buffer("places").device)))

    def decode(
        self, levels: list[Tensor], points: Tensor, kinds: Tensor, before: Tensor | None, several: bool = False
    ) -> tuple[Tensor, Tensor]:
        """Return the (M, size / 4, size / 4) logits of one outline, or of ``several``, and each one's expected IoU.

        Args:
            points: (N, 2) x and y, from 0 to 1 across the view. A box's corners come first.
            kinds: (N,), such as `FOREGROUND`.
            before: the logits of an outline to improve on.
        """
        device = levels[0].device
        points, kinds = (points * self.size - 0.5).to(device)[None, None], kinds.to(device)[None, None]
        sparse, dense = self.prompt_encoder(
            points, kinds, None, None if before is None else before.to(device)[None, None]
        )
        logits, quality, *_ = self.decoder(levels[2], self.places, sparse, dense, several, levels[:2])
        return logits[0, 0].cpu(), quality[0, 0].cpu()


class SamEncoder(nn.Module):
    """All that SAM computes from the image alone."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.backbone, self.neck = model.vision_encoder.backbone, model.vision_encoder.neck
        self.narrow = nn.ModuleList([model.mask_decoder.conv_s0, model.mask_decoder.conv_s1])
        self.no_memory = nn.Buffer(model.no_memory_embedding.detach().view(-1, 1, 1))
        self.mean = nn.Buffer(torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.std = nn.Buffer(torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))

    def forward(self, views: Tensor) -> tuple[Tensor, ...]:
        stages = self.backbone((views - self.mean) / self.std).intermediate_hidden_states
        _, coarse, middle, fine = self.neck(stages)[0]
        return self.narrow[0](fine), self.narrow[1](middle), coarse + self.no_memory


def _create(folder: Path, size: int) -> Any:
    from transformers import Sam2Config, Sam2Model
    from transformers.utils import logging

    # The published file is the video model's, of which transformers warns, and it shows a progress bar.
    verbosity, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        config: Any = Sam2Config.from_pretrained(folder)
        config.prompt_encoder_config.image_size = size
        return Sam2Model.from_pretrained(folder, config=config, use_kernels=False)
    except Exception as error:  # json, safetensors and transformers each raise their own
        raise InputError(f"{folder}: does not hold SAM 2.1's weights; delete it to download them again") from error
    finally:
        logging.set_verbosity(verbosity)
        if has_bars:
            logging.enable_progress_bar()
