"""Runs in real processes: under torchrun, and killed."""

import os
import signal
import subprocess
import sys
import time

import pytest

from monai_fss.inference import bundle_root
from tests.masks import picture

pytestmark = pytest.mark.slow

BUNDLE_RUN = ["-m", "monai.bundle", "run", "--config_file", bundle_root() / "configs/inference.json"]


def folders(segment):
    return ["--dataset_dir", segment.images, "--output_dir", segment.output]


def test_two_processes_give_the_table_of_one(segment):
    (segment.images / "1b.jpg").write_bytes(b"")
    assert segment() == 1
    alone, segment.output = segment.output, segment.output.with_name("shared")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone"]
    done = subprocess.run(
        [*torchrun, "--local-addr=127.0.0.1", *BUNDLE_RUN, *folders(segment)],
        env={**os.environ, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 1
    assert done.stdout.count("Results:") == 1
    assert done.stderr.count("failed: ") == 1
    for name in ("results.csv", "objects.csv", "masks/0.png", "masks/1.png", "masks/2.png"):
        assert (segment.output / name).read_bytes() == (alone / name).read_bytes()


def test_after_a_kill_the_same_command_does_the_rest(segment):
    for number in range(3, 30):
        (segment.images / f"{number}.jpg").symlink_to(f"{number % 3}.jpg")
    with subprocess.Popen([sys.executable, *BUNDLE_RUN, *folders(segment), "--batch_size", "2"]) as process:
        while process.poll() is None and len(list(segment.output.glob("masks/*.png"))) < 15:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL
    left = {path: path.stat().st_mtime_ns for path in segment.output.glob("masks/*.png")}
    assert all(picture(path).shape == (192, 256) for path in left)
    assert segment() == 0
    assert f"{len(left)} kept from an earlier run" in segment.printed
    assert {path: path.stat().st_mtime_ns for path in left} == left
    assert len(list(segment.output.glob("masks/*.png"))) == len(segment.rows) == 30


def test_monais_command_line_ends_on_the_cause_of_a_misspelt_key(segment):
    command = [sys.executable, *BUNDLE_RUN, *folders(segment), "--overwrit"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].endswith("no key 'overwrit': did you mean 'overwrite'?")
    assert not segment.output.exists()
