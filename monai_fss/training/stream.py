"""The decoder's training data: more episodes for every epoch, the same ones for the same seed."""

import os
from collections.abc import Callable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import partial

import torch
from ignite.engine import Engine, Events
from torch import Tensor
from torch.nn import functional as F
from torch.utils.data import IterableDataset

from monai_fss.networks.distilled import DISTILLED_LEVELS, DistilledHead
from monai_fss.networks.encoder import PyramidEncoder
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.readouts import LEVELS
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.networks.sums import cosines, hypercolumns, token_grid
from monai_fss.networks.views import INPUT_SIZE
from monai_fss.training.episodes import LABELS, QUERIES, RUN, SCENE_SIZE, Episodes, Family, draw_episodes
from monai_fss.training.evidence_pool import PIXEL_VIEWS, Batch, EvidencePool
from monai_fss.training.lesions import Lesions
from monai_fss.training.synthetic.branches import draw_branches
from monai_fss.training.synthetic.camera import photograph, reframe, sharpen
from monai_fss.training.synthetic.cavities import draw_cavities
from monai_fss.training.synthetic.cells import draw_cells
from monai_fss.training.synthetic.draws import Draws
from monai_fss.training.synthetic.echoes import draw_echoes
from monai_fss.training.synthetic.lesions import disguise
from monai_fss.training.synthetic.marks import add_marks
from monai_fss.training.synthetic.objects import draw_objects
from monai_fss.training.synthetic.organs import draw_organs
from monai_fss.training.synthetic.textures import texture_bank

BUILT_IN_SHARE = 0.18  # of the examples: lesions as queries of the built-in prototype
BUILT_IN_LABELS = 0.36  # as `Family.labels`; low, so that there are more of these cheap classes
KEPT_EPOCHS = 3  # in which a class is drawn: making one costs as much as several steps
HELD_OUT_BATCHES = 8
# Mostly upright, since a shadow in ultrasound falls downwards.
ORIENTATIONS = (0, 4, 0, 4, 1, 0, 4, 6, 0, 4, 0, 4, 2, 0, 4, 7)
GPU_CLASSES = 32  # drawn at once; a CPU draws one


def families(textures: Tensor, lesions: Lesions) -> dict[str, Family]:
    """Return the kinds of class that the decoder learns from."""

    def lesion_classes(draw: Draws) -> tuple[Tensor, Tensor]:
        images, masks = disguise(*lesions.vary(draw), draw)
        return images, F.pad(masks, (0, 0, 0, 0, 0, LABELS - 1))

    def painted(painter: Callable[..., tuple[Tensor, Tensor]]) -> Callable[[Draws], tuple[Tensor, Tensor]]:
        return partial(painter, textures=textures, labels=LABELS)

    return {
        "objects": Family(lambda draw: photograph(*draw_objects(draw, textures, LABELS), draw), "pictures", 0.18, 2.4),
        "organs": Family(painted(draw_organs), "volumes", 0.15, 2.2),
        "drawn organs": Family(painted(draw_organs), "drawn", 0.05, 1.6),
        "branches": Family(painted(draw_branches), "tiles", 0.12, 1.4),
        "cells": Family(painted(draw_cells), "tiles", 0.09, 1.9),
        "echoes": Family(painted(draw_echoes), "pictures", 0.09),
        "cavities": Family(painted(draw_cavities), "pictures", 0.08),
        "lesions": Family(lesion_classes, "pictures", 0.06),
    }


