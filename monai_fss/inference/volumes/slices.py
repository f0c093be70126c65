"""Running the network over a volume's slices."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from monai_fss.inference.unannotated import predict
from monai_fss.networks.head import Prediction
from monai_fss.networks.prototype import mean_embedding
from monai_fss.networks.segnet import FewShotSegNet, to_view
from monai_fss.networks.sums import CELLS, hypercolumns, token_grid


class Responses(NamedTuple):
    """What a prototype makes of N slices before the decoder does. Unlike logits, these compare across slices."""

    cells: Tensor  # (N, L, CELLS ** 2, g, g), the main response: near 1 on the supports' object and -1 off it
    cosines: Tensor  # (N,) of each slice's embedding with the supports'


def predict_slices(network: FewShotSegNet, slices: Tensor, step: int) -> Iterator[tuple[Prediction, Responses | None]]:
    """Predict for (D, C, H, W) slices, ``step`` at a time. The decoder also sees how each one's neighbours respond.

    A prototype that was made with no masks sees each slice as a picture, and gives no responses.
    """
    prototype, parts = network.prototype, (part.contiguous() for part in slices.split(step))
    if prototype.distilled or prototype.unannotated:
        yield from ((predict(network, part), None) for part in parts)
        return

    def encoded(part: Tensor) -> tuple[list[Tensor], Tensor, Responses]:
        tokens = hypercolumns(levels := network.encode(views := to_view(part)))
        cells = prototype(tokens)[:, :, : CELLS**2].unflatten(3, token_grid(levels))
        return levels, views, Responses(cells, mean_embedding(tokens, len(prototype.centre)) @ prototype.centre)

    before, waiting = None, map(encoded, parts)
    own = next(waiting, None)
    while own:
        (levels, views, responses), own = own, next(waiting, None)
        cells = responses.cells
        run = torch.cat([cells[:1] if before is None else before, cells, own[2].cells[:1] if own else cells[-1:]])
        yield network.decode(levels, views, prototype, neighbours=torch.stack([run[:-2], run[2:]], 2)), responses
        before = cells[-1:]
