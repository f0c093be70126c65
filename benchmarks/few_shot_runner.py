"""What the few-shot benchmarks share: data sets read once, and the bundle's pipeline with supports that change."""

import argparse
import functools
import hashlib
import multiprocessing
import random
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from benchmarks.common import argument_parser
from monai_fss.acceleration.encoder import AcceleratedEncoder
from monai_fss.inference.bundle import default_device
from monai_fss.inference.looks import PRESETS
from monai_fss.inference.pipeline import Pipeline
from monai_fss.io.folders.pairing import pair_masks
from monai_fss.io.folders.sources import find_images
from monai_fss.io.images.reading import Scan, read_image
from monai_fss.io.masks.reading import read_mask
from monai_fss.metrics.overlap import compute_dsc
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.views import SUPPORT_SIZE
from monai_fss.support.support_set import SupportSet

FIVE_SETS = {
    "ISIC validation": "isic2017/validation",
    "lungs": "cxr_lungs",
    "polyps": "kvasir_polyps",
    "ultrasound": "busi_ultrasound",
    "nuclei": "wbc",
}


def few_shot_parser(description: str | None, draws: int) -> argparse.ArgumentParser:
    """A parser with the options of every few-shot benchmark."""
    parser = argument_parser(description)
    parser.add_argument("--preset", default="default", choices=list(PRESETS))
    parser.add_argument("--device", default=str(default_device()))
    parser.add_argument("--draws", type=int, default=draws, help="choices of supports to average over")
    parser.add_argument("--queries", type=int, help="score only this many images of each set, for a quick look")
    parser.add_argument("--workers", type=int, help="processes; by default one on the CPU, and eight with a GPU")
    return parser


def each(work: Callable[..., Any], jobs: Iterable[Any], options: argparse.Namespace) -> Iterator[Any]:
    """Yield ``work(job, options)`` in order. One process cannot restore masks as fast as a GPU makes them."""
    workers = options.workers or (1 if options.device == "cpu" else 8)
    work = functools.partial(work, options=options)
    if workers == 1:
        yield from map(work, jobs)
        return
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), torch.set_num_threads, (2,)) as pool:
        yield from pool.map(work, jobs)


@dataclass(frozen=True, eq=False)
class Case:
    """An image as a support and as a query, with its (D, H, W) label values at full size."""

    name: str
    scan: Scan
    item: dict[str, Any]
    mask: np.ndarray

    def showing(self, mask: np.ndarray) -> "Case":
        """The same image with another, binary, mask."""
        return replace(self, mask=mask * np.uint8(255))


class RememberingEncoder(AcceleratedEncoder):
    """Encodes an image only once, since on a CPU that is nearly all the cost of a draw."""

    capacity = 2000  # about 3 GB, for all the runners of a process
    known: ClassVar[OrderedDict[tuple, list[torch.Tensor]]] = OrderedDict()

    def forward(self, images: torch.Tensor, levels: int = 4) -> list[torch.Tensor]:
        keys = [(hashlib.sha1(image.contiguous().numpy()).digest(), levels, self.fast) for image in images]
        if new := [index for index, key in enumerate(keys) if key not in self.known]:
            for index, *features in zip(new, *super().forward(images[new], levels), strict=True):
                self.known[keys[index]] = features
        found = [self.known[key] for key in keys]
        for key in keys:
            self.known.move_to_end(key)
        while len(self.known) > self.capacity:
            self.known.popitem(last=False)
        return [torch.stack(level) for level in zip(*found, strict=True)]


class Runner:
    """The bundle's pipeline, taught again and again."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.pipeline = Pipeline.from_bundle(preset=options.preset, device=options.device)
        self.network = self.pipeline.network
        self._shipped = self.network.prototype, self.network.decoder
        if options.device == "cpu":
            self.network.encoder = RememberingEncoder()

    def read(self, images: str, masks: str | None = None) -> list[Case]:
        """Read a data set in order of name: a folder with ``images`` and ``masks``, or the two folders."""
        root: Path = self.options.data
        sources = find_images(root / images if masks else root / images / "images").sources
        cases = []
        for image, mask in pair_masks(sources, root / (masks or images)).pairs.items():
            scan = read_image(image, SUPPORT_SIZE)
            cases.append(Case(image.name, scan, self.pipeline.load(image), read_mask(mask, scan.geometry)))
        return cases

    def read_binary(self, name: str) -> list[Case]:
        """Read one of `FIVE_SETS`. Its object is its highest value, which leaves out the cytoplasm round nuclei."""
        cases = self.read(FIVE_SETS[name])
        highest = max(case.mask.max() for case in cases)
        return [case.showing(case.mask == highest) for case in cases]

    def draws(self, cases: Sequence[Case], shots: int) -> Iterator[tuple[list[Case], list[Case]]]:
        """Yield the supports and the queries of each draw."""
        order = random.Random(0).sample(range(len(cases)), len(cases))
        scored = order[-self.options.queries :] if self.options.queries else order
        for draw in range(self.options.draws):
            chosen = [order[(draw * shots + shot) % len(cases)] for shot in range(shots)]
            yield [cases[index] for index in chosen], [cases[index] for index in scored if index not in chosen]

    def teach(
        self, supports: Iterable[Case], hint: Callable[[Case], dict] | None = None, alone: bool = False
    ) -> SupportSet:
        """Make ``supports`` the only ones. ``hint`` replaces their masks; ``alone`` blanks the built-in prototype."""
        self.network.prototype, self.network.decoder = self._shipped
        if alone:
            self.network.prototype = Prototype().to(self.pipeline.device)
        support = SupportSet(self.network)
        for case in supports:
            support.add(case.name, case.scan, **(hint(case) if hint else {"mask": case.mask}))
        support.apply()
        self.pipeline.support.labels = support.labels
        return support

    def segment(self, queries: Sequence[Case]) -> Iterator[np.ndarray]:
        """Yield each query's (D, H, W) mask."""
        for start in range(0, len(queries), 32):
            for item in self.pipeline.predict([case.item for case in queries[start : start + 32]]):
                yield self.pipeline.finish(item).slices

    def score(self, queries: Sequence[Case]) -> float:
        """The mean DSC of ``queries``, labels merged."""
        return float(np.mean([dsc(mask, case.mask) for mask, case in zip(self.segment(queries), queries, strict=True)]))

    def protocol(self, cases: Sequence[Case], shots: int, **teaching: Any) -> list[float]:
        """The mean DSC of each draw."""
        scores = []
        for supports, queries in self.draws(cases, shots):
            self.teach(supports, **teaching)
            scores.append(self.score(queries))
        return scores


def dsc(predicted: np.ndarray, true: np.ndarray, labels: Collection[int] = ()) -> float:
    """The mean DSC of several ``labels``, or else that of the non-zero pixels."""
    if len(labels) > 1:
        return float(np.mean([dsc(predicted == value, true == value) for value in labels]))
    return float(compute_dsc(*(torch.from_numpy(mask != 0)[None, None] for mask in (predicted, true))))
