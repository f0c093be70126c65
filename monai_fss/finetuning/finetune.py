"""Training a head on a user's own masks, kept only if it wins on what was left out.

Its logits are averaged with the decoder's. It is judged beside a prototype that has not seen those supports either. The
decoder alone answers for labels that are added later.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from tqdm import tqdm

from monai_fss.finetuning.learning import Views, new_head, train
from monai_fss.inference.left_out import pose
from monai_fss.io.sampling import middles
from monai_fss.support.support import Support
from monai_fss.support.support_set import SupportSet

MOST_SUPPORTS, MOST_VOLUMES = 96, 12
VIEWS = 384  # of all the supports together, and at most `MOST_VIEWS` of one slice
MOST_VIEWS = 48
STEPS = 600  # half before the head is judged, and half after it, on all the supports
JUDGED_SLICES = 64  # a third of the supports are left out, but no more once they hold this many slices or views
BLOCKS = 6  # of a lone volume's slices, since a slice beside one that was learnt from would be too easy
LEAST_GAIN = 0.003
LEAST_DOUBTFUL_GAIN = 0.02  # on one or two whole pictures, or on slices of the same patient, which flatter a head


@dataclass(frozen=True)
class Tuning:
    """Whether the tuned head was kept, with the mean DSC before and after on what was ``left_out``."""

    kept: bool
    before: float | None = None
    after: float | None = None
    left_out: str = ""

    def __str__(self) -> str:
        if self.before is None:
            return "Not fine-tuned: that needs masks for two pictures, or for two slices of a volume."
        verdict = "kept" if self.kept else "not kept, as it did not clearly win"
        return f"Fine-tuned head {verdict}: DSC {self.before:.3f} to {self.after:.3f} on {self.left_out} left out."


def finetune(supports: SupportSet, steps: int = STEPS, progress: Callable[[float], object] | None = None) -> Tuning:
    """Train a head on two thirds of the supports with masks, or of a lone volume's slices, and judge it on the rest.

    One that wins learns from those too. Then ``supports``' network uses it, and it is saved with the prototype.

    Args:
        progress: is told the share of the work that is done.
    """
    supports.apply()
    keys = [key for key, record in supports.selection.kept.items() if record.origin == "mask" and key in supports]
    if not keys:
        return Tuning(kept=False)
    first, sums = supports.given(keys[0]), supports.sums()
    slices, most = len(first.pixels), MOST_SUPPORTS if len(first.pixels) == 1 else MOST_VOLUMES
    # Each is read when it is needed, since a hundred large photographs would not fit in memory.
    loaders: list[Callable[[], Support]] = [
        partial(supports.given, keys[index]) for index in middles(len(keys), min(len(keys), most))
    ]
    if len(loaders) > 1:
        cost = slices * (JUDGED_SLICES // 4 if supports.network.prototype.tile else 2)
        count = int(np.clip(len(loaders) // 3, 1, max(JUDGED_SLICES // cost, 1)))
        left_out, counts = f"{count} support{'s' * (count > 1)}", [VIEWS // len(loaders)] * len(loaders)
        for load in loaders[:count]:
            sums -= supports.share_of(load())
    elif first.masks is not None and first.masks.any((1, 2)).sum() > 1:
        some, rest = split_slices(first)
        loaders, count, counts = [lambda: some, lambda: rest], 1, [VIEWS // 3, 2 * VIEWS // 3]
        left_out, sums = f"{len(some.pixels)} of its slices", sums - supports.share_of(first) + supports.share_of(rest)
    else:
        return Tuning(kept=False)

    shown = "{l_bar}{bar}| {elapsed}<{remaining}"
    bar = tqdm(desc="Fine-tuning", total=VIEWS + steps, disable=None, leave=False, bar_format=shown)
    done = 0

    def advance(units: int) -> None:  # encoding a view takes about as long as a step
        nonlocal done
        done += units
        bar.update(min(units, bar.total - bar.n))
        if progress:
            progress(min(done / (VIEWS + steps), 1))

    def viewed(part: slice) -> list[Views]:
        labelled = (supports.labelled(load()) for load in loaders[part])
        return [
            Views.of(supports.network, images, masks, min(share, MOST_VIEWS * len(images)), advance)
            for (images, masks), share in zip(labelled, counts[part], strict=True)
        ]

    with bar, torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        views = Views.joined(viewed(slice(count, None)))
        head = new_head(views, list(supports.labels))
        train(head, views, steps // 2, advance)
        prototype, scores = supports.solve(sums), []
        for prototype.tuned in (None, head):
            scores.append([pose(supports, prototype, load()).dsc for load in loaders[:count]])
        before, after = np.array(scores)
        # Of three or more, the mean gain must also pass its standard error.
        error = (after - before).std(ddof=1) / count**0.5 if count > 2 else 0
        is_doubtful = len(keys) == 1 or (count < 3 and slices == 1 and not prototype.tile)
        least = LEAST_DOUBTFUL_GAIN if is_doubtful else LEAST_GAIN
        if kept := bool((after - before).mean() > max(least, error)):
            train(head, Views.joined([views, *viewed(slice(count))]), steps - steps // 2, advance)
            supports.use_tuned(head.state_dict())
    return Tuning(kept, float(before.mean()), float(after.mean()), left_out)


def split_slices(support: Support) -> tuple[Support, Support]:
    """Return a third of a volume's slices, and the others. Each has some of at least two that are labelled."""
    assert support.masks is not None
    is_left_out, is_marked = np.zeros(len(support.masks), bool), support.masks.any((1, 2))
    for kind in map(np.flatnonzero, (is_marked, ~is_marked)):
        is_left_out[kind] = np.arange(len(kind)) // max(len(kind) // BLOCKS, 1) % 3 == 1
    left_out, rest = (
        replace(support, pixels=support.pixels[part], masks=support.masks[part], whole=None, drawing=None)
        for part in (is_left_out, ~is_left_out)
    )
    return left_out, rest
