"""Few-shot episodes that nobody annotated: invented classes, and dermoscopy images with model-labelled masks."""

import random

import torch
from torch import Tensor

from monai_fss.networks.encoder import PyramidEncoder
from monai_fss.networks.evidence import gather_evidence
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.sums import SupportSums
from monai_fss.networks.views import INPUT_SIZE, around_object, sample_view, support_views, window
from monai_fss.training.evidence_pool import EvidencePool
from monai_fss.training.synthetic.camera import photograph
from monai_fss.training.synthetic.draws import Draws, sample_at
from monai_fss.training.synthetic.objects import draw_scenes

SHOTS = (1, 1, 1, 1, 1, 2, 2, 3, 3, 5, 5, 8, 20)
QUERIES = 8
LABELS = 4
ENOUGH_VIEWS = 16  # of a class's supports; encoding more would cost more than it teaches
MIN_AREA = 0.005  # of a label in its supports, under which it teaches nothing


def class_draws(classes: int, seed: int, device: torch.device) -> tuple[Draws, list[int]]:
    """Return the draws for that many classes, each with its supports and then its queries, and their shots."""
    shots = random.Random(seed).choices(SHOTS, k=classes)
    return Draws([k + QUERIES for k in shots], INPUT_SIZE, seed, device), shots


def invented_classes(draw: Draws, textures: Tensor) -> tuple[Tensor, Tensor]:
    """Return (N, 3, S, S) images of generated scenes, and their (N, LABELS, S, S) masks."""
    return photograph(*draw_scenes(draw, textures, LABELS), draw)


def lesion_classes(draw: Draws, scenes: Tensor, masks: Tensor) -> tuple[Tensor, Tensor]:
    """Show real lesions, which vary as no drawn object does, in colours and through an instrument for each class."""
    mixing = torch.eye(3, device=scenes.device) + 0.5 * draw.normal(9, shared=True).view(-1, 3, 3)
    middle = scenes.mean((2, 3), keepdim=True)
    disguised = (mixing @ (scenes - middle).flatten(2)).view_as(scenes) * (1 - 2 * draw.chance(0.35, shared=True))
    disguised = (
        disguised + 0.4 * (middle - 0.6) + draw.uniform(0.35, 0.65, shared=True) + 0.1 * draw.normal(3, shared=True)
    )
    disguised, seen = photograph(disguised.clamp(0, 1), masks, draw)
    plain = draw.chance(0.3, shared=True)
    return torch.lerp(disguised, scenes, plain), torch.lerp(seen, masks, plain)


@torch.no_grad()
def few_shot_pool(
    encoder: PyramidEncoder, images: Tensor, masks: Tensor, draw: Draws, shots: list[int]
) -> EvidencePool:
    """Solve each class's prototype from its first images, and gather the evidence of the others."""
    is_support = torch.cat([torch.arange(k + QUERIES) < k for k in shots]).to(images.device)
    slip = draw.smooth(4, 2) * draw.uniform(0, 0.06) * draw.chance(0.25, shared=True)  # as a hasty or guessed outline
    views, targets = support_views(images[is_support], sample_at(masks, draw.xy + slip)[is_support])
    queries, truths = (part[~is_support] for part in _close_in(images, masks, draw))
    query_levels = encoder(queries)
    view_index = torch.arange(len(views), device=images.device).view(-1, sum(shots)).split(shots, 1)

    pools = []
    for number, (k, index) in enumerate(zip(shots, view_index, strict=True)):
        own, asked = _enough_views(index), slice(number * QUERIES, (number + 1) * QUERIES)
        present = (targets[index[0]].amax((2, 3)) > 0.5).sum(0)
        sums = SupportSums.of_views(encoder(views[own]), targets[own], present, present, k)
        prototype = Prototype.from_sums(sums, keep_sums=False)
        evidence, _ = gather_evidence([level[asked] for level in query_levels], queries[asked], prototype)
        area = sums.y.mean(1) / k
        pools.append(EvidencePool.of(evidence, truths[asked], (area > MIN_AREA) & (area < 1 - MIN_AREA)))
    return EvidencePool.joined(pools)


@torch.no_grad()
def prototype_pool(encoder: PyramidEncoder, images: Tensor, masks: Tensor, prototype: Prototype) -> EvidencePool:
    """Gather the evidence of queries for one given prototype."""
    evidence, _ = gather_evidence(encoder(images), images, prototype)
    return EvidencePool.of(evidence, masks, torch.ones(masks.shape[1], dtype=torch.bool, device=masks.device))


def _enough_views(index: Tensor) -> Tensor:
    """Pick from the (views, supports) ``index`` some views of each support, and each kind of view equally often."""
    views, supports = index.shape
    turn = torch.arange(views, device=index.device)[:, None] + torch.arange(supports, device=index.device)
    return index[turn % views < ENOUGH_VIEWS / supports]


def _close_in(images: Tensor, masks: Tensor, draw: Draws) -> tuple[Tensor, Tensor]:
    """Crop some queries around their first label, as the accurate preset's second look does."""
    centre, side = around_object(masks[:, 0], margin=2)
    close = draw.chance(0.15).flatten()
    centre = (centre + 0.1 * side[:, None] * draw.normal(2).flatten(1)) * close[:, None]
    windows = window(centre, side**close)
    return sample_view(images, windows, INPUT_SIZE), sample_view(masks, windows, INPUT_SIZE)
