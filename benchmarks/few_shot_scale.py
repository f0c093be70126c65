"""Objects that a whole view loses: thin vessels, hundreds of nuclei, and whole images shrunk in a plain surround."""

import argparse
import random
from collections.abc import Iterator

import numpy as np
from PIL import Image

from benchmarks.common import print_table
from benchmarks.few_shot import COLUMNS, set_rows
from benchmarks.few_shot_runner import FIVE_SETS, Case, Row, Runner, add_sets, few_shot_parser, rows_of
from monai_fss.io.images.reading import scan_from_array
from monai_fss.io.sampling import nearest

TILED, SHRUNK = ["retinal vessels", "tissue nuclei"], [*FIVE_SETS, "fetal head"]


def shrink(pixels: np.ndarray, mask: np.ndarray, seed: str) -> tuple[np.ndarray, np.ndarray]:
    """An (H, W, C) image and its (H, W) mask at a third of each side, somewhere in a frame of its median colour."""
    (height, width), places = (side // 3 for side in mask.shape), random.Random(seed)
    top, left = places.randint(0, 2 * height), places.randint(0, 2 * width)
    frame, truth = np.full_like(pixels, np.median(pixels, (0, 1))), np.zeros_like(mask)
    small = Image.fromarray(pixels.squeeze()).resize((width, height), Image.Resampling.BILINEAR)
    frame[top : top + height, left : left + width] = np.atleast_3d(np.asarray(small))
    truth[top : top + height, left : left + width] = nearest(mask, (height, width))
    return frame, truth


def shrunk_rows(name: str, options: argparse.Namespace) -> Iterator[Row]:
    """Supports and queries are shrunk alike."""
    runner, small = Runner(options), []
    for case in (cases := runner.read_binary(name)):
        pixels, mask = shrink(case.scan.pixels[0], case.mask[0], case.name)
        scan = scan_from_array(pixels)
        small.append(Case(case.name, scan, runner.pipeline.load(scan), mask[None]))
    for shots in options.shots:
        full, shrunk = (float(np.mean(runner.protocol(each, shots))) for each in (cases, small))
        yield [name, shots, full, shrunk, f"{shrunk - full:+.3f}"]


def main() -> None:
    parser = few_shot_parser(__doc__, draws=3)
    add_sets(parser, [*TILED, *SHRUNK])
    parser.add_argument("--shots", type=int, nargs="+", help="by default 1 and 5, and only 5 for the shrunk sets")
    options = parser.parse_args()
    for names, work, columns, shots in (
        (TILED, set_rows, COLUMNS, [1, 5]),
        (SHRUNK, shrunk_rows, ["set", "k", "full size", "shrunk to a third", "change"], [5]),
    ):
        if jobs := [name for name in options.sets if name in names]:
            table_options = argparse.Namespace(**{**vars(options), "shots": options.shots or shots})
            print_table(columns, rows_of(work, jobs, table_options))


if __name__ == "__main__":
    main()
