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
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from benchmarks.common import add_checkpoint, argument_parser
from monai_fss.acceleration.encoder import AcceleratedEncoder
from monai_fss.inference.bundle import default_device
from monai_fss.inference.inferer import default_batch_size
from monai_fss.inference.looks import PRESETS
from monai_fss.inference.pipeline import Pipeline
from monai_fss.io.folders.pairing import pair_masks
from monai_fss.io.folders.sources import find_images
from monai_fss.io.images.reading import Scan, read_image
from monai_fss.io.masks.reading import read_mask
from monai_fss.metrics.overlap import compute_dsc
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.networks.sums import SupportSums
from monai_fss.support.support import Support
from monai_fss.support.support_set import SupportSet

FIVE_SETS = {
    "ISIC validation": "isic2017/validation",
    "lungs": "cxr_lungs",
    "polyps": "kvasir_polyps",
    "ultrasound": "busi_ultrasound",
    "nuclei": "wbc",
}
SETS = {**FIVE_SETS, "fetal head": "fetal_head", "retinal vessels": "retina_vessels", "tissue nuclei": "tissue_nuclei"}

Row = Sequence[object]


def few_shot_parser(description: str | None, draws: int) -> argparse.ArgumentParser:
    """A parser with the options of every few-shot benchmark."""
    parser = add_checkpoint(argument_parser(description))
    parser.add_argument("--preset", default="default", choices=list(PRESETS))
    parser.add_argument("--device", default=str(default_device()))
    parser.add_argument("--draws", type=int, default=draws, help="choices of supports to average over")
    parser.add_argument("--queries", type=int, help="score only this many images of each set, for a quick look")
    parser.add_argument("--workers", type=int, help="processes; by default one on the CPU, and eight with a GPU")
    return parser


def add_sets(parser: argparse.ArgumentParser, names: Collection[str]) -> None:
    """Add ``--sets``, which picks among ``names``."""
    parser.add_argument(
        "--sets", nargs="+", choices=list(names), default=list(names), metavar="SET", help="%(choices)s"
    )


def rows_of(work: Callable[..., Iterable[Row]], jobs: Iterable[Any], options: argparse.Namespace) -> Iterator[Row]:
    """Yield the rows of each ``work(job, options)`` in order. One process cannot keep up with a GPU."""
    workers = options.workers or (1 if options.device == "cpu" else 8)
    if workers == 1:
        yield from (row for job in jobs for row in work(job, options))
        return
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), torch.set_num_threads, (2,)) as pool:
        yield from chain.from_iterable(pool.map(functools.partial(_listed, work, options), jobs))


def _listed(work: Callable[..., Iterable[Row]], options: argparse.Namespace, job: Any) -> list[Row]:
    return list(work(job, options))


@dataclass(frozen=True, eq=False)
class Case:
    """An image as a support and as a query, with its (D, H, W) label values at full size."""

    name: str
    scan: Scan
    item: dict[str, Any]
    mask: np.ndarray

    def showing(self, mask: np.ndarray) -> Case:
        """The same image with another, binary, mask."""
        return replace(self, mask=mask * np.uint8(255))


class RememberingEncoder(AcceleratedEncoder):
    """Encodes a view or a tile only once, since on a CPU that is most of the cost of a draw."""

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


class RememberingSupports(SupportSet):
    """Sums a support only once for all the draws that share ``known``. Each takes 20 MB."""

    def __init__(self, network: FewShotSegNet, known: dict[tuple, SupportSums]) -> None:
        super().__init__(network)
        self.known = known

    def _sum(self, support: Support) -> SupportSums:
        if (key := (support.digest, support.origin, self._pixel_weights())) not in self.known:
            self.known[key] = super()._sum(support)
        return self.known[key]


class Runner:
    """The bundle's pipeline, taught again and again."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        keys = {key: value for key, value in vars(options).items() if key in ("preset", "device", "checkpoint")}
        self.pipeline = Pipeline.from_bundle(**keys)
        self.pipeline.support.checker = None
        self._sums: dict[tuple, SupportSums] = {}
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
            scan = read_image(image)
            cases.append(Case(image.name, scan, self.pipeline.load(image), read_mask(mask, scan.geometry)))
        return cases

    def read_binary(self, name: str) -> list[Case]:
        """Read one of `SETS`. Its object is its highest value, which leaves out the cytoplasm round nuclei."""
        cases = self.read(SETS[name])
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
        support = RememberingSupports(self.network, self._sums)
        for case in supports:
            support.add(case.name, case.scan, **(hint(case) if hint else {"mask": case.mask}))
        support.apply()
        self.pipeline.support.labels = support.labels
        return support

    def segment(self, queries: Sequence[Case]) -> Iterator[np.ndarray]:
        """Yield each query's (D, H, W) mask."""
        step = default_batch_size(self.network)
        for start in range(0, len(queries), step):
            for item in self.pipeline.predict([case.item for case in queries[start : start + step]]):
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
