"""Making the slices of a volume agree. Logits are (D, L, s, s) and are changed in place, so memory stays small."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from monai_fss.inference.unannotated import predict
from monai_fss.inference.volume_shape import blur, centres, place
from monai_fss.networks.blocks import resize
from monai_fss.networks.earlier.decoder import EarlierDecoder
from monai_fss.networks.head import Prediction
from monai_fss.networks.segnet import FewShotSegNet, to_view
from monai_fss.networks.sums import CELLS, SHAPE_GRID, hypercolumns, token_grid

NEIGHBOUR_WEIGHT = 0.6
MOST_SMOOTHING = 3.0  # in logits
ALIKE_SLICES = (0.3, 0.7)  # the correlations between which a neighbour's vote goes from nothing to its full weight
GOOD_FIT = (0.6, 0.8)  # and the cosines between which the shape's does
SLICES_AT_ONCE = 64
GREY_BINS = 24
GREY_WEIGHT = 0.35
# On a scale from the background's logit, 0, to the object's peak, 1:
FAINTEST = 0.15  # what still counts as evidence for placing the shape
OUTLINE = 0.4  # where the mean of the evidence and the shape is cut
MOST_CHANGE = 3.0  # in logits


def predict_slices(network: FewShotSegNet, slices: Tensor, step: int) -> Iterator[Prediction]:
    """Predict for (D, C, H, W) slices, ``step`` at a time. The decoder also sees how each one's neighbours respond."""
    prototype, parts = network.prototype, (part.contiguous() for part in slices.split(step))
    if prototype.distilled or prototype.unannotated or isinstance(network.decoder, EarlierDecoder):
        yield from (predict(network, part) for part in parts)
        return

    def encoded(part: Tensor) -> tuple[list[Tensor], Tensor, Tensor]:
        levels = network.encode(views := to_view(part))
        return levels, views, prototype(hypercolumns(levels))[:, :, : CELLS**2].unflatten(3, token_grid(levels))

    before, waiting = None, map(encoded, parts)
    own = next(waiting, None)
    while own:
        (levels, views, responses), own = own, next(waiting, None)
        after = own[2][:1] if own else responses[-1:]
        run = torch.cat([responses[:1] if before is None else before, responses, after])
        yield network.decode(levels, views, prototype, neighbours=torch.stack([run[:-2], run[2:]], 2))
        before = responses[-1:]


def smooth_across_slices(logits: Tensor, greys: Tensor) -> None:
    """Average each slice's probabilities with its neighbours', as far as their (D, s, s) pictures are alike.

    A voxel that the network is sure of keeps its class, since an object may lie in one thick slice alone.
    """
    small = greys[:, 2::4, 2::4].flatten(1).float()
    units = F.normalize(small - small.mean(1, keepdim=True), dim=1)
    weights = [0.0, *(NEIGHBOUR_WEIGHT * _ramp((units[1:] * units[:-1]).sum(1), *ALIKE_SLICES)).tolist(), 0.0]
    below = own = logits[0].sigmoid()  # in logits, a sure background would eat into the object beside it
    for index, before in enumerate(logits):
        down, up = weights[index : index + 2]
        above = logits[min(index + 1, len(logits) - 1)].sigmoid()
        mixed = (own + down * below + up * above) / (1 + down + up)
        before += (mixed.logit(1e-6) - before).clamp(-MOST_SMOOTHING, MOST_SMOOTHING)
        below, own = own, above


def follow_shape(logits: Tensor, greys: Tensor, shape: Tensor) -> None:
    """Settle the doubtful voxels by the supports' (L, G, G, G) shape, and by this volume's own grey levels.

    Nothing changes where no object was found, or where the shape cannot be made to fit what was.
    """
    depths, size = centres(len(logits)), logits.shape[-1]
    some = ((centres(min(len(logits), SLICES_AT_ONCE)) + 1) / 2 * len(logits)).long()
    found = _any_label(logits[some])
    if not found.min() < 0 < found.max():
        return
    # From another person's scan the network sees too little of the object, so it is judged against its own peak.
    floor = found[found < 0].median()
    peak = blur(F.adaptive_avg_pool3d(found[None], SHAPE_GRID)).max().clamp(min=0)
    placed = place(shape, ((found - floor) / (peak - floor) - FAINTEST).clamp(0, 1))
    trust = float(_ramp(torch.tensor(placed.fit), *GOOD_FIT))
    if not trust:
        return

    def agreed(found: Tensor, outline: Tensor) -> Tensor:
        return found - floor + (peak - floor) * (outline.sum(1) - 2 * OUTLINE)

    by_grey = _grey_odds(greys[some], agreed(found, placed.on_slices(depths[some], size)) > 0)
    for start in range(0, len(logits), SLICES_AT_ONCE):
        part = slice(start, start + SLICES_AT_ONCE)
        found, outline = _any_label(logits[part]), placed.on_slices(depths[part], size)
        grey = F.avg_pool2d(by_grey[greys[part].long()], 5, 1, 2, count_include_pad=False)
        change = agreed(found, outline) + (peak - floor) * GREY_WEIGHT * grey - found
        chance = (found + trust * change.clamp(-MOST_CHANGE, MOST_CHANGE)).sigmoid()
        shares = (logits[part] + trust * MOST_CHANGE * outline).softmax(1)
        logits[part] = (chance[:, None] * shares).logit(1e-6)


def to_greys(slices: Tensor, size: list[int]) -> Tensor:
    """Return (N, C, S, S) slices, uint8 or float in [0, 1], as (N, *size) uint8 on the CPU."""
    white = 1 if slices.dtype == torch.uint8 else 255
    parts = (part.float().mean(1, keepdim=True) * white for part in slices.split(SLICES_AT_ONCE))
    return torch.cat([resize(part, size)[:, 0].round().clamp(0, 255).byte().cpu() for part in parts])


def _ramp(values: Tensor, low: float, high: float) -> Tensor:
    return ((values - low) / (high - low)).clamp(0, 1)


def _any_label(logits: Tensor) -> Tensor:
    return logits.sigmoid().sum(1).logit(1e-6)


def _grey_odds(greys: Tensor, inside: Tensor) -> Tensor:
    """The log odds, for each of 256 grey levels, of the object against what lies just round it."""
    coarse = F.adaptive_avg_pool3d(inside.float()[None], SHAPE_GRID // 2)
    around = F.interpolate(blur(blur(coarse))[None], inside.shape, mode="trilinear")[0, 0] * ~inside
    levels = torch.arange(256.0)
    kernel = (-((levels - levels[:, None]) * GREY_BINS / 256).square() / 2).exp()
    counts = [torch.bincount(greys.flatten(), side.flatten(), 256).float() for side in (inside.float(), around)]
    within, without = (kernel @ F.normalize(count, p=1, dim=0) + 0.005 for count in counts)
    return (within / without).log().clamp(max=1.5)
