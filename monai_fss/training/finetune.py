"""Fine-tuning the decoder on a user's own masks, kept only if it wins on supports left out."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from monai.losses import DiceCELoss
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import trange

from monai_fss.inference.support import SupportSet
from monai_fss.inference.support_files import Loader
from monai_fss.inference.support_lesson import Lesson
from monai_fss.metrics.overlap import compute_dsc
from monai_fss.networks.encoder import unit_rgb
from monai_fss.networks.evidence import Evidence, gather_evidence
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.sums import SupportSums
from monai_fss.networks.views import support_views, to_input_size

FEWEST_SUPPORTS = 6
MOST_SUPPORTS = 96  # their evidence is held in memory, about 3 MB each
SLICES = 4  # of each volume
FOLDS = 4
BATCH = 8
LEARNING_RATE = 5e-4
LEAST_GAIN = 0.003


@dataclass(frozen=True)
class Tuning:
    """Whether the tuned decoder was kept, with the mean DSC before and after on the ``left_out`` supports."""

    kept: bool
    before: float | None = None
    after: float | None = None
    left_out: int = 0

    def __str__(self) -> str:
        if self.before is None:
            return f"Not fine-tuned: that needs at least {FEWEST_SUPPORTS} supports with masks."
        verdict = "kept" if self.kept else "not kept, as it did not clearly win"
        scores = f"DSC {self.before:.3f} to {self.after:.3f} on {self.left_out} supports left out"
        return f"Fine-tuned decoder {verdict}: {scores}."


class _Queries(NamedTuple):
    """Supports posed as queries: what the decoder sees, and the (B, L, s, s) masks that it should give."""

    evidence: Evidence
    masks: Tensor


def finetune(support: SupportSet, steps: int = 200) -> Tuning:
    """Tune a copy of the decoder on two thirds of the supports with masks, and judge it on the rest.

    If it wins, ``support``'s network uses it from then on, and it is saved with the prototype.
    """
    support.apply()
    loaders = [load for facts, load in support.samples() if facts.origin == "mask"][:MOST_SUPPORTS]
    if len(loaders) < FEWEST_SUPPORTS:
        return Tuning(kept=False)
    cut = len(loaders) // 3
    judged, taught = loaders[:cut], loaders[cut:]
    # A prototype fits its own supports far too well, so each query meets one that was solved without it.
    tests, rest = _pose(support, judged, support.sums().sums, augment=False)
    folds = [_pose(support, taught[fold::FOLDS], rest, augment=True)[0] for fold in range(FOLDS)]
    decoder = support.network.decoder
    tuned = _train(decoder, [queries for fold in folds for queries in fold], steps)
    before, after = _scores(decoder, tests), _scores(tuned, tests)
    gains = after - before
    kept = bool(gains.mean() > max(LEAST_GAIN, gains.std() / len(gains) ** 0.5))
    if kept:
        support.use_decoder(tuned.state_dict())
    return Tuning(kept, float(before.mean()), float(after.mean()), len(tests))


@torch.no_grad()
def _pose(
    support: SupportSet, loaders: Sequence[Loader], sums: SupportSums, augment: bool
) -> tuple[list[_Queries], SupportSums]:
    """Take supports out of ``sums``, and return them as queries to what is left, with what is left."""
    network, views = support.network, []
    for load in loaders:
        lesson = Lesson.of(network, load())
        share, masks = support.share_of(lesson)
        sums -= share.sums
        step = -(-len(masks) // SLICES)
        images, masks = unit_rgb(lesson.images[step // 2 :: step]), masks[step // 2 :: step]
        is_varied = augment and len(images) == 1
        images, masks = support_views(images, masks) if is_varied else (to_input_size(images), to_input_size(masks))
        views.append((images, F.avg_pool2d(masks, 2)))
    prototype = Prototype.from_sums(sums, keep_sums=False).to(network.prototype.readout.device)
    return [_Queries(gather_evidence(network.encode(x), x, prototype)[0], masks) for x, masks in views], sums


@torch.enable_grad()
def _train(decoder: nn.Module, queries: Sequence[_Queries], steps: int) -> nn.Module:
    evidence = [torch.cat(parts) for parts in zip(*(query.evidence for query in queries), strict=True)]
    masks = torch.cat([query.masks for query in queries])
    tuned = copy.deepcopy(decoder).eval().requires_grad_(True)  # a few images would spoil the batch norms' statistics
    optimiser = torch.optim.Adam(tuned.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, steps, pct_start=0.1)
    loss, generator = DiceCELoss(sigmoid=True, smooth_nr=1, smooth_dr=1), torch.Generator().manual_seed(0)
    for _ in trange(steps, desc="Fine-tuning", disable=None, leave=False):
        batch = torch.randperm(len(masks), generator=generator)[:BATCH]
        logits = tuned(Evidence(*(part[batch] for part in evidence)))
        optimiser.zero_grad()
        loss(logits.flatten(0, 1)[:, None], masks[batch].flatten(0, 1)[:, None]).backward()
        optimiser.step()
        schedule.step()
    return tuned


@torch.no_grad()
def _scores(decoder: nn.Module, tests: Sequence[_Queries]) -> Tensor:
    """Each support's DSC, over all its slices, averaged over the labels."""
    pairs = (((decoder(test.evidence) > 0).transpose(0, 1), (test.masks > 0.5).transpose(0, 1)) for test in tests)
    return torch.stack([compute_dsc(predicted[None], true[None]).mean() for predicted, true in pairs])
