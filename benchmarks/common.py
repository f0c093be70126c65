"""What the benchmarks share: options, data sets, a pipeline whose supports change, timing and Markdown tables."""

import argparse
import functools
import hashlib
import multiprocessing
import os
import random
import statistics
import subprocess
import sys
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch

from monai_fss.acceleration.encoder import AcceleratedEncoder
from monai_fss.inference.bundle import bundle_root, default_device
from monai_fss.inference.inferer import default_batch_size
from monai_fss.inference.looks import PRESETS
from monai_fss.inference.pipeline import Pipeline
from monai_fss.io.folders.pairing import pair_masks
from monai_fss.io.folders.sources import Source, find_images
from monai_fss.io.formats import stem
from monai_fss.io.images.reading import Scan, read_image
from monai_fss.io.masks.reading import read_mask
from monai_fss.metrics.overlap import compute_dsc
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.networks.sums import SupportSums
from monai_fss.support.support import Support
from monai_fss.support.support_set import SupportSet

YARDSTICK_MODEL = "vit_small_patch14_reg4_dinov2.lvd142m"
COMMAND = ("-c", "import sys; from monai_fss.cli import main; sys.exit(main())")  # for python, in place of monai-fss

PH2 = "ph2/PH2Dataset"
FIVE_SETS = {
    "isic": "isic2017/validation",
    "lungs": "cxr_lungs",
    "polyps": "kvasir_polyps",
    "ultrasound": "busi_ultrasound",
    "blood": "wbc",
}
SETS = {**FIVE_SETS, "fetal_head": "fetal_head", "vessels": "retina_vessels", "nuclei": "tissue_nuclei"}
SEEN_IN_TRAINING = {"validation44"}  # ISIC's train613 shows the same lesion

Row = Sequence[object]


def add_data(parser: argparse.ArgumentParser) -> None:
    """Add ``--data``."""
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="folder of the public data sets")


def add_model(parser: argparse.ArgumentParser) -> None:
    """Add ``--data``, and the bundle's keys ``--checkpoint`` and ``--preset``."""
    add_data(parser)
    shipped = bundle_root() / "models" / "model.pt"
    parser.add_argument("--checkpoint", type=Path, default=shipped, help="weights, in place of the shipped ones")
    parser.add_argument("--preset", default="default", choices=list(PRESETS))


def add_protocol(parser: argparse.ArgumentParser, draws: int | None) -> None:
    """Add what `Runner` and `rows_of` read."""
    add_model(parser)
    parser.add_argument("--device", default=str(default_device()))
    parser.add_argument("--draws", type=int, default=draws, help="choices of supports to average over")
    parser.add_argument("--queries", type=int, help="score only this many images of each set, for a quick look")
    parser.add_argument("--workers", type=int, help="processes; by default one on the CPU, and eight with a GPU")


def add_choices(parser: argparse.ArgumentParser, option: str, names: Iterable[str], default: Iterable[str]) -> None:
    """Add an option that picks any of ``names``."""
    picked = list(default)
    told = "%(choices)s" + f" (default: {' '.join(picked)})" * bool(picked)
    parser.add_argument(option, nargs="+", choices=list(names), default=picked, metavar="NAME", help=told)


def pairs_in(folder: Path, masks: Path | None = None) -> list[tuple[Source, Source]]:
    """A data set's images and masks in order of name, without any image that the shipped weights have seen."""
    pairs = pair_masks(find_images(folder).sources, masks or folder).pairs
    return [(image, mask) for image, mask in pairs.items() if stem(image.files[0].name) not in SEEN_IN_TRAINING]


