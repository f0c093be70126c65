"""From a folder of dermoscopy images, with no masks, to model-labelled lesions and the built-in prototype."""

import functools
import operator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from tqdm import tqdm

from monai_fss.errors import InputError
from monai_fss.io.folders.sources import find_images
from monai_fss.io.images.reading import read_image
from monai_fss.networks.encoder import PyramidEncoder
from monai_fss.networks.prototype import Prototype, mean_embedding
from monai_fss.networks.spectral import SpectralPartition
from monai_fss.networks.sums import SupportSums, hypercolumns
from monai_fss.networks.views import INPUT_SIZE
from monai_fss.training.lesion_masks import settle_outlines, trimmed
from monai_fss.training.synthetic.draws import Draws
from monai_fss.training.synthetic.lesions import vary_lesions

BATCH = 32


class Lesions(NamedTuple):
    """The images whose spectral masks could be trusted, and every picture with its embedding."""

    images: Tensor  # (N, 3, S, S) uint8
    masks: Tensor  # (N, 1, S, S) bool
    pictures: Tensor  # (M, 3, S, S) uint8
    embeddings: Tensor  # (M, C)

    def vary(self, draw: Draws) -> tuple[Tensor, Tensor]:
        """Return a new image, and its mask, for each of the draws."""
        images, masks = vary_lesions(self.images, self.masks, draw)
        return images, trimmed(masks)


@torch.no_grad()
def find_lesions(folder: Path, encoder: PyramidEncoder, device: torch.device | str) -> Lesions:
    """Cut the lesion out of each picture in ``folder``. No mask file is read."""
    pictures = [source for source in find_images(folder).sources if not source.is_volume]
    with ThreadPoolExecutor() as threads:
        pixels = threads.map(lambda source: torch.tensor(read_image(source, INPUT_SIZE).pixels[0]), pictures)
        images = [image.permute(2, 0, 1).expand(3, -1, -1) for image in pixels]
    found = []
    for start in tqdm(range(0, len(images), BATCH), "Finding lesions", disable=None):
        batch = torch.stack(images[start : start + BATCH]).to(device)
        levels = encoder(batch)
        masks, trusted = settle_outlines(batch, SpectralPartition()(levels, batch).mask)
        embeddings = mean_embedding(hypercolumns(levels), levels[-1].shape[1])
        found.append((batch[trusted], masks[trusted, None], batch, embeddings))
    if not any(len(trusted) for trusted, *_ in found):
        raise InputError(f"{folder}: no picture there shows a dark lesion with skin all round it")
    return Lesions(*(torch.cat(part) for part in zip(*found, strict=True)))


@torch.no_grad()
def lesion_prototype(lesions: Lesions, encoder: PyramidEncoder, views: int, seed: int) -> Prototype:
    """Solve a prototype from about ``views`` varied copies of each lesion."""
    batches = -(-views * len(lesions.images) // BATCH)
    weight = len(lesions.images) / batches

    def summed(number: int) -> SupportSums:
        images, masks = lesions.vary(Draws([1] * BATCH, INPUT_SIZE, hash((seed, number)), lesions.images.device))
        one_piece_each = torch.tensor([weight])
        return SupportSums.of_views(encoder(images), masks, one_piece_each, one_piece_each, weight)

    numbers = tqdm(range(batches), "Making the prototype", disable=None)
    prototype = Prototype.from_sums(functools.reduce(operator.add, map(summed, numbers)))
    prototype.fit_likeness(lesions.embeddings)
    return prototype
