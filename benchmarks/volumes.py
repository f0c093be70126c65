"""Volumes: the DSC in 3D over the whole volume, for each label, and then the mean.

whole     from other patients' volumes, drawn as for pictures. Nothing tells the method which slices hold an organ.
finetune  the same, before and after `fit --finetune`
one-shot  the literature's protocol (Ouyang et al., ECCV 2020): one organ at a time, from three slices of one volume,
          on queries that are cut to the organ's true extent
drawn     completing one organ from --shots of its own slices, beside outline interpolation and, with --sam, the video
          mode of SAM 2.1 tiny. Of its n slices, those at int((i + 0.5) / k * n) are drawn. --queries takes the first
          cases of each set.
"""

import argparse
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product

import numpy as np
import torch

from benchmarks import baselines
from benchmarks.common import Case, Row, Runner, Table, add_tables, dsc, print_table, table_rows, yardstick
from monai_fss.finetuning.finetune import finetune
from monai_fss.inference.pipeline import Pipeline
from monai_fss.io.geometry import Geometry
from monai_fss.io.images.reading import Scan

ORGANS = {
    "abdomen_mr": {1: "liver", 2: "right kidney", 3: "left kidney", 4: "spleen"},
    "abdomen_ct": {1: "spleen", 2: "right kidney", 3: "left kidney", 6: "liver"},
    "heart_mr": {1: "myocardium", 2: "left ventricle", 3: "right ventricle"},
}
SETS = {name: (name, tuple(organs)) for name, organs in ORGANS.items()}
SETS |= {"hippocampus": ("hippocampus", (1, 2)), "abdomen_ct_13": ("abdomen_ct", tuple(range(1, 14)))}


def read(runner: Runner, name: str) -> list[Case]:
    folder, values = SETS[name]
    return [replace(case, mask=case.mask * np.isin(case.mask, values)) for case in runner.read(folder)]


def scores(runner: Runner, queries: Sequence[Case], values: Sequence[int]) -> list[list[float]]:
    """For each query, the DSC of the labels merged, and of each."""
    return [
        [dsc(mask, case.mask), *(dsc(mask == value, case.mask == value) for value in values)]
        for mask, case in zip(runner.segment(queries), queries, strict=True)
    ]


def whole(runner: Runner, name: str) -> Iterator[Row]:
    cases = read(runner, name)
    for shots in runner.options.shots:
        found = []
        for supports, queries in runner.draws(cases, shots):
            runner.teach(supports)
            found += scores(runner, queries, SETS[name][1])
        merged, *labels = np.mean(found, 0)
        yield [name, shots, np.mean(labels), merged, " ".join(f"{each:.2f}" for each in labels)]


def tuned(runner: Runner, name: str) -> Iterator[Row]:
    cases, values = read(runner, name), SETS[name][1]
    for shots in runner.options.shots:
        for supports, queries in runner.draws(cases, shots):
            support = runner.teach(supports)
            before, start = scores(runner, queries, values), time.perf_counter()
            tuning = finetune(support)
            cost = (time.perf_counter() - start) / yardstick()
            means = (np.mean(np.array(each)[:, 1:]) for each in (before, scores(runner, queries, values)))
            yield [name, shots, tuning.before, tuning.after, "yes" if tuning.kept else "no", *means, f"{cost:,.0f}"]


def cut_to(runner: Runner, case: Case, value: int) -> Case:
    """The slices from the first that shows an organ to the last."""
    shown = np.flatnonzero((case.mask == value).any((1, 2)))
    part = slice(shown[0], shown[-1] + 1)
    mask = case.mask[part] == value
    scan = Scan(case.scan.pixels[part], Geometry(mask.shape, True, voxel_size=case.scan.geometry.spacing))
    return Case(case.name, scan, runner.pipeline.load(scan), mask)


def one_shot(runner: Runner, name: str) -> Iterator[Row]:
    found: dict[int, list[float]] = {value: [] for value in SETS[name][1]}
    for (support,), queries in runner.draws(read(runner, name), 1):
        for value, own in found.items():
            runner.teach([support.showing(draw(support.mask == value, 3))])
            own.append(runner.score([cut_to(runner, case, value) for case in queries]))
    labels = np.mean([*found.values()], 1)
    yield [name, labels.mean(), " ".join(f"{each:.2f}" for each in labels)]


def draw(truth: np.ndarray, count: int) -> np.ndarray:
    """Keep ``count`` evenly spread slices of a (D, H, W) boolean mask."""
    shown, drawn = np.flatnonzero(truth.any((1, 2))), np.zeros_like(truth)
    chosen = shown[[int((index + 0.5) / count * len(shown)) for index in range(count)]]
    drawn[chosen] = truth[chosen]
    return drawn


def drawn(runner: Runner, name: str) -> Iterator[Row]:
    options = runner.options
    # The runner's own pipeline remembers features, which would flatter the times.
    pipeline = Pipeline.from_bundle(device=options.device, checkpoint=options.checkpoint, preset=options.preset)
    pipeline.network.encode(torch.zeros(1, 3, 224, 224, device=pipeline.device))  # loads the encoder
    methods = {
        "monai-fss": lambda scan, drawing: pipeline(scan, scan.geometry.to_source(drawing)).slices,
        "interpolation": baselines.interpolation,
    }
    if options.sam:
        baselines.load_sam_video()
        methods["SAM 2.1"] = baselines.sam_video
    cases, unit = read(runner, name)[: options.queries], yardstick()
    for value, shots, (title, method) in product(options.values or SETS[name][1], options.shots, methods.items()):
        found = []
        for case in cases:
            drawing, start = draw(truth := case.mask == value, shots), time.perf_counter()
            mask = method(case.scan, drawing)
            found.append((time.perf_counter() - start, dsc(mask, truth)))
        seconds, score = np.mean(found, 0)
        yield [name, ORGANS.get(name, {}).get(value, value), shots, title, score, f"{seconds / unit:.1f}"]


def with_means(rows: Iterator[Row]) -> Iterator[Row]:
    """Add each method's mean over the organs."""
    scores = defaultdict(list)
    for row in rows:
        scores[row[2], row[3]].append(row[4])
        yield row
    yield from (["mean", "", *key, np.mean(each), ""] for key, each in scores.items())


TUNING = ["volumes", "left out, before", "after", "kept", "others, before", "after", "F"]
TABLES = {
    "whole": Table(whole, ["volumes", "DSC", "labels merged", "each label"], list(ORGANS), [1, 3], 3),
    "finetune": Table(tuned, TUNING, list(ORGANS), [3], 1),
    "one-shot": Table(one_shot, ["DSC", "each organ"], list(ORGANS), [1], 3),
    "drawn": Table(drawn, ["organ", "slices", "method", "DSC", "F"], list(ORGANS), [1, 3], 1),
}


def add_options(parser: argparse.ArgumentParser) -> None:
    add_tables(parser, TABLES, SETS)
    parser.add_argument("--values", type=int, nargs="+", help="draw only the organs with these mask values")
    parser.add_argument(
        "--sam", action="store_true", help="also give the drawings to SAM, which takes minutes an organ"
    )


def run(options: argparse.Namespace) -> None:
    for name in options.tables:
        rows = table_rows(TABLES[name], options)
        print_table(["set", *TABLES[name].columns], with_means(rows) if name == "drawn" else rows)
