"""Predicting by supports that had no masks. They ask for what the spectral step finds, so that helps on a query too."""

from torch import Tensor

from monai_fss.networks.blocks import resize
from monai_fss.networks.head import Prediction
from monai_fss.networks.prototype import mean_embedding
from monai_fss.networks.segnet import FewShotSegNet, to_view
from monai_fss.networks.spectral import SpectralPartition
from monai_fss.networks.sums import hypercolumns

SPECTRAL_WEIGHT = 14  # logits for the whole height of a query's Fiedler map
NEUTRAL_LEVEL = -0.15  # of that map: a threshold of 0 tends to lose an object's thin parts
COSINES = (0.45, 0.75)  # of a query's embedding with the supports': the map counts in full below, and not at all above


def predict(network: FewShotSegNet, images: Tensor) -> Prediction:
    """``network.predict``. The less a query resembles unannotated supports, the more its own spectral mask counts."""
    prototype = network.prototype
    if not prototype.unannotated:
        return network.predict(images)
    views = to_view(images)
    levels = network.encode(views)
    prediction = network.decode(levels, views, prototype)
    logits = prediction.outline
    unlike, alike = COSINES
    cosines = mean_embedding(hypercolumns(levels[-1:]), len(prototype.centre)) @ prototype.centre
    weights = ((alike - cosines) / (alike - unlike)).clamp(0, 1)
    spectral, counts = logits.new_zeros(len(logits), 1, *logits.shape[2:]), weights > 0
    if counts.any():
        fiedler = SpectralPartition()([level[counts] for level in levels], views[counts]).fiedler
        fiedler = fiedler.where(fiedler != 0, -0.5)  # outside the field of view, as low as the rim
        spectral[counts] = resize(fiedler[:, None], list(logits.shape[2:])) - NEUTRAL_LEVEL
    spectral *= SPECTRAL_WEIGHT * weights.view(-1, 1, 1, 1)
    return prediction._replace(
        outline=logits + spectral, presence=prediction.presence + spectral.amax((2, 3)).clamp(min=0)
    )
