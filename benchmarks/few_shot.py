"""Mean DSC on five modalities with 1, 5 and 20 labelled supports, over eight draws of the supports.

Skin supports add to the built-in prototype, as they do for a user. "ISIC, supports alone" turns that off, and is not
in the mean.
"""

import argparse
from collections.abc import Iterator

import numpy as np

from benchmarks.common import print_table
from benchmarks.few_shot_runner import FIVE_SETS, Row, Runner, add_sets, few_shot_parser, rows_of

ALONE = "ISIC, supports alone"
COLUMNS = ["set", "k", "DSC", "worst draw"]


def set_rows(name: str, options: argparse.Namespace) -> Iterator[Row]:
    """One set's row for each number of supports."""
    runner = Runner(options)
    cases = runner.read_binary("ISIC validation" if name == ALONE else name)
    for shots in options.shots:
        scores = runner.protocol(cases, shots, alone=name == ALONE)
        yield [name, shots, float(np.mean(scores)), min(scores)]


def with_means(options: argparse.Namespace) -> Iterator[Row]:
    scores = {}
    for row in rows_of(set_rows, options.sets, options):
        scores[row[0], row[1]] = row[2]
        yield row
    if set(options.sets) >= set(FIVE_SETS):
        for shots in options.shots:
            yield ["mean of the five", shots, np.array([scores[name, shots] for name in FIVE_SETS]).mean(), ""]


def main() -> None:
    parser = few_shot_parser(__doc__, draws=8)
    add_sets(parser, [*FIVE_SETS, ALONE])
    parser.add_argument("--shots", type=int, nargs="+", default=[1, 5, 20])
    print_table(COLUMNS, with_means(parser.parse_args()))


if __name__ == "__main__":
    main()
