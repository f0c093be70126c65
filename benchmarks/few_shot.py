"""Pictures from a few supports: the mean DSC over queries, and then over draws of the supports.

Masks are scored at their own size. Skin supports add to the built-in prototype, as they do for a user. An image with
no object scores 1 for an empty mask, and otherwise 0.

masks        five modalities, from 1, 5 and 20 masks
tiles        thin vessels and hundreds of nuclei
shrunk       every image shrunk to a third of a plain frame
hints        supports with masks, with boxes and with nothing
absent       ultrasound images with no lesion, with and without five such supports
corrections  what the other images gain when the built-in prototype's worst results are corrected
finetune     what `fit --finetune` adds
"""

import argparse
import random
from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import numpy as np
from PIL import Image
from scipy import ndimage

from benchmarks.common import FIVE_SETS, PH2, SETS, Case, Row, Runner, Table, add_tables, dsc, print_table, table_rows
from monai_fss.finetuning.finetune import finetune
from monai_fss.io.images.reading import scan_from_array
from monai_fss.io.sampling import nearest

EMPTY_SUPPORTS = 5


def read(runner: Runner, name: str) -> list[Case]:
    return runner.read(PH2) if name == "ph2" else runner.read_binary(name)


def from_masks(runner: Runner, name: str) -> Iterator[Row]:
    cases = read(runner, name)
    for shots in runner.options.shots:
        scores = runner.protocol(cases, shots)
        yield [name, shots, np.mean(scores), min(scores)]


def shrink(pixels: np.ndarray, mask: np.ndarray, seed: str) -> tuple[np.ndarray, np.ndarray]:
    """An (H, W, C) image and its (H, W) mask at a third of each side, somewhere in a frame of its median colour."""
    (height, width), places = (side // 3 for side in mask.shape), random.Random(seed)
    top, left = places.randint(0, 2 * height), places.randint(0, 2 * width)
    frame, truth = np.full_like(pixels, np.median(pixels, (0, 1))), np.zeros_like(mask)
    small = Image.fromarray(pixels.squeeze()).resize((width, height), Image.Resampling.BILINEAR)
    frame[top : top + height, left : left + width] = np.atleast_3d(np.asarray(small))
    truth[top : top + height, left : left + width] = nearest(mask, (height, width))
    return frame, truth


def shrunk(runner: Runner, name: str) -> Iterator[Row]:
    cases, small = read(runner, name), []
    for case in cases:
        pixels, mask = shrink(case.scan.pixels[0], case.mask[0], case.name)
        scan = scan_from_array(pixels)
        small.append(Case(case.name, scan, runner.pipeline.load(scan), mask[None]))
    for shots in runner.options.shots:
        yield [name, shots, *(np.mean(runner.protocol(each, shots)) for each in (cases, small))]


def boxes(case: Case) -> dict:
    """The tight box of each piece of a mask, specks aside."""
    pieces, _ = ndimage.label(case.mask[0])
    spans = [span for span in ndimage.find_objects(pieces) if min(pieces[span].shape) > 5]
    return {"box": [(columns.start, rows.start, columns.stop, rows.stop) for rows, columns in spans]}


def hints(runner: Runner, name: str) -> Iterator[Row]:
    cases, kinds = read(runner, name), (None, boxes, lambda case: {})
    for shots in runner.options.shots:
        yield [name, shots, *(np.mean(runner.protocol(cases, shots, hint=hint)) for hint in kinds)]


def absent(runner: Runner, name: str) -> Iterator[Row]:
    cases = read(runner, name)
    lesions, normals = ([case for case in cases if case.mask.any() == shown] for shown in (True, False))
    for shots, empty in product(runner.options.shots, (0, EMPTY_SUPPORTS)):
        scores = []
        for (supports, queries), (blanks, clear) in zip(
            runner.draws(lesions, shots), runner.draws(normals, empty), strict=True
        ):
            runner.teach(supports + blanks)
            scores.append((runner.score(clear), runner.score(queries)))
        yield [name, shots, empty, *np.mean(scores, 0)]


def corrections(runner: Runner, name: str) -> Iterator[Row]:
    cases = read(runner, name)

    def scores(supports: list[Case]) -> np.ndarray:
        runner.teach(supports)
        return np.array([dsc(mask, case.mask) for case, mask in zip(cases, runner.segment(cases), strict=True)])

    before = scores([])
    for shots in runner.options.shots:
        worst = before.argsort()[:shots]
        yield [name, shots, f"{np.delete(scores([cases[index] for index in worst]) - before, worst).mean():+.3f}"]


def tuned(runner: Runner, name: str) -> Iterator[Row]:
    cases = read(runner, name)
    for shots in runner.options.shots:
        for supports, queries in runner.draws(cases, shots):
            support = runner.teach(supports)
            before, tuning = runner.score(queries), finetune(support)
            kept = "yes" if tuning.kept else "no"
            yield [name, shots, tuning.before, tuning.after, kept, before, runner.score(queries)]


TABLES = {
    "masks": Table(from_masks, ["DSC", "worst draw"], list(FIVE_SETS), [1, 5, 20], 8),
    "tiles": Table(from_masks, ["DSC", "worst draw"], ["vessels", "nuclei"], [1, 5], 3),
    "shrunk": Table(shrunk, ["full size", "shrunk"], [*FIVE_SETS, "fetal_head"], [5], 3),
    "hints": Table(hints, ["masks", "boxes", "nothing"], list(FIVE_SETS), [5], 4),
    "absent": Table(absent, ["and empty ones", "normal images left empty", "DSC of lesions"], ["ultrasound"], [20], 4),
    "corrections": Table(corrections, ["change in the others' DSC"], ["ph2", "isic"], [1, 5, 20], 1),
    "finetune": Table(tuned, ["left out, before", "after", "kept", "others, before", "after"], list(FIVE_SETS), [5], 1),
}


def with_means(rows: Iterator[Row]) -> Iterator[Row]:
    """Add the mean of the five sets, for each number of supports that all of them were scored with."""
    scores = defaultdict(list)
    for row in rows:
        scores[row[1]] += [row[2]] * (row[0] in FIVE_SETS)
        yield row
    yield from (["mean", shots, np.mean(each), ""] for shots, each in scores.items() if len(each) == len(FIVE_SETS))


def add_options(parser: argparse.ArgumentParser) -> None:
    add_tables(parser, TABLES, [*SETS, "ph2"])


def run(options: argparse.Namespace) -> None:
    for name in options.tables:
        rows = table_rows(TABLES[name], options)
        print_table(["set", "supports", *TABLES[name].columns], with_means(rows) if name == "masks" else rows)
