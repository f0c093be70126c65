"""What a support can teach besides one object by its mask: each table is one case of docs/few-shot.md."""

import argparse
from collections.abc import Callable, Iterator

import numpy as np
from scipy import ndimage

from benchmarks.common import print_table
from benchmarks.few_shot_runner import FIVE_SETS, Case, Row, Runner, add_sets, dsc, few_shot_parser, rows_of
from monai_fss.finetuning.finetune import finetune

Rows = Iterator[Row]
SHOTS = 5
WORST = (2, 3, 5, 10, 20, 40)


def picked(runner: Runner, *rows: tuple) -> list[tuple]:
    """Those of ``rows`` that begin with one of ``--shots``."""
    return [row for row in rows if row[0] in (runner.options.shots or row[:1])]


def boxes(case: Case) -> dict:
    """The tight box of each piece of a mask, specks aside."""
    pieces, _ = ndimage.label(case.mask[0])
    spans = [span for span in ndimage.find_objects(pieces) if min(pieces[span].shape) > 5]
    return {"box": [(columns.start, rows.start, columns.stop, rows.stop) for rows, columns in spans]}


def no_hint(case: Case) -> dict:
    return {}


def hints(runner: Runner, name: str) -> Rows:
    cases = runner.read_binary(name)
    yield [name, *(np.mean(runner.protocol(cases, SHOTS, hint=hint)) for hint in (None, boxes, no_hint))]


def wrong_object(runner: Runner, name: str) -> Rows:
    """The support marks something other than the usual object."""
    usual = runner.read_binary("nuclei" if name == "cytoplasm" else name)
    if name == "cytoplasm":
        cases = [case.showing(case.mask == 128) for case in runner.read("wbc")]
    else:
        cases = [case.showing(case.mask == 0) for case in usual]
    for (shots,) in picked(runner, (1,), (SHOTS,)):
        scores = []
        for (supports, queries), (_, others) in zip(
            runner.draws(cases, shots), runner.draws(usual, shots), strict=True
        ):
            runner.teach(supports)
            masks = zip(runner.segment(queries), queries, others, strict=True)
            scores += [(dsc(mask, marked.mask), dsc(mask, other.mask)) for mask, marked, other in masks]
        yield [name if name == "cytoplasm" else f"background of {name}", shots, *np.mean(scores, 0)]


def absent_object(runner: Runner, name: str) -> Rows:
    cases = runner.read_binary(name)
    lesions, normals = ([case for case in cases if case.mask.any() == shown] for shown in (True, False))
    for shots, empty in picked(runner, (5, 0), (5, 2), (5, 5), (20, 0), (20, 5)):
        scores = []
        for (supports, queries), (blanks, clear) in zip(
            runner.draws(lesions, shots), runner.draws(normals, empty), strict=True
        ):
            runner.teach(supports + blanks)
            scores.append((runner.score(clear), runner.score(queries)))
        yield [shots, empty, *np.mean(scores, 0)]


def skin(runner: Runner, name: str) -> Rows:
    """Supports come from the set that is scored, and the built-in prototype is scored on the same queries."""
    cases = runner.read("ph2/PH2Dataset", "ph2/PH2Dataset") if name == "PH²" else runner.read_binary(name)
    runner.teach([])
    built_in = {case.name: dsc(mask, case.mask) for case, mask in zip(cases, runner.segment(cases), strict=True)}
    for shots, hint in picked(runner, (1, None), (3, None), (SHOTS, None), (20, None), (SHOTS, no_hint), (20, no_hint)):
        before = [np.mean([built_in[case.name] for case in queries]) for _, queries in runner.draws(cases, shots)]
        gains = np.subtract(runner.protocol(cases, shots, hint=hint), before)
        supports = f"{shots} {'unlabelled' if hint else 'with masks'}"
        yield [name, supports, np.mean(before), f"{gains.mean():+.3f}", f"{gains.min():+.3f}"]


