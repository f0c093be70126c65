"""Volumes of other patients: the mean of the labels' DSC in 3D, with supports drawn as for pictures.

"whole" tells the method nothing of a query. "one-shot" is the literature's protocol (Ouyang et al., ECCV 2020): one
organ at a time, from three slices of one volume, on queries that are cut to the organ's true extent.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from benchmarks.common import print_table, yardstick
from benchmarks.drawn import ORGANS, draw
from benchmarks.few_shot_runner import Case, Row, Runner, add_sets, dsc, few_shot_parser, rows_of
from monai_fss.finetuning.finetune import finetune
from monai_fss.io.geometry import Geometry
from monai_fss.io.images.reading import Scan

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


TABLES = {
    "whole": (whole, ["set", "support volumes", "DSC", "labels merged", "each label"]),
    "finetune": (tuned, ["set", "volumes", "left out, before", "after", "kept", "others, before", "after", "F"]),
    "one-shot": (one_shot, ["set", "DSC", "each organ"]),
}


def table_rows(job: tuple[str, str], options: argparse.Namespace) -> Iterator[Row]:
    return TABLES[job[0]][0](Runner(options), job[1])


def main() -> None:
    parser = few_shot_parser(__doc__, draws=3)
    add_sets(parser, SETS)
    parser.add_argument("--tables", nargs="+", choices=list(TABLES), default=["whole"])
    parser.add_argument("--shots", type=int, nargs="+", default=[1, 3], help="how many support volumes")
    options = parser.parse_args()
    for table in options.tables:
        print_table(TABLES[table][1], rows_of(table_rows, [(table, name) for name in options.sets], options))


if __name__ == "__main__":
    main()
