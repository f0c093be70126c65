"""Fine-tuning the decoder on a user's own masks, kept only if it wins on supports left out."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from monai.losses import DiceCELoss
from torch import Tensor, nn
from tqdm import trange

from monai_fss.metrics.overlap import compute_dsc
from monai_fss.networks.evidence import Evidence, gather_evidence
from monai_fss.networks.head import head
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.networks.sums import SupportSums
from monai_fss.networks.support_views import Masks, support_views
from monai_fss.support.support_set import SupportSet
from monai_fss.transforms.restore import clean_up, restore_mask

FEWEST_SUPPORTS = 6
MOST_SUPPORTS = 96  # their evidence is held in memory, about 6 MB each
VIEWS = 4  # of each support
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


class _Query(NamedTuple):
    """A support posed as a query: N encoded views, their (N, L, S, S) masks, and a prototype that lacks it."""

    levels: list[Tensor]
    images: Tensor
    masks: Tensor
    prototype: Prototype


def finetune(support: SupportSet, steps: int = 200) -> Tuning:
    """Tune a copy of the decoder on two thirds of the supports with masks, and judge it on the rest.

    If it wins, ``support``'s network uses it from then on, and it is saved with the prototype.
    """
    support.apply()
    keys = [key for key, record in support.selection.kept.items() if record.origin == "mask"][:MOST_SUPPORTS]
    if len(keys) < FEWEST_SUPPORTS:
        return Tuning(kept=False)
    network, judged, trained = support.network, keys[: len(keys) // 3], keys[len(keys) // 3 :]
    # A prototype fits its own supports far too well, so each query meets one that was solved without it.
    tests, rest = _pose(support, judged, support.sums(), augment=False)
    folds = (_pose(support, trained[fold::FOLDS], rest, augment=True)[0] for fold in range(FOLDS))
    tuned = _train(network.decoder, [_example(network, query) for fold in folds for query in fold], steps)
    before, after = (torch.stack([_score(network, each, test) for test in tests]) for each in (network.decoder, tuned))
    gains = after - before
    kept = bool(gains.mean() > max(LEAST_GAIN, gains.std() / len(gains) ** 0.5))
    if kept:
        support.use_decoder(tuned.state_dict())
    return Tuning(kept, float(before.mean()), float(after.mean()), len(tests))


@torch.no_grad()
def _pose(
    support: SupportSet, keys: Sequence[str], sums: SupportSums, augment: bool
) -> tuple[list[_Query], SupportSums]:
    """Take supports out of ``sums``, and return them as queries to what is left, with what is left."""
    network, selection, views = support.network, support.selection, []
    for each in map(support.load, keys):
        sums -= support.share_of(each)
        images, planes = each.tensors(size=None)
        masks = Masks(planes > 0, None) if selection.one_object else Masks(planes, selection.values)
        own = list(support_views(images, masks, network.prototype.scale, augment))
        step = 1 if len(images) == 1 and not network.prototype.tile else -(-len(own) // VIEWS)
        device = network.prototype.readout.device
        views.append([torch.stack(part).to(device) for part in zip(*own[step // 2 :: step][:VIEWS], strict=True)])
    prototype = support.solve(sums)
    return [_Query(network.encode(images), images, masks, prototype) for images, masks in views], sums


@torch.no_grad()
def _example(network: FewShotSegNet, query: _Query) -> tuple[Tensor, ...]:
    """The masks that the decoder should give, then the parts of its `Evidence`."""
    evidence, _ = gather_evidence(query.levels, query.images, query.prototype, network.distilled_head(query.prototype))
    return query.masks, *(part for part in evidence if part is not None)


@torch.enable_grad()
def _train(decoder: nn.Module, examples: Sequence[tuple[Tensor, ...]], steps: int) -> nn.Module:
    masks, *evidence = (torch.cat(parts) for parts in zip(*examples, strict=True))
    tuned = copy.deepcopy(decoder).eval().requires_grad_(True)  # a few images would spoil the batch norms' statistics
    for name, weight in tuned.named_parameters():  # the pixel-level sums hold only for the weights that made them
        weight.requires_grad_(not name.startswith("pixels."))
    optimiser = torch.optim.Adam(tuned.parameters(), LEARNING_RATE)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, steps, pct_start=0.1)
    loss, generator = DiceCELoss(sigmoid=True, smooth_nr=1, smooth_dr=1), torch.Generator().manual_seed(0)
    for _ in trange(steps, desc="Fine-tuning", disable=None, leave=False):
        batch = torch.randperm(len(masks), generator=generator)[:BATCH]
        logits, presence, *_ = tuned(Evidence(*(part[batch] for part in evidence)))
        logits = torch.minimum(logits, presence[..., None, None])
        optimiser.zero_grad()
        loss(logits.flatten(0, 1)[:, None], masks[batch].flatten(0, 1)[:, None]).backward()
        optimiser.step()
        schedule.step()
    return tuned


@torch.no_grad()
def _score(network: FewShotSegNet, decoder: nn.Module, query: _Query) -> Tensor:
    """The DSC of the mask that a user would get with ``decoder``, over all the slices, averaged over the labels."""
    levels, images, masks, prototype = query
    logits = head(levels, images, prototype, decoder, network.distilled_head(prototype)).logits
    cleaned = clean_up(logits.movedim(0, -1).cpu(), prototype.single_object.cpu())
    truth, numbers = (masks > 0.5).transpose(0, 1).cpu(), torch.arange(1, masks.shape[1] + 1)
    found = torch.from_numpy(restore_mask(cleaned, truth.shape[1:], numbers.tolist()))
    return compute_dsc((found == numbers.view(-1, 1, 1, 1))[None], truth[None]).mean()
