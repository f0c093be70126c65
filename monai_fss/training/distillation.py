"""Distilling into a :class:`DistilledHead` what the whole encoder and the built-in prototype say of an image."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from tqdm import trange

from monai_fss.networks.distilled import DISTILLED_LEVELS, DistilledHead
from monai_fss.networks.encoder import PyramidEncoder
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.ridge import solve_ridge
from monai_fss.networks.sums import CELLS, cell_shares, hypercolumns
from monai_fss.networks.views import INPUT_SIZE
from monai_fss.training.lesions import Lesions
from monai_fss.training.synthetic.camera import photograph, reframe, sharpen
from monai_fss.training.synthetic.draws import Draws
from monai_fss.training.synthetic.lesions import disguise
from monai_fss.training.synthetic.objects import draw_objects
from monai_fss.training.synthetic.skin import lesion_image
from monai_fss.training.synthetic.textures import texture_bank

FEWEST_PICTURES = 1000
AT_ONCE = 16
BATCH = 8
LEARNING_RATE = 2e-3
MASK_SHARE = 0.5  # of a varied lesion's own mask in the main response that is taught; the rest is the prototype's
MAIN_WEIGHT = 3  # of the main response in the loss, against each of the others
PENALTY = 1e-3  # of the ridge regressions, as a share of their inputs' mean variance
DRAWN_SKIN_DISTANCE = 0.6  # that of most real skin; the whole encoder is in doubt about the demo's


class _Examples(NamedTuple):
    """Images to ask about. Those that are not skin teach only what is unlike it."""

    images: Tensor
    masks: Tensor | None = None
    is_skin: bool = True
    farthest: float = torch.inf


class _Answers(NamedTuple):
    """What the head sees of N images, and what it should say. Each image takes 0.5 MB."""

    tokens: Tensor  # (N, T, D)
    responses: Tensor  # (N, READOUTS, T)
    affinity: Tensor  # (N, T, T)


def distil_head(
    encoder: PyramidEncoder, lesions: Lesions, prototype: Prototype, views: float, steps: int, seed: int
) -> DistilledHead | None:
    """Return a head for ``prototype``, distilled in ``steps`` on about ``views`` new images for each real one.

    There is none for too few real images, or for an encoder whose levels lie on different grids.
    """
    grids = {level.shape[2:] for level in encoder(lesions.pictures[:1])}
    if len(lesions.pictures) < FEWEST_PICTURES or len(grids) > 1:
        return None
    device = lesions.images.device
    prototype = prototype.to(device)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        head = DistilledHead(encoder.channels).to(device)
        skin, embeddings, distances = _ask(encoder, lesions, prototype, round(views * len(lesions.pictures)), seed)
        _solve(head, skin, embeddings, distances)
        _train(head, skin, steps)
    head.adopt(prototype)
    return head.eval()


@torch.no_grad()
def _ask(
    encoder: PyramidEncoder, lesions: Lesions, prototype: Prototype, count: int, seed: int
) -> tuple[list[_Answers], Tensor, Tensor]:
    """Return the answers for each skin image, and every image's mean token with its distance from the prototype."""
    size = sum(encoder.channels[:DISTILLED_LEVELS])
    textures = texture_bank(min(count, 512), INPUT_SIZE, seed, lesions.images.device, lesions.images)
    skin: list[_Answers] = []
    embeddings, distances = [], []
    for number in trange(max(count // (2 * AT_ONCE), 1), desc="Asking the whole encoder", disable=None):
        for images, masks, is_skin, farthest in _examples(lesions, textures, hash((seed, number, 1))):
            levels = encoder(images)
            tokens = hypercolumns(levels)
            embeddings.append(tokens[:, :, :size].mean(1))
            distances.append(prototype.distance(tokens).clamp(max=farthest))
            if not is_skin:
                continue
            responses, _, affinity, _ = prototype.read(tokens)
            if masks is not None:
                shares = cell_shares(masks, levels[0].shape[2:]).flatten(2)
                responses[:, 0, : CELLS**2].lerp_(2 * shares - 1, MASK_SHARE)
            parts = (tokens[:, :, :size], responses[:, 0], affinity)
            skin += map(_Answers, *(part.half() for part in parts), strict=True)
    return skin, torch.cat(embeddings), torch.cat(distances)


def _examples(lesions: Lesions, textures: Tensor, seed: int) -> Iterator[_Examples]:
    device = lesions.images.device
    draw, few = (Draws([1] * count, INPUT_SIZE, seed + count, device) for count in (AT_ONCE, AT_ONCE // 4))
    yield _Examples(reframe(lesions.pictures[draw.index(len(lesions.pictures))] / 255, draw))
    images, masks = lesions.vary(draw)
    yield _Examples(sharpen(images, draw, 0.3), masks)
    yield _Examples(photograph(*draw_objects(few, textures, 1), few)[0], is_skin=False)
    yield _Examples(disguise(images[: few.classes], masks[: few.classes], few)[0][::2], is_skin=False)
    drawn = torch.from_numpy(lesion_image(seed, INPUT_SIZE)[0]).permute(2, 0, 1)[None]
    yield _Examples(drawn.to(device), farthest=DRAWN_SKIN_DISTANCE)


@torch.no_grad()
def _solve(head: DistilledHead, skin: list[_Answers], embeddings: Tensor, distances: Tensor) -> None:
    """Set all that needs no gradient, so that an untrained head answers with a linear guess."""
    some = _stacked(skin[:: -(-len(skin) // 400)])
    tokens, responses = some.tokens.flatten(0, 1), some.responses.transpose(1, 2).flatten(0, 1)
    head.mean, head.spread, head.scale = tokens.mean(0), tokens.std(0), responses.std(0)
    _ridge(head.linear, tokens, responses)
    _ridge(head.distance, embeddings, distances[:, None])
    for parameter in head.correction.parameters():
        parameter.zero_()


def _ridge(layer: nn.Linear, inputs: Tensor, targets: Tensor) -> None:
    centred = inputs - inputs.mean(0)
    xx, yx = (centred.T @ centred).double(), (targets.T @ centred).double()
    layer.weight.copy_(solve_ridge(xx, yx, PENALTY * float(xx.diagonal().mean())))
    layer.bias.copy_(targets.mean(0) - layer.weight @ inputs.mean(0))


@torch.enable_grad()
def _train(head: DistilledHead, skin: list[_Answers], steps: int) -> None:
    optimiser = torch.optim.AdamW(head.parameters(), LEARNING_RATE, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimiser, lambda step: min(20 * (step + 1), steps - step) / steps)
    weights = head.scale[:, None] ** -2
    weights[: CELLS**2] *= MAIN_WEIGHT
    for _ in trange(steps, desc="Distilling", disable=None):
        answers = _stacked([skin[index] for index in torch.randint(len(skin), (BATCH,))])
        responses, _, affinity, _ = head.read(answers.tokens)
        missed = weights * (responses[:, 0] - answers.responses).square()
        optimiser.zero_grad()
        (missed.mean() + F.mse_loss(affinity, answers.affinity)).backward()
        optimiser.step()
        schedule.step()


def _stacked(answers: list[_Answers]) -> _Answers:
    return _Answers(*(torch.stack(part).float() for part in zip(*answers, strict=True)))
