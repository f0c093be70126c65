"""Annotating with the MONAI Label app.

order   plays an annotator who submits the publishers' masks, in random and in representative order, and gives the mean
        DSC on the images left unlabelled. The gain is on the images that neither order labelled.
server  times a real server over HTTP, with Slicer's requests, on links to the PH² images
"""

import argparse
import functools
import itertools
import random
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import (
    FIVE_SETS,
    PH2,
    RememberingEncoder,
    Row,
    add_choices,
    add_protocol,
    dsc,
    median_seconds,
    pairs_in,
    print_table,
    rows_of,
    yardstick,
)
from benchmarks.label_server import label_command, running
from monai_fss.data.ph2_cases import PH2Case, ph2_cases
from monai_fss.inference.bundle import load_network
from monai_fss.inference.pipeline import Pipeline
from monai_fss.io.folders.sources import Source
from monai_fss.io.geometry import Geometry
from monai_fss.io.masks.reading import read_mask, read_mask_with_geometry
from monai_fss.label.learner import Learner
from monai_fss.label.next_sample import RepresentativeOrder
from monai_fss.label.store import FINAL, LabelStore

LABELS = 20
SLICER = {"result_extension": ".nrrd", "result_dtype": "uint8"}
DISTINCT_LABELS = 5
REPEATS = 9

Scores = dict[int, dict[Source, float]]  # by the number of labels


