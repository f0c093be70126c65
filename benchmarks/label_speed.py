"""Times a real MONAI Label server over HTTP, on PH² images, with few labels and with many.

The folder holds links to the PH² images, repeated up to ``--images``. Requests are Slicer's. No accuracy is measured.
"""

import functools
import itertools
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import argument_parser, median_seconds, print_table, yardstick
from benchmarks.few_shot_runner import RememberingEncoder
from benchmarks.label_server import label_command, running
from monai_fss.data.ph2_cases import PH2Case, ph2_cases
from monai_fss.inference.bundle import load_network
from monai_fss.io.masks.reading import read_mask_with_geometry
from monai_fss.label.learner import Learner
from monai_fss.label.store import FINAL, LabelStore

SLICER = {"result_extension": ".nrrd", "result_dtype": "uint8"}
DISTINCT_LABELS = 5
REPEATS = 9


def prepare(studies: Path, cases: list[PH2Case], labels: int, images: int) -> dict[str, PH2Case]:
    """Lay out a folder as an earlier session would have left it, and return its unlabelled images.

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


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--labels", type=int, nargs="+", default=[5, 500])
    parser.add_argument("--images", type=int, default=2000)
    options = parser.parse_args()
    cases, columns = ph2_cases(options.data / "ph2/PH2Dataset"), []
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


if __name__ == "__main__":
    main()
