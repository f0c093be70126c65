"""The built-in dermoscopy prototype beside a user's supports: they add to it, defer to it, or replace it.

They add to it if there is one label, the images look like dermoscopy, and their masks keep the lesions that it sees
clearly. Lesions in unusual dermoscopy, such as of a nail, defer to it: they serve only the queries that resemble them,
with no close view or pixel-level evidence. Any other support replaces it.
"""

import functools
import math
from collections.abc import Collection
from statistics import mean, median
from typing import NamedTuple

from torch.nn import functional as F

from monai_fss.networks.evidence import main_response, standardise
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.networks.sums import SupportSums, hypercolumns, token_grid
from monai_fss.networks.views import INPUT_SIZE
from monai_fss.support.prototype_file import SavedPrototype
from monai_fss.support.support import Support

# People correct the hardest images, which say little of the usual ones, so the built-in prototype must not give way.
BUILT_IN_WEIGHT = 200  # in supports
FOUND_WEIGHT = 0.05  # of a spectral mask beside the built-in prototype, which outlines skin better than that does
SKIN_DISTANCE = 0.96  # some blood cells lie at 1
ODD_SKIN_DISTANCE = 1.5  # dermoscopy of a nail or a lip lies at up to 1.35
MIN_CONTRAST = 0.6
MAX_OMITTED = 0.3
LESION_RESPONSE, CLEAR_RESPONSE = 0.3, 0.7  # on the ridge's scale, from -1 for background to 1 for object


class Statistics(NamedTuple):
    """How well the built-in prototype explains one support."""

    has_object: bool = True
    distance: float = math.inf  # of its image from dermoscopy; infinite where the prototype could not explain it anyway
    contrast: float = 0.0  # the standardised response inside the mask less outside; high even for a faint lesion
    clarity: float = 0.0  # from 0 to 1, how clearly the prototype sees a lesion in the image
    omitted: float = 0.0  # the share of that lesion which the mask leaves out


class Blend(NamedTuple):
    """The built-in prototype's part in the one that is used."""

    added: bool  # whether its sums are added to the supports'
    weight: float  # of its sums, in images, whether they are added now or are part of a saved prototype
    defers: bool  # whether it answers for the queries that are more like its own images

    def support_weight(self, is_spectral: bool) -> float:
        """The supports are scaled, and not the built-in sums, which must still give the built-in read-outs."""
        return self.weight / BUILT_IN_WEIGHT * (FOUND_WEIGHT if is_spectral else 1) if self.weight else 1

    def note(self, has_supports: bool) -> str:
        """Say so to the user."""
        role = "serves alone" if not has_supports else "is combined with the supports" if self.added else "is not used"
        role = "serves only images that are more like its own than like the supports" if self.defers else role
        return f"The built-in dermoscopy prototype {role}."


class BuiltIn:
    """The prototype that a network came with. Only one of a single label that kept its sums can be added to."""

    def __init__(self, prototype: Prototype) -> None:
        self.prototype = prototype
        self._weight = float(prototype.get_buffer("sum_weight"))

    @functools.cached_property
    def sums(self) -> SupportSums:
        """The sums that it was solved from."""
        return self.prototype.sums

    def measure(self, network: FewShotSegNet, support: Support) -> Statistics:
        """Compare a support that has its masks with the prototype's response to it."""
        if not self._weight or max(len(self.prototype.values), len(support.pixels), len(support.values)) > 1:
            return Statistics(bool(support.values))
        image, mask = support.tensors(self.prototype.readout.device)
        levels = network.encode(F.adaptive_avg_pool2d(image.float() / 255, INPUT_SIZE))
        tokens = hypercolumns(levels)
        response = main_response(self.prototype(tokens)[0].unflatten(2, token_grid(levels)))[0, 0]
        mask = F.adaptive_avg_pool2d((mask > 0).float(), (response.shape[0], response.shape[1]))[0, 0]
        standard, lesion = standardise(response, 0.01), (response - LESION_RESPONSE).clamp(min=0)
        inside, outside = ((standard * side).sum() / side.sum().clamp(min=1) for side in (mask, 1 - mask))
        clarity = (lesion.max() / (CLEAR_RESPONSE - LESION_RESPONSE)).clamp(max=1)
        omitted = (lesion * (1 - mask)).sum() / lesion.sum().clamp(min=1e-6)
        numbers = self.prototype.distance(tokens), inside - outside, clarity, omitted
        return Statistics(bool(support.values), *map(float, numbers))

    def blend(self, supports: Collection[Statistics], labels: int, saved: SavedPrototype | None) -> Blend:
        """Choose its part beside these supports. A saved prototype has chosen already."""
        if saved is not None:
            return Blend(False, saved.built_in_weight, saved.defers and labels == 1 and not saved.built_in_weight)
        marks_lesions = labels == 1 and _marks_lesions(supports)
        if not supports or (marks_lesions and is_skin(supports)):
            return Blend(True, self._weight, False)
        # They could be lesions in unusual dermoscopy. Only each query can then tell.
        return Blend(False, 0.0, marks_lesions and is_skin(supports, ODD_SKIN_DISTANCE))

    def share(self, prototype: Prototype, blend: Blend, images: float) -> None:
        """Have the distilled head answer for the built-in part of a ``prototype`` that weighs ``images``."""
        if self.prototype.distilled:
            prototype.built_in_share, prototype.defers = blend.weight / images, blend.defers
            prototype.defers &= not prototype.tile  # a tile is no photograph of a lesion
            if prototype.defers:  # the distilled head answers only for whole views, and by their tokens
                prototype.close = 1.0
                prototype.pixel_readout.zero_()
                prototype.pixel_context.zero_()


def is_skin(supports: Collection[Statistics], within: float = SKIN_DISTANCE) -> bool:
    """Whether these supports are dermoscopy."""
    return bool(supports) and median(support.distance for support in supports) <= within


def _marks_lesions(supports: Collection[Statistics]) -> bool:
    """A correction may overlap the built-in prototype's mask hardly at all, but it keeps a lesion that is clear."""
    objects = [support for support in supports if support.has_object]
    if not objects:
        return True
    # One image is little evidence of another object, so the count starts with a clear lesion that was marked whole.
    omitted = sum(each.clarity * each.omitted for each in objects) / (1 + sum(each.clarity for each in objects))
    return omitted < MAX_OMITTED and mean(each.contrast for each in objects) >= MIN_CONTRAST
