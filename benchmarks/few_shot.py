"""Mean DSC on five modalities with 1, 5 and 20 labelled supports, over eight draws of the supports.

Skin supports add to the built-in prototype, as they do for a user. The last column, which is not in the mean, is
ISIC validation with its supports alone.
"""

import argparse

import numpy as np

from benchmarks.common import print_table
from benchmarks.few_shot_runner import FIVE_SETS, Runner, each, few_shot_parser


def column(job: tuple[str, bool], options: argparse.Namespace) -> list[float]:
    """One set's mean DSC for each number of supports."""
    name, alone = job
    runner = Runner(options)
    cases = runner.read_binary(name)
    return [float(np.mean(runner.protocol(cases, shots, alone=alone))) for shots in options.shots]


def main() -> None:
    parser = few_shot_parser(__doc__, draws=8)
    parser.add_argument("--shots", type=int, nargs="+", default=[1, 5, 20])
    options = parser.parse_args()
    jobs = [(name, False) for name in FIVE_SETS] + [("ISIC validation", True)]
    rows = zip(options.shots, *each(column, jobs, options), strict=True)
    print_table(
        ["k", *FIVE_SETS, "mean", "ISIC, supports alone"],
        ([shots, *scores, float(np.mean(scores)), alone] for shots, *scores, alone in rows),
    )


if __name__ == "__main__":
    main()
