"""Which image to label next."""

import math
import random
import time
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch.nn import functional as F

from monai_fss.errors import InputError
from monai_fss.inference.pipeline import Pipeline
from monai_fss.io.folders.sources import Source
from monai_fss.networks.encoder import unit_rgb
from monai_fss.networks.views import to_input_size

NEW_IMAGES = 16  # encoded for one choice, however many there are
POOL = 512  # unlabelled images that a choice is made from
READING_SECONDS = 2.0  # large volumes are slow to read, so fewer of them are looked at


class RandomOrder:
    """Any image."""

    def __init__(self, seed: int | None = None) -> None:
        self._random = random.Random(seed)

    def choose(self, candidates: Sequence[Source], labelled: Sequence[Source]) -> Source:
        """Return one of ``candidates``."""
        return self._random.choice(candidates)


class RepresentativeOrder(RandomOrder):
    """The image that most resembles those which no labelled image resembles yet.

    It chooses from a random pool, which grows by a few images each time.
    """

    def __init__(self, pipeline: Pipeline, seed: int | None = None) -> None:
        super().__init__(seed)
        self._pipeline = pipeline
        self._looks: dict[Source, np.ndarray | None] = {}  # None for an unreadable image

    def choose(self, candidates: Sequence[Source], labelled: Sequence[Source]) -> Source:
        room = POOL - sum(source in self._looks for source in candidates)
        self._look_at(self._unseen(labelled, NEW_IMAGES // 4) + self._unseen(candidates, min(NEW_IMAGES, room)))
        looks = {source: look for source, look in self._looks.items() if look is not None}
        pool, done = ([source for source in group if source in looks] for group in (candidates, labelled))
        if len(pool) < 3:
            return super().choose(candidates, labelled)
        return pool[most_representative(np.stack([looks[source] for source in pool + done]), len(pool))]

    def _unseen(self, sources: Sequence[Source], count: int) -> list[Source]:
        unseen = [source for source in sources if source not in self._looks]
        return self._random.sample(unseen, min(max(count, 0), len(unseen)))

    @torch.no_grad()
    def _look_at(self, sources: Sequence[Source]) -> None:
        images, deadline = {}, time.monotonic() + READING_SECONDS
        for source in sources:
            try:
                image = self._pipeline.load(source)["image"]
                middle = image if image.ndim == 3 else image[..., image.shape[-1] // 2]
                images[source] = to_input_size(unit_rgb(middle[None]))
            except InputError:
                self._looks[source] = None
            if time.monotonic() > deadline:
                break
        if images:
            deepest = self._pipeline.network.encoder(torch.cat(list(images.values())).to(self._pipeline.device))[-1]
            self._looks.update(zip(images, F.normalize(deepest).mean((2, 3)).cpu().numpy(), strict=True))


class LeastConfidentOrder(RandomOrder):
    """The image whose proposal has the lowest confidence, among those that have been segmented so far.

    Each choice segments a few more. A confidence that earlier labels gave is renewed when it is the lowest.
    """

    def __init__(self, pipeline: Pipeline, seed: int | None = None) -> None:
        super().__init__(seed)
        self._pipeline = pipeline
        self._known: dict[Source, tuple[float, str]] = {}  # with the support that gave it

    def note(self, confidences: Mapping[Source, float]) -> None:
        """Take in the confidences of a run over the folder."""
        self._known |= {source: (confidence, "") for source, confidence in confidences.items()}

    def choose(self, candidates: Sequence[Source], labelled: Sequence[Source]) -> Source:
        unseen = [source for source in candidates if source not in self._known]
        deadline = time.monotonic() + READING_SECONDS
        for count, source in enumerate(self._random.sample(unseen, min(NEW_IMAGES, len(unseen)))):
            if count > 1 and time.monotonic() > deadline:
                break
            self._segment(source)
        pool, deadline = [source for source in candidates if source in self._known], time.monotonic() + READING_SECONDS
        while True:
            lowest = min(pool, key=lambda source: self._known[source][0])
            if self._known[lowest][1] == self._pipeline.support.fingerprint or time.monotonic() > deadline:
                return lowest
            self._segment(lowest)

    def _segment(self, source: Source) -> None:
        try:
            confidence = self._pipeline(source).confidence
        except InputError:
            confidence = math.inf
        self._known[source] = confidence, self._pipeline.support.fingerprint


def most_representative(looks: np.ndarray, unlabelled: int) -> int:
    """One step of kernel herding: the row whose label would make the labelled rows most like all of them.

    Args:
        looks: (N, C) descriptions of images.
        unlabelled: how many of the first rows have no label.
    """
    squares = (looks**2).sum(axis=1)
    distances = squares[:unlabelled, None] + squares - 2 * looks[:unlabelled] @ looks.T
    likeness = np.exp(-distances / max(distances.mean(), 1e-9))
    done = len(looks) - unlabelled
    return int(np.argmax(likeness.mean(axis=1) - likeness[:, unlabelled:].sum(axis=1) / (done + 1)))
