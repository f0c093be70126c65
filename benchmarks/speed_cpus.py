"""The network alone, fast path against fp32 torch, as the instruction set and the threads are limited. Linux only."""

import argparse
import json
import os
from collections.abc import Iterator
from pathlib import Path

import torch
from torch.nn import functional as F

from benchmarks.common import median_seconds, print_table, run_python, yardstick
from monai_fss.acceleration.int8 import calibration_images
from monai_fss.inference.bundle import load_network

# The flag that the CPU must have for a limit to be worth a row, and the variables that set the limit.
LIMITS = {
    "no limit": ("", {}),
    "AVX-512 with VNNI, no bf16": (
        "avx512_bf16",
        {"ONEDNN_MAX_CPU_ISA": "AVX512_CORE_VNNI", "MKL_ENABLE_INSTRUCTIONS": "AVX512_E1"},
    ),
    "AVX2: no bf16, no VNNI": (
        "avx512f",
        {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"},
    ),
}


def measure(encoder_weights: str | None) -> list[float]:
    """F; seconds an image for torch, for the fast path in a batch and for it alone; the features' cosine."""
    network = load_network(encoder_weights, "cpu")
    images = calibration_images(4 * torch.get_num_threads(), 224).transpose(2, 3).contiguous()
    with torch.no_grad():
        batched, alone = (median_seconds(lambda batch=batch: network(batch), 5) for batch in (images, images[:1]))
        deepest = network.encoder(images[:4])[3]
        network.encoder.fast = False
        plain = median_seconds(lambda: network(images), 2)
        cosine = F.cosine_similarity(deepest, network.encoder(images[:4])[3]).mean().item()
    return [yardstick(), plain / len(images), batched / len(images), alone, cosine]


def rows(threads: list[int], forwarded: list[str]) -> Iterator[list[object]]:
    cpu = Path("/proc/cpuinfo").read_text()
    for name, (flag, variables) in LIMITS.items():
        for count in threads if not flag else [2] if flag in cpu else []:
            env = {**variables, "OMP_NUM_THREADS": str(count)}
            unit, *seconds, cosine = json.loads(run_python("-m", __spec__.name, "--here", *forwarded, env=env).output)
            cells = [f"{1e3 * each:.1f} ms, {each / unit:.2f} F" for each in seconds]
            yield [name, count, f"{1e3 * unit:.0f} ms", *cells, f"{cosine:.4f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, nargs="+", default=sorted({1, 2, os.cpu_count() or 1}))
    parser.add_argument("--encoder-weights")
    parser.add_argument("--here", action="store_true", help="measure in this process only, and print JSON")
    arguments = parser.parse_args()
    if arguments.here:
        print(json.dumps(measure(arguments.encoder_weights)))
        return
    forwarded = ["--encoder-weights", arguments.encoder_weights] if arguments.encoder_weights else []
    columns = ["instructions", "threads", "F", "torch, batched", "fast, batched", "fast, one image", "token cosine"]
    print_table(columns, rows(arguments.threads, forwarded))


if __name__ == "__main__":
    main()