def corrections(runner: Runner, name: str) -> Rows:
    """The images that the built-in prototype does worst on are the support, with their true masks."""
    cases = runner.read("ph2/PH2Dataset", "ph2/PH2Dataset") if name == "PH²" else runner.read_binary(name)

    def scores(supports: list[Case]) -> np.ndarray:
        runner.teach(supports)
        return np.array([dsc(mask, case.mask) for case, mask in zip(cases, runner.segment(cases), strict=True)])

    before = scores([])
    worst = before.argsort()

    def change(chosen: np.ndarray) -> float:
        return np.delete(scores([cases[index] for index in chosen]) - before, chosen).mean()

    singles = min(change(worst[place : place + 1]) for place in range(8))
    yield [name, *(f"{each:+.4f}" for each in (singles, *(change(worst[:count]) for count in WORST)))]


def two_labels(runner: Runner, name: str) -> Rows:
    cases = runner.read(name)
    for (shots,) in picked(runner, (1,), (SHOTS,), (20,)):
        scores = []
        for supports, queries in runner.draws(cases, shots):
            runner.teach(supports)
            masks = zip(runner.segment(queries), queries, strict=True)
            scores += [[dsc(mask == value, case.mask == value) for value in (255, 128)] for mask, case in masks]
        yield [shots, *np.mean(scores, 0)]


def fine_tuning(runner: Runner, name: str) -> Rows:
    """One draw of supports."""
    for (shots,) in picked(runner, (SHOTS,), (30,)):
        supports, queries = next(runner.draws(runner.read_binary(name), shots))
        support = runner.teach(supports)
        before, tuning = runner.score(queries), finetune(support)
        yield [name, shots, tuning.before, tuning.after, "yes" if tuning.kept else "no", before, runner.score(queries)]


TABLES: dict[str, tuple[Callable[[Runner, str], Rows], list[str], list[str]]] = {
    "hints": (hints, list(FIVE_SETS), ["five supports", "masks", "boxes", "nothing"]),
    "wrong": (
        wrong_object,
        ["ISIC validation", "lungs", "cytoplasm"],
        ["the support marks", "k", "DSC with that", "DSC with the usual object"],
    ),
    "absent": (
        absent_object,
        ["ultrasound"],
        ["supports with a lesion", "with an empty mask", "normal images left empty", "DSC of the lesions"],
    ),
    "skin": (skin, ["PH²", "ISIC validation"], ["set", "supports", "built-in DSC", "mean change", "worst draw"]),
    "corrections": (corrections, ["PH²", "ISIC validation"], ["set", "one of the worst 8, at worst", *map(str, WORST)]),
    "labels": (two_labels, ["wbc"], ["k", "nucleus", "cytoplasm"]),
    "finetune": (
        fine_tuning,
        list(FIVE_SETS),
        ["set", "k", "left out, before", "after", "kept", "others, before", "after"],
    ),
}


def table_rows(job: tuple[str, str], options: argparse.Namespace) -> Rows:
    table, name = job
    return TABLES[table][0](Runner(options), name)


def main() -> None:
    parser = few_shot_parser(__doc__, draws=4)
    parser.add_argument("--tables", nargs="+", choices=list(TABLES), default=list(TABLES))
    add_sets(parser, dict.fromkeys(name for _, names, _ in TABLES.values() for name in names))
    parser.add_argument("--shots", type=int, nargs="+", help="of a table with several, only the rows with these")
    parser.add_argument("--tune", nargs="+", choices=list(FIVE_SETS), default=list(FIVE_SETS), help="sets to fine-tune")
    options = parser.parse_args()
    for table in options.tables:
        _, names, columns = TABLES[table]
        jobs = [(table, name) for name in (options.tune if table == "finetune" else names) if name in options.sets]
        print_table(columns, rows_of(table_rows, jobs, options))


if __name__ == "__main__":
    main()
