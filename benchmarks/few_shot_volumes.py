"""Volumes: one labelled hippocampus volume teaches the other 19, and one MR volume the organs of the others.

"Slices alone" is the same prototype without the inferer's steps across slices.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from benchmarks.common import print_table
from benchmarks.drawn import ORGANS
from benchmarks.few_shot_runner import Case, Row, Runner, dsc, few_shot_parser, rows_of


def slices_alone(runner: Runner, case: Case) -> np.ndarray:
    """Segment each slice as if it were a picture."""
    slices = runner.pipeline.predict([{"image": image} for image in case.item["image"].unbind(3)])
    logits = torch.stack([item["pred"] for item in slices], 3)
    return runner.pipeline.finish({**slices[0], **case.item, "pred": logits}).slices


def drawn_on(case: Case, slices: Sequence[int]) -> Case:
    """The case with only some slices of its mask drawn."""
    return replace(case, mask=case.mask * np.isin(np.arange(len(case.mask)), slices)[:, None, None])


def hippocampus(runner: Runner, first: int, drawn: int | None) -> Row:
    queries = runner.read("hippocampus")
    support = queries.pop(first)
    if drawn:
        labelled = np.flatnonzero(support.mask.any((1, 2)))
        support = drawn_on(support, [part[len(part) // 2] for part in np.array_split(labelled, drawn)])
    runner.teach([support])
    scores = []
    for case in queries[: runner.options.queries]:
        (mask,) = runner.segment([case])
        by_label = [dsc(mask == value, case.mask == value) for value in (1, 2)]
        scores.append([dsc(slices_alone(runner, case), case.mask), dsc(mask, case.mask), *by_label])
    return [f"{support.name}, {f'{drawn} slices' if drawn else 'all slices'}", *np.mean(scores, 0)]


def row(job: tuple[int, int | None], options: argparse.Namespace) -> list[Row]:
    return [hippocampus(Runner(options), *job)]


def organs(name: str, options: argparse.Namespace) -> list[Row]:
    """The mean of the labels' DSC, with supports drawn as for pictures."""
    runner, scores = Runner(options), []
    for supports, queries in runner.draws(runner.read(name), 1):
        runner.teach(supports)
        masks = zip(runner.segment(queries), queries, strict=True)
        scores.append(np.mean([dsc(mask, case.mask, ORGANS[name]) for mask, case in masks]))
    return [[name, np.mean(scores), min(scores)]]


def main() -> None:
    options = few_shot_parser(__doc__, draws=4).parse_args()
    jobs = [*((first, None) for first in range(options.draws)), (0, 5)]
    print_table(["support", "slices alone", "DSC, labels merged", "anterior", "posterior"], rows_of(row, jobs, options))
    print_table(["from one volume", "DSC", "worst draw"], rows_of(organs, ["abdomen_mr", "heart_mr"], options))


if __name__ == "__main__":
    main()
