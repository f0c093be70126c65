"""What the benchmarks share: arguments, timing, the yardstick F, peak memory and Markdown tables."""

import argparse
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from monai_fss.inference.bundle import bundle_root

YARDSTICK_MODEL = "vit_small_patch14_reg4_dinov2.lvd142m"
COMMAND = ("-c", "import sys; from monai_fss.cli import main; sys.exit(main())")  # for python, in place of monai-fss


def argument_parser(description: str | None) -> argparse.ArgumentParser:
    """A parser with ``--data``, to which a benchmark adds its own options."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, default=Path("../shared/data"), help="folder of the public data sets")
    return parser


def add_checkpoint(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    """Add ``--checkpoint``, whose value suits the bundle's key of that name."""
    shipped = bundle_root() / "models" / "model.pt"
    parser.add_argument("--checkpoint", type=Path, default=shipped, help="weights, in place of the shipped ones")
    return parser


def median_seconds(work: Callable[[], object], repeats: int = 9, warm_ups: int = 1) -> float:
    """Median wall-clock time of ``work()``."""
    seconds = []
    for _ in range(warm_ups + repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[warm_ups:])


def yardstick() -> float:
    """F, in seconds: timm's DINOv2-S alone at 224 px, fp32, eager, batch 1, on torch's present threads."""
    import timm
    import torch

    model = timm.create_model(YARDSTICK_MODEL, img_size=224).eval()  # the weights' values do not change the time
    image = torch.rand(1, 3, 224, 224)
    with torch.inference_mode():
        return median_seconds(lambda: model(image), repeats=15, warm_ups=3)


@dataclass(frozen=True)
class ProcessCost:
    """A finished process: its wall-clock time, its peak resident memory and what it printed."""

    seconds: float
    peak_gb: float
    output: str


def run_python(*arguments: object, env: Mapping[str, str] | None = None, status: int = 0) -> ProcessCost:
    """Measure ``python ARGUMENTS`` in a new process, which must exit with ``status``."""
    command = [sys.executable, *map(str, arguments)]
    # A child starts with its parent's peak memory as its own, so a small process in between launches and measures it.
    launcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter(); status = subprocess.call(sys.argv[1:]); "
        "print(f'\\n{time.perf_counter() - start}', resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); "
        "sys.exit(status)"
    )
    done = subprocess.run(
        [sys.executable, "-c", launcher, *command], env={**os.environ, **(env or {})}, capture_output=True, text=True
    )
    if done.returncode != status:
        raise RuntimeError(f"{' '.join(command)} exited with {done.returncode}:\n{done.stderr}")
    output, _, measured = done.stdout.rstrip().rpartition("\n")
    seconds, peak = measured.split()
    return ProcessCost(float(seconds), int(peak) * (1 if sys.platform == "darwin" else 1024) / 1e9, output)


def run_command(*arguments: object, env: Mapping[str, str] | None = None, status: int = 0) -> ProcessCost:
    """Run ``monai-fss ARGUMENTS`` as its installed script does."""
    return run_python(*COMMAND, *arguments, env=env, status=status)


def print_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as it arrives. Floats get three decimals; pass strings for anything else."""
    print("| " + " | ".join(columns) + " |")
    print("|" + " --- |" * len(columns))
    for row in rows:
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
    print()
