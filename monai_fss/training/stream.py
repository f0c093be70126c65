"""The decoder's training data: new episodes for every epoch, the same ones for the same seed."""

import os
from collections.abc import Iterator

import torch
from ignite.engine import Engine, Events
from torch import Tensor
from torch.utils.data import IterableDataset

from monai_fss.networks.encoder import PyramidEncoder
from monai_fss.networks.evidence import Evidence
from monai_fss.networks.prototype import MANY_SUPPORTS, Prototype
from monai_fss.networks.views import INPUT_SIZE
from monai_fss.training.episodes import (
    QUERIES,
    class_draws,
    few_shot_pool,
    invented_classes,
    lesion_classes,
    prototype_pool,
)
from monai_fss.training.evidence_pool import EvidencePool
from monai_fss.training.lesions import Lesions
from monai_fss.training.synthetic.draws import Draws
from monai_fss.training.synthetic.textures import texture_bank

# Of the classes and of a batch: for lesions as few-shot classes, and again for the built-in prototype.
LESION_SHARE = 3 / 16
GPU_CLASSES = 48  # drawn at once; a CPU draws one


class GeneratedEpisodes(IterableDataset):
    """Batches of (evidence, mask) for :class:`FewShotDecoder`. Also a handler, to learn the epoch from its trainer.

    Args:
        encoder: encodes the episodes, on the device of ``lesions``.
        lesions: real images to vary, and to take textures from.
        prototype: the built-in prototype, which the decoder learns to read as well.
        classes: invented classes in an epoch. Each holds about 4 MB until the epoch ends.
        steps: batches in an epoch.
        batch_size: examples in a batch.
        seed: with the epoch and the process's rank, fixes all that is drawn.
    """

    def __init__(
        self,
        encoder: PyramidEncoder,
        lesions: Lesions,
        prototype: Prototype,
        classes: int,
        steps: int,
        batch_size: int,
        seed: int = 0,
    ) -> None:
        self.encoder, self.lesions, self.prototype = encoder, lesions, prototype
        self.classes, self.steps, self.batch_size, self.seed = classes, steps, batch_size, seed
        self.epoch = 1

    def attach(self, engine: Engine) -> None:
        """Follow the engine's epoch, so that a resumed run goes on with the episodes that it would have had."""
        engine.add_event_handler(Events.EPOCH_STARTED, lambda: setattr(self, "epoch", engine.state.epoch))

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[tuple[Evidence, Tensor]]:
        seed = hash((self.seed, self.epoch, int(os.environ.get("RANK", 0))))
        device = self.lesions.images.device
        pools = self._pools(seed, device)
        of_lesions = max(round(LESION_SHARE * self.batch_size), 1)
        counts = (max(self.batch_size - 2 * of_lesions, 1), of_lesions, of_lesions)
        generator = torch.Generator(device).manual_seed(seed)
        for step in range(self.steps):
            parts = [
                pool.batch(torch.randint(len(pool), (count,), generator=generator, device=device), step % 8)
                for pool, count in zip(pools, counts, strict=True)
                if len(pool)
            ]
            evidence, masks = zip(*parts, strict=True)
            yield Evidence(*map(torch.cat, zip(*evidence, strict=True))), torch.cat(masks)

    def _pools(self, seed: int, device: torch.device) -> list[EvidencePool]:
        at_once = GPU_CLASSES if device.type == "cuda" else 1
        textures = texture_bank(min(8 * self.classes, 2048), INPUT_SIZE, seed, device, self.lesions.images)

        sums = self.prototype.sums  # prototypes that earlier releases saved hold the built-in one at this weight
        lightened = Prototype.from_sums(sums * (MANY_SUPPORTS / sums.images), keep_sums=False).to(device)

        def invented(seed: int) -> EvidencePool:
            draw, shots = class_draws(at_once, seed, device)
            return few_shot_pool(self.encoder, *invented_classes(draw, textures), draw, shots)

        def disguised(seed: int) -> EvidencePool:
            draw, shots = class_draws(at_once, seed, device)
            return few_shot_pool(self.encoder, *lesion_classes(draw, *self.lesions.vary(draw)), draw, shots)

        def built_in(seed: int) -> EvidencePool:
            draw = Draws([1] * 2 * QUERIES * at_once, INPUT_SIZE, seed, device)
            return prototype_pool(self.encoder, *self.lesions.vary(draw), (self.prototype, lightened)[seed % 2])

        shares = ((invented, 1), (disguised, LESION_SHARE), (built_in, LESION_SHARE))
        return [
            EvidencePool.joined(
                [make(hash((seed, kind, part))) for part in range(max(round(share * self.classes / at_once), 1))]
            )
            for kind, (make, share) in enumerate(shares)
        ]