def link_pairs(pairs: Iterable[tuple[Source, Source]], folder: Path) -> Path:
    """Fill ``folder`` with ``images`` and ``masks``, as links."""
    for pair in pairs:
        for part, source in zip(("images", "masks"), pair, strict=True):
            (folder / part).mkdir(parents=True, exist_ok=True)
            (folder / part / source.files[0].name).symlink_to(source.files[0].resolve())
    return folder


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
        """Read a data set in order of name: one folder with its images and masks, or the two folders."""
        root: Path = self.options.data
        cases = []
        for image, mask in pairs_in(root / images, root / masks if masks else None):
            scan = read_image(image)
            cases.append(Case(image.name, scan, self.pipeline.load(image), read_mask(mask, scan.geometry)))
        return cases

    def read_binary(self, name: str) -> list[Case]:
        """Read one of `SETS`. Its object is its highest value, which leaves out the cytoplasm round nuclei."""
        cases = self.read(SETS[name])
        highest = max(case.mask.max() for case in cases)
        return [case.showing(case.mask == highest) for case in cases]

    def draws(self, cases: Sequence[Case], shots: int) -> Iterator[tuple[list[Case], list[Case]]]:
        """Yield the supports and the queries of each draw.

        The cases are shuffled once. Draw i takes its k supports from place i * k of that order, wrapping round, and all
        other cases are its queries.
        """
        order = random.Random(0).sample(range(len(cases)), len(cases))
        scored = order[-self.options.queries :] if self.options.queries else order
        for draw in range(self.options.draws):
            chosen = [order[(draw * shots + shot) % len(cases)] for shot in range(shots)]
            yield [cases[index] for index in chosen], [cases[index] for index in scored if index not in chosen]

    def teach(self, supports: Iterable[Case], hint: Callable[[Case], dict] | None = None) -> SupportSet:
        """Make ``supports`` the only ones. ``hint`` replaces their masks."""
        self.network.prototype, self.network.decoder = self._shipped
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


class Table(NamedTuple):
    """A table of a few-shot benchmark: what gives one set's rows, and the sets, shots and draws that it usually has."""

    rows: Callable[[Runner, str], Iterator[Row]]
    columns: Sequence[str]
    sets: Sequence[str]
    shots: Sequence[int]
    draws: int


def add_tables(parser: argparse.ArgumentParser, tables: Mapping[str, Table], sets: Iterable[str]) -> None:
    """Add the options of `table_rows`. The first table is the default."""
    add_protocol(parser, draws=None)
    add_choices(parser, "--tables", tables, list(tables)[:1])
    add_choices(parser, "--sets", sets, ())
    parser.add_argument("--shots", type=int, nargs="+", help="how many supports")


def table_rows(table: Table, options: argparse.Namespace) -> Iterator[Row]:
    """The table's rows, with its usual sets, shots and draws wherever the options give none."""
    usual = {key: getattr(table, key) for key in ("sets", "shots", "draws") if not getattr(options, key)}
    options = argparse.Namespace(**vars(options) | usual)
    return rows_of(functools.partial(_with_runner, table.rows), options.sets, options)


def _with_runner(rows: Callable[[Runner, str], Iterator[Row]], name: str, options: argparse.Namespace) -> Iterator[Row]:
    return rows(Runner(options), name)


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


def median_seconds(work: Callable[[], object], repeats: int = 9, warm_ups: int = 1) -> float:
    """Median wall-clock time of ``work()``."""
    seconds = []
    for _ in range(warm_ups + repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[warm_ups:])


def yardstick() -> float:
    """F, in seconds: timm's DINOv2-S alone at 224 px, fp32, eager, batch 1, on torch's present threads."""
    import timm

    model = timm.create_model(YARDSTICK_MODEL, img_size=224).eval()  # the weights' values do not change the time
    image = torch.rand(1, 3, 224, 224)
    with torch.inference_mode():
        return median_seconds(lambda: model(image), repeats=15, warm_ups=3)


@dataclass(frozen=True)
class ProcessCost:
    """A finished process: its wall-clock time, its peak resident memory and what it printed."""

    seconds: float
    peak_gb: float
    output: str


def run_python(*arguments: object, env: Mapping[str, str] | None = None, status: int = 0) -> ProcessCost:
    """Measure ``python ARGUMENTS`` in a new process, which must exit with ``status``."""
    command = [sys.executable, *map(str, arguments)]
    # A child starts with its parent's peak memory as its own, so a small process in between launches and measures it.
    launcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter(); status = subprocess.call(sys.argv[1:]); "
        "print(f'\\n{time.perf_counter() - start}', resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); "
        "sys.exit(status)"
    )
    done = subprocess.run(
        [sys.executable, "-c", launcher, *command], env={**os.environ, **(env or {})}, capture_output=True, text=True
    )
    if done.returncode != status:
        raise RuntimeError(f"{' '.join(command)} exited with {done.returncode}:\n{done.stderr}")
    output, _, measured = done.stdout.rstrip().rpartition("\n")
    seconds, peak = measured.split()
    return ProcessCost(float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e9, output)


def run_command(*arguments: object, env: Mapping[str, str] | None = None, status: int = 0) -> ProcessCost:
    """Run ``monai-fss ARGUMENTS`` as its installed script does."""
    return run_python(*COMMAND, *arguments, env=env, status=status)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as it arrives. Floats get three decimals; pass strings for anything else."""
    print("| " + " | ".join(columns) + " |")
    print("|" + " --- |" * len(columns))
    for row in rows:
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
    print()
