"""Checks a GPU, on generated images: its masks against the CPU's, its speed, and a minute of training.

It exits with an error if a mask differs by more than rounding explains, or if the loss is not finite.
"""

import argparse
import math
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
import torch
from ignite.engine import Events
from monai.bundle import ConfigWorkflow

from benchmarks.common import Row, dsc, median_seconds, print_table
from monai_fss import Segmenter
from monai_fss.demo import Job, write_jobs
from monai_fss.inference.bundle import bundle_root
from monai_fss.io.masks.reading import read_mask

LEAST_DSC = 0.98  # between fp16 on the GPU and fp32 on the CPU
BATCHES = (1, 128)


def agreements(jobs: Sequence[Job], scratch: Path, device: str, **keys: Any) -> Iterator[Row]:
    """The lowest DSC between the device's masks and the CPU's, for the demo's jobs and for one drawn slice."""
    truth = nibabel.load(next((jobs[-1].images.parent / "masks").iterdir()))
    drawing = np.asarray(truth.dataobj) * (np.arange(truth.shape[2]) == truth.shape[2] // 2)
    nibabel.save(nibabel.Nifti1Image(drawing, truth.affine), drawn := scratch / Path(truth.get_filename()).name)
    runs = [(job.title, job.images, {"support": job.support}) for job in jobs]
    for title, images, given in [*runs, ("The same volume, from one drawn slice", jobs[-1].images, {"drawn": drawn})]:
        masks = []
        for where in (device, "cpu"):
            output = Path(tempfile.mkdtemp(dir=scratch))
            summary = Segmenter(device=where, fast=False, output=output, **given, **keys).segment_folder(images)
            summary.raise_if_incomplete()
            masks.append([read_mask(output / row["mask"]) for row in summary.rows])
        yield [title, min(map(dsc, *masks, strict=True))]


def speeds(job: Job, count: int, scratch: Path, device: str, **keys: Any) -> Iterator[Row]:
    files, folder = sorted(job.images.iterdir()), Path(tempfile.mkdtemp(dir=scratch))
    for index in range(count):
        shutil.copyfile(files[index % len(files)], folder / f"{index}.jpg")
    segmenter = Segmenter(device=device, output=scratch / "timed", overwrite=True, **keys)
    for size in sorted({min(size, count) for size in BATCHES}):
        batch = torch.randint(256, (size, 3, 224, 224), dtype=torch.uint8)
        with torch.no_grad():
            seconds = median_seconds(lambda batch=batch: segmenter.pipeline.network(batch.to(device)).cpu(), 5, 2)
        yield [f"the network, host to host, in batches of {size}", f"{size / seconds:,.0f}"]
    seconds = median_seconds(lambda: segmenter.segment_folder(folder).raise_if_incomplete(), 1, 0)
    yield [f"a folder of {count:,} JPEG files, from file to mask file", f"{count / seconds:,.0f}"]


def train(job: Job, seconds: float, scratch: Path, **keys: Any) -> list[float]:
    """Run the bundle's ``train.json`` for that long after its first step, and return the losses."""
    folders = {"dataset_dir": str(job.images), "output_dir": str(scratch / "training")}
    sizes = {"epochs": 1, "steps": 100_000, "classes": 8, "shortcut": None}
    workflow = ConfigWorkflow(str(bundle_root() / "configs/train.json"), **folders, **sizes, **keys)
    workflow.initialize()
    trainer, losses, times = workflow.parser.get_parsed_content("train#trainer"), [], []

    @trainer.on(Events.ITERATION_COMPLETED)
    def note() -> None:
        losses.append(trainer.state.output["loss"].item())
        times.append(time.perf_counter())
        if times[-1] - times[0] >= seconds:
            trainer.terminate()

    trainer.run()
    return losses


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--images", type=int, default=2000, help="the size of the timed folder")
    parser.add_argument("--seconds", type=float, default=60, help="how long to train")
    parser.add_argument("--encoder-weights", help="the encoder's weights, for a machine with no network")


def run(options: argparse.Namespace) -> None:
    if options.device != "cpu" and not torch.cuda.is_available():
        raise SystemExit("torch finds no GPU")
    name = "CPU" if options.device == "cpu" else torch.cuda.get_device_name(options.device)
    keys = {"device": options.device, "encoder_weights": options.encoder_weights}
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        jobs = list(write_jobs(scratch / "demo"))
        rows = list(agreements(jobs, scratch, **keys))
        print_table([f"{name}, torch {torch.__version__}", "lowest DSC with the CPU's masks"], rows)
        print_table(["what", "images a second"], speeds(jobs[0], options.images, scratch, **keys))
        losses = train(jobs[0], options.seconds, scratch, **keys)
    tenth = math.ceil(len(losses) / 10)
    columns = [f"steps in {options.seconds:g} s", "loss in their first tenth", "in the last"]
    print_table(columns, [[len(losses), np.mean(losses[:tenth]), np.mean(losses[-tenth:])]])
    if min(score for _, score in rows) < LEAST_DSC or not np.isfinite(losses).all():
        raise SystemExit(f"A DSC is under {LEAST_DSC}, or a loss is not finite")