class GeneratedEpisodes(IterableDataset):
    """Batches and their masks for `EpisodeLearner`. Also a handler, to learn the epoch from its trainer.

    Args:
        encoder: encodes the episodes, on the device of ``lesions``.
        lesions: real images to vary, and to take textures from.
        prototype, distilled: the built-in ones, which the decoder learns to read as well.
        classes: about how many are invented in an epoch. Each takes 20 MB for `KEPT_EPOCHS`.
        steps: batches in an epoch.
        batch_size: queries in a batch.
        seed: with the epoch and the process's rank, fixes all that is drawn.
        teachers: the mean of their logits labels real pictures, those too that the spectral step cannot cut.
    """

    def __init__(
        self,
        encoder: PyramidEncoder,
        lesions: Lesions,
        prototype: Prototype,
        distilled: DistilledHead | None,
        classes: int,
        steps: int,
        batch_size: int,
        seed: int = 0,
        teachers: Sequence[FewShotSegNet] = (),
    ) -> None:
        self.encoder, self.lesions, self.prototype, self.distilled = encoder, lesions, prototype, distilled
        self.classes, self.steps, self.batch_size, self.seed = classes, steps, batch_size, seed
        self.teachers, self.epoch = teachers, 1
        self._kept: dict[int, list[EvidencePool]] = {}

    def attach(self, engine: Engine) -> None:
        """Follow the engine's epoch, so that a resumed run goes on with the episodes that it would have had."""
        engine.add_event_handler(Events.EPOCH_STARTED, lambda: setattr(self, "epoch", engine.state.epoch))

    def held_out(self) -> list[tuple[Batch, Tensor]]:
        """Return a few batches of classes that no epoch draws, for validation."""
        other = copy(self)
        other.epoch, other.classes, other.steps = 0, 1, min(self.steps, HELD_OUT_BATCHES)
        return list(other)

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[tuple[Batch, Tensor]]:
        device, rank = self.lesions.images.device, int(os.environ.get("RANK", 0))
        epochs = [epoch for epoch in range(self.epoch - KEPT_EPOCHS + 1, self.epoch) if epoch > 0] + [self.epoch]
        seeds = [hash((self.seed, epoch, rank)) for epoch in epochs]
        self._kept = {seed: self._kept.get(seed) or list(self._pools(seed, device)) for seed in seeds}
        pool, seed = EvidencePool.joined([part for parts in self._kept.values() for part in parts]), seeds[-1]
        draw = Draws([RUN] * max(self.batch_size // RUN, 1), INPUT_SIZE // 2, seed, device)
        for step in range(self.steps):
            yield pool.batch(draw, ORIENTATIONS[step % len(ORIENTATIONS)])

    def _pools(self, seed: int, device: torch.device) -> Iterator[EvidencePool]:
        at_once = GPU_CLASSES if device.type == "cuda" else 1
        photographs = F.interpolate(
            self.lesions.images[:: -(-len(self.lesions.images) // 400)].float(), SCENE_SIZE, mode="bilinear"
        )
        kinds = families(
            texture_bank(min(max(8 * self.classes, 32), 1024), SCENE_SIZE, seed, device, photographs), self.lesions
        )
        total = sum(family.share / family.labels for family in kinds.values())
        for number, family in enumerate([*kinds.values(), None]):
            share, labels = (BUILT_IN_SHARE, BUILT_IN_LABELS) if family is None else (family.share, family.labels)
            parts = max(round(self.classes * share / labels / total / at_once), 1)
            for part in range(parts):
                own_seed = hash((seed, number, part)) >> 1
                if family is None:
                    pool = self._built_in(at_once, own_seed, device)
                else:
                    pool = EvidencePool.solved(
                        self.encoder, draw_episodes(family, at_once, own_seed, device), family.layout
                    )
                yield replace(pool, weights=pool.weights * share / parts / pool.weights.sum().clamp(min=1))

    @torch.no_grad()
    def _built_in(self, classes: int, seed: int, device: torch.device) -> EvidencePool:
        """Read lesions and bare skin as the dermoscopy network does, or as prototypes with skin supports do."""
        draw = Draws([1] * classes * QUERIES, INPUT_SIZE, seed, device)
        images, masks = self.lesions.vary(draw)
        images = sharpen(images, draw, 0.3)
        if self.teachers:
            few = Draws([1] * (len(draw) // 2), INPUT_SIZE, seed + 1, device)
            real = reframe(self.lesions.pictures[few.index(len(self.lesions.pictures))] / 255, few)
            taught = (torch.stack([teacher.predict(real).logits for teacher in self.teachers]).mean(0) > 0).float()
            real = add_marks(real, taught, few).clamp(0, 1)
            found = taught.amax((1, 2, 3), keepdim=True)
            images[::2], masks[::2] = images[::2].lerp(real, found), masks[::2].lerp(taught, found)
        reader = self.distilled if self.distilled is not None and seed % 4 else self.prototype
        levels = self.encoder(images, DISTILLED_LEVELS if reader is self.distilled else LEVELS)
        reading = reader.to(device).read(hypercolumns(levels))
        affinity = torch.stack([cosines(hypercolumns(levels[1:2])), reading.affinity], 1)
        responses = reading.responses.unflatten(3, list(token_grid(levels))).expand(-1, LABELS, -1, -1, -1)
        images, masks, responses = (
            part.unflatten(0, (classes, -1)) for part in (images, masks.expand(-1, LABELS, -1, -1), responses)
        )
        episodes = Episodes(images[:, :PIXEL_VIEWS], 0 * masks[:, :PIXEL_VIEWS], images, masks, torch.ones(classes))
        usable = (torch.arange(LABELS, device=device) == 0).expand(classes, -1)
        return EvidencePool.of(
            episodes, "tiles", responses, self.prototype.context.expand(classes, LABELS, -1), affinity, usable
        )