class Annotator:
    """One data set, whose true masks stand for what a person would draw."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.images = options.data / FIVE_SETS[name] / "images"
        self.options = options
        pairs = pairs_in(self.images.resolve(), self.images.parent)
        self.truth = {source: read_mask(mask) > 0 for source, mask in pairs}
        self.order = random.Random(0).sample(list(self.truth), len(self.truth))
        self.queries = self.order[-(options.queries or 0) :]
        self.network = Pipeline.from_bundle(device=options.device, checkpoint=options.checkpoint).network
        self.built_in = self.network.prototype
        if options.device == "cpu":
            self.network.encoder = RememberingEncoder()

    def start(self, folder: str) -> Learner:
        self.network.prototype = self.built_in
        return Learner(LabelStore(self.images, tempfile.mkdtemp(dir=folder)), self.network, preset=self.options.preset)

    def draw(self, number: int) -> list[Source]:
        return [self.order[(number * LABELS + shot) % len(self.order)] for shot in range(LABELS)]

    def representative(self, learner: Learner, seed: int) -> list[Source]:
        """The strategy looks at images alone, so its whole order is known before any is labelled."""
        strategy, chosen = RepresentativeOrder(learner.pipeline, seed), []
        while len(chosen) < LABELS:
            chosen.append(strategy.choose([source for source in self.truth if source not in chosen], chosen))
        return chosen

    def label(self, learner: Learner, order: list[Source]) -> Scores:
        queries, scores = [source for source in self.queries if source not in order], {}
        for count in self.options.steps:
            for source in order[:count][len(learner.store.final) :]:
                mask = self.truth[source]
                learner.store.save(source.name, FINAL, mask * np.uint8(255), Geometry(mask.shape), {})
            learner.update()
            scores[count] = {source: dsc(learner.pipeline(source).slices, self.truth[source]) for source in queries}
        return scores


def orders(name: str, options: argparse.Namespace) -> Iterator[Row]:
    annotator, runs = Annotator(name, options), []
    with tempfile.TemporaryDirectory() as folder:
        for number in range(options.draws):
            plain = annotator.label(annotator.start(folder), annotator.draw(number))
            learner = annotator.start(folder)
            runs.append((plain, annotator.label(learner, annotator.representative(learner, number))))
    for count in options.steps:
        pairs = [(plain[count], chosen[count]) for plain, chosen in runs]
        means = np.mean([[np.mean([*scores.values()]) for scores in pair] for pair in pairs], 0)
        gains = [np.mean([chosen[one] - plain[one] for one in plain.keys() & chosen]) for plain, chosen in pairs]
        yield [name, count, *means, f"{np.mean(gains):+.3f} ± {np.std(gains) / max(len(gains) - 1, 1) ** 0.5:.3f}"]


def prepare(studies: Path, cases: list[PH2Case], labels: int, images: int) -> dict[str, PH2Case]:
    """Lay out a folder as an earlier run would have left it, and return its unlabelled images.

    The labelled images repeat a few cases, so that each is encoded here only once.
    """
    shown = [cases[number % (DISTINCT_LABELS if number < labels else len(cases))] for number in range(images)]
    named = {f"{number:04d}.bmp": case for number, case in enumerate(shown)}
    for name, case in named.items():
        (studies / name).symlink_to(case.image.files[0].resolve())
    store, read = LabelStore(studies), functools.cache(read_mask_with_geometry)
    for name in list(named)[:labels]:
        mask, geometry = read(named.pop(name).mask)
        store.save(name, FINAL, (mask > 0) * np.uint8(255), geometry, {})
    network, known = load_network(device="cpu"), {}
    network.encoder, summarise = RememberingEncoder(), network.summarise

    def summarise_once(images: torch.Tensor, *others: object) -> object:
        if (key := images.numpy().tobytes()) not in known:
            known[key] = summarise(images, *others)
        return known[key]

    network.summarise = summarise_once
    Learner(store, network).save()
    return named


def measure(studies: Path, unlabelled: dict[str, PH2Case]) -> list[float]:
    """Seconds for each row of the table. Every proposal is for an image that the server has not seen."""
    start, names = time.perf_counter(), iter(unlabelled)
    clicked, columns = next(names), itertools.count(100, 20)
    with running(label_command(studies)) as server:
        client = server.client

        def propose() -> None:
            client.infer("proposal", next(names), dict(SLICER))

        def submit_and_propose() -> None:
            name = next(names)
            client.save_label(name, str(unlabelled[name].mask.files[0]))
            propose()

        def click() -> None:
            client.infer("clicks", clicked, {**SLICER, "foreground": [[next(columns), 200, 0]]})

        propose()
        return [
            time.perf_counter() - start,
            *(median_seconds(work, REPEATS) for work in (propose, click)),
            *(
                median_seconds(functools.partial(client.next_sample, one, {}), 3)
                for one in ("random", "representative")
            ),
            median_seconds(submit_and_propose, REPEATS),
        ]


def print_times(options: argparse.Namespace) -> None:
    cases, columns = ph2_cases(options.data / PH2), []
    for labels in options.labels:
        with tempfile.TemporaryDirectory() as folder:
            seconds = measure(Path(folder), prepare(Path(folder), cases, labels, options.images))
        unit = yardstick()
        columns.append([f"{1000 * unit:.0f} ms", *(f"{1000 * one:.0f} ms, {one / unit:.1f} F" for one in seconds)])
    rows = [
        "F",
        "restart, to the first proposal",
        "a proposal",
        "a click",
        "next sample, random",
        "next sample, representative",
        "a submit and the next proposal",
    ]
    heads = [f"{options.images} images", *(f"{labels} labels" for labels in options.labels)]
    print_table(heads, zip(rows, *columns, strict=True))


def add_options(parser: argparse.ArgumentParser) -> None:
    add_protocol(parser, draws=4)
    add_choices(parser, "--tables", ["order", "server"], ["order"])
    add_choices(parser, "--sets", list(FIVE_SETS)[:4], ["polyps", "isic"])
    parser.add_argument("--steps", type=int, nargs="+", default=[1, 5, LABELS], help="score after so many labels")
    parser.add_argument("--labels", type=int, nargs="+", default=[5, 500], help="how many the timed server has")
    parser.add_argument("--images", type=int, default=2000, help="the size of its folder")


def run(options: argparse.Namespace) -> None:
    if "order" in options.tables:
        print_table(
            ["set", "labels", "random", "representative", "gain ± s.e."], rows_of(orders, options.sets, options)
        )
    if "server" in options.tables:
        print_times(options)
