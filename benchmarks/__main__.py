"""Run one benchmark. Each is a module with ``add_options(parser)`` and ``run(options)``."""

import argparse
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

NAMES = sorted(file.stem for file in Path(__file__).parent.glob("[a-z]*.py") if "\ndef run(" in file.read_text("utf-8"))


def parse(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    """Read the command line. Only the benchmark that is named is imported."""
    chooser = argparse.ArgumentParser("python -m benchmarks", description="Measure a figure of docs/results.md.")
    chooser.add_argument("name", choices=NAMES)
    chooser.add_argument("options", nargs=argparse.REMAINDER, help="see NAME --help")
    chosen = chooser.parse_args(arguments)
    module = import_module(f"benchmarks.{chosen.name}")
    parser = argparse.ArgumentParser(
        f"{chooser.prog} {chosen.name}",
        description=module.__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    module.add_options(parser)
    return parser.parse_args(chosen.options, argparse.Namespace(run=module.run))


if __name__ == "__main__":
    options = parse()
    options.run(options)
