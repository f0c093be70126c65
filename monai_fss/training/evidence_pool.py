"""Encoded episodes, kept so that the decoder can learn from each several times."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional as F

from monai_fss.networks.decoder import MAIN
from monai_fss.networks.encoder import PyramidEncoder
from monai_fss.networks.evidence import prior_evidence
from monai_fss.networks.readouts import READOUTS, RIDGES, solve_readouts
from monai_fss.networks.sums import CELLS, cell_shares, cosines, hypercolumns, token_grid
from monai_fss.training.episodes import LABELS, QUERIES, RUN, Episodes, Layout
from monai_fss.training.synthetic.draws import Draws, blur, sample_at

PIXEL_VIEWS = 4  # of the supports, from which the pixels' regression is solved at each step
LEAST_AREA = 0.0003  # of a label in its supports, under which it teaches nothing
NEXT_SLICE_PRIORS = {"pictures": 0.0, "tiles": 0.0, "volumes": 0.15, "drawn": 0.8}  # shares of the examples
FAINTEST = 0.55  # real objects differ from their supports more than generated ones do, and so respond less
ROUGH_PRIORS = {"pictures": 0.06, "tiles": 0.0, "volumes": 0.2, "drawn": 0.15}


class Batch(NamedTuple):
    """G examples, each one label of `RUN` queries, with all of their evidence that no learned weight goes into."""

    supports: Tensor  # (G * PIXEL_VIEWS, 3, S, S)
    support_masks: Tensor  # (G * PIXEL_VIEWS, 1, S, S)
    view: Tensor  # the rest as in `Evidence`, for G * RUN views and one label
    affinity: Tensor
    responses: Tensor
    context: Tensor
    neighbours: Tensor
    prior: Tensor


@dataclass(frozen=True)
class EvidencePool:
    """C classes. Each holds about 6 MB."""

    supports: Tensor  # (C, PIXEL_VIEWS, 3, S, S) uint8
    support_masks: Tensor  # (C, LABELS, PIXEL_VIEWS, S, S) uint8
    views: Tensor  # (C, runs, RUN, 3, S, S) uint8
    affinity: Tensor  # (C, runs, RUN, AFFINITIES, T, T)
    masks: Tensor  # (C, LABELS, runs, RUN, S, S) uint8
    responses: Tensor  # (C, LABELS, runs, RUN, READOUTS, g, g)
    context: Tensor  # (C, LABELS, CONTEXT)
    odds: Tensor  # (C, 3): that an example has its neighbours, the next slice's mask, a rough mask
    weights: Tensor  # (C, LABELS): how often each label is drawn

    @classmethod
    @torch.no_grad()
    def solved(cls, encoder: PyramidEncoder, episodes: Episodes, layout: Layout) -> Self:
        """Solve each class's prototype from its supports, and read its queries with it."""
        classes, levels = len(episodes.shots), encoder(episodes.supports.flatten(0, 1))
        grid, x = list(token_grid(levels)), hypercolumns(levels).unflatten(0, (classes, -1)).flatten(1, 2)
        y = (
            cell_shares(episodes.support_masks.flatten(0, 1), grid)
            .unflatten(0, (classes, -1))
            .transpose(1, 2)
            .flatten(2)
        )
        present = (episodes.support_masks.amax((3, 4)) > 0.5).float().mean(1)
        # Centred first, or a GPU's shortened products would lose the covariance beside the mean.
        mean = x.mean(1, keepdim=True)
        x = x - mean
        xx, xy = x.mT @ x / x.shape[1] + mean.mT * mean, y @ x / x.shape[1] + y.mean(2, keepdim=True) * mean
        y, xy = y.mean(2).unflatten(1, (LABELS, -1)), xy.unflatten(1, (LABELS, -1))
        channels = [level.shape[1] for level in levels]
        weights, offsets, context = solve_readouts(mean[:, 0], xx, y, xy, present, episodes.shots, channels)

        tokens = hypercolumns(encoder(episodes.queries.flatten(0, 1)))
        responses = weights.flatten(1, 2)[:, None] @ tokens.unflatten(0, (classes, -1)).mT
        responses = (responses + offsets.flatten(1)[:, None, :, None]).view(classes, QUERIES, LABELS, READOUTS, *grid)
        affinity = torch.stack([cosines(level) for level in tokens.split(channels, 2)[1::2]], 1)
        area = y.mean(2) * responses.isfinite().flatten(1).all(1, keepdim=True)  # one failed solve would spoil the run
        return cls.of(episodes, layout, responses, context, affinity, (area > LEAST_AREA) & (area < 0.99))

    @classmethod
    def of(
        cls, episodes: Episodes, layout: Layout, responses: Tensor, context: Tensor, affinity: Tensor, usable: Tensor
    ) -> Self:
        """Keep episodes with their (C, QUERIES, LABELS, ...) responses, and the (C, LABELS) labels that are usable."""

        def as_bytes(maps: Tensor) -> Tensor:
            return (255 * maps).round().clamp(0, 255).byte()

        odds = [0.85 * (layout in ("volumes", "drawn")), NEXT_SLICE_PRIORS[layout], ROUGH_PRIORS[layout]]
        return cls(
            as_bytes(episodes.supports[:, :PIXEL_VIEWS]),
            as_bytes(episodes.support_masks[:, :PIXEL_VIEWS]).transpose(1, 2),
            as_bytes(episodes.queries).unflatten(1, (-1, RUN)),
            affinity.nan_to_num().half().unflatten(0, (len(usable), -1, RUN)),
            as_bytes(episodes.masks).transpose(1, 2).unflatten(2, (-1, RUN)),
            responses.half().transpose(1, 2).unflatten(2, (-1, RUN)),
            context,
            context.new_tensor(odds).expand(len(usable), -1),
            usable.float(),
        )

    @classmethod
    def joined(cls, pools: Sequence[Self]) -> Self:
        return cls(*(torch.cat([getattr(pool, field.name) for pool in pools]) for field in fields(cls)))

    def batch(self, draw: Draws, orientation: int) -> tuple[Batch, Tensor]:
        """Return an example for each of the draws' classes, and the queries' (G * RUN, 1, S, S) masks.

        Args:
            draw: of `RUN` images for each class, at half of the view's size.
            orientation: one of the eight of a square.
        """
        picked = torch.multinomial(self.weights.flatten(), draw.classes, True, generator=draw.generator)
        kind, label, run = picked // LABELS, picked % LABELS, draw.index(QUERIES // RUN, shared=True)[::RUN]

        def turned(maps: Tensor) -> Tensor:
            return (maps.flip(-1) if orientation // 4 else maps).rot90(orientation % 4, (-2, -1)).flatten(0, 1)

        context = self.context[kind, label].repeat_interleave(RUN, 0)
        views, masks = turned(self.views[kind, run]) / 255, turned(self.masks[kind, label, run])[:, None] / 255
        responses = self.responses[kind, label, run].float()
        in_volume, from_next, rough = self.odds[kind].repeat_interleave(RUN, 0)[..., None, None].split(1, 1)
        responses[:, :, :RIDGES] = _fainter(responses[:, :, :RIDGES], context, masks, in_volume, draw)
        cells = F.pixel_unshuffle(turned(F.pixel_shuffle(responses[:, :, :MAIN], CELLS)), CELLS)
        responses = torch.cat([cells, turned(responses[:, :, MAIN:])], 1)
        side = responses.shape[-1]
        tokens = turned(torch.arange(side**2, device=kind.device).view(1, side, side)).flatten()
        affinity = self.affinity[kind, run].flatten(0, 1)[:, :, tokens[:, None], tokens].float()
        has_pixels = draw.chance(0.92, shared=True)  # prototypes that earlier releases saved have none
        support_masks = turned(self.support_masks[kind, label])[:, None] / 255 * has_pixels

        runs = cells.unflatten(0, (-1, RUN))
        neighbours = [torch.cat(parts, 1) for parts in ((runs[:, :1], runs[:, :-1]), (runs[:, 1:], runs[:, -1:]))]
        has_neighbours = draw.chance(in_volume, shared=True)
        neighbours = [torch.lerp(cells, each.flatten(0, 1), has_neighbours) for each in neighbours]
        prior = _priors(F.avg_pool2d(views.mean(1, keepdim=True), 2), F.avg_pool2d(masks, 2), draw, from_next, rough)
        evidence = (views, affinity, responses[:, None], context[:, None], torch.stack(neighbours, 1)[:, None], prior)
        return Batch(turned(self.supports[kind]) / 255, support_masks, *evidence), masks


def _fainter(ridges: Tensor, context: Tensor, masks: Tensor, in_volume: Tensor, draw: Draws) -> Tensor:
    """Draw the (G, RUN, RIDGES, g, g) responses of some queries that show their object towards the supports' mean."""
    few, area = context[:, :2, None, None].split(1, 1)
    lost = draw.uniform(0, 1 - FAINTEST, shared=True) * draw.chance(0.6, shared=True)
    lost = lost * few.square().maximum(0.6 * in_volume)  # many supports cover their kind; one volume's slices do not
    shown = masks.amax((1, 2, 3), keepdim=True) > 0.5
    return ridges.flatten(0, 1).lerp(2 * area.square() - 1, lost * shown).view_as(ridges)


def _priors(greys: Tensor, masks: Tensor, draw: Draws, from_next: Tensor, rough: Tensor) -> Tensor:
    """Give some queries the mask of the slice before, as the network might have drawn it, and some a rough guess."""

    def before(maps: Tensor) -> Tensor:
        runs = maps.unflatten(0, (-1, RUN))
        return torch.cat([runs[:, 1:2], runs[:, :-1]], 1).flatten(0, 1)

    def spoilt(maps: Tensor, error: Tensor) -> Tensor:
        moved = sample_at(maps, draw.xy + error * 0.05 * (draw.smooth(4, 2) + 0.4 * draw.smooth(10, 2)), "border")
        level = torch.sigmoid(error * 1.5 * (draw.normal() + draw.smooth(5))).clamp(0.15, 0.85)
        return (blur(moved, 0.5 + 4 * error) > level).float()

    kind = draw.uniform(0, 1)
    exact = prior_evidence(spoilt(before(masks), draw.uniform(0, 0.8) ** 2), greys - before(greys))
    guessed = torch.lerp(masks, before(masks), draw.chance(0.5) * (from_next > 0))
    guessed = prior_evidence(spoilt(guessed, draw.uniform(0.2, 1.5)))
    return exact * (kind < from_next)[:, None] + guessed * (kind > 1 - rough)[:, None]
