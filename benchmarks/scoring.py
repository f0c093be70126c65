"""What scoring costs for each PH²-sized pair."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from benchmarks.common import argument_parser, print_table, run_command, yardstick
from monai_fss.data.ph2_cases import ph2_cases

PAIRS = 1000


def scoring_seconds(ph2: Path, scratch: Path) -> dict[str, float]:
    """Seconds for each pair through the command, start-up and report included. A prediction is its truth, moved."""
    cases = ph2_cases(ph2)
    for folder in ("set/images", "set/masks", "truth", "predictions", "moved"):
        (scratch / folder).mkdir(parents=True)
    for case in cases:
        with Image.open(case.mask.files[0]) as mask:
            Image.fromarray(np.roll(mask.convert("L"), (15, 25), (0, 1))).save(scratch / f"moved/{case.name}.png")
    for index in range(PAIRS):
        case = cases[index % len(cases)]
        (scratch / f"set/images/{index}.bmp").symlink_to(case.image.files[0].resolve())
        for folder in ("set/masks", "truth"):
            (scratch / f"{folder}/{index}.bmp").symlink_to(case.mask.files[0].resolve())
        os.link(scratch / f"moved/{case.name}.png", scratch / f"predictions/{index}.png")
    return {
        title: run_command(
            "evaluate", scratch / "predictions", scratch / truth, "--output", scratch / f"{truth}.out"
        ).seconds
        / PAIRS
        for title, truth in (("masks alone", "truth"), ("with the images behind the outlines", "set"))
    }


def main() -> None:
    ph2 = argument_parser(__doc__).parse_args().data / "ph2/PH2Dataset"
    with TemporaryDirectory() as scratch:
        seconds = {f"`evaluate`, {PAIRS:,} pairs, {k}": v for k, v in scoring_seconds(ph2, Path(scratch)).items()}
    unit = yardstick()
    print_table(["for each pair", "ms", "F"], ([k, f"{1000 * v:.1f}", v / unit] for k, v in seconds.items()))


if __name__ == "__main__":
    main()
