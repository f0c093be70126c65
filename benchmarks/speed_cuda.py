"""CUDA: images a second through the network and over a folder, and its masks against the CPU's. Needs no data."""

import argparse
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.common import median_seconds, print_table
from monai_fss import Segmenter
from monai_fss.metrics.overlap import compute_dsc
from monai_fss.training.synthetic.skin import lesion_image

PH2_SHAPE = (576, 768)
DISTINCT = 24


def measure(scratch: Path, count: int, device: str, encoder_weights: Path | None) -> Iterator[tuple[str, str]]:
    images = scratch / "images"
    images.mkdir()
    files = [images / f"{index}.bmp" for index in range(count)]
    for index, file in enumerate(files):
        if index < DISTINCT:
            Image.fromarray(lesion_image(index, PH2_SHAPE)[0]).save(file)
        else:
            shutil.copyfile(files[index % DISTINCT], file)
    gpu = Segmenter(encoder_weights=encoder_weights, device=device, output=scratch / "output", overwrite=True)

    for size in sorted({min(size, count) for size in (1, 128, 512)}):
        batch = torch.randint(256, (size, 3, 224, 224), dtype=torch.uint8)
        with torch.no_grad():
            seconds = median_seconds(lambda batch=batch: gpu.pipeline.network(batch.to(device)).cpu(), 7, 2)
        yield f"the network, host to host, in batches of {size}", f"{size / seconds:,.0f} images/s"

    seconds = median_seconds(lambda: gpu.segment_folder(images).raise_if_incomplete(), 1, 0)
    yield f"a folder of {count:,} BMP files of PH²'s size, file to mask file", f"{count / seconds:,.0f} images/s"

    cpu = Segmenter(encoder_weights=encoder_weights, device="cpu", fast=False)
    written = [np.asarray(Image.open(scratch / "output" / "masks" / f"{file.stem}.png")) for file in files[:DISTINCT]]
    expected = [cpu(file).mask for file in files[:DISTINCT]]
    dsc = compute_dsc(*(torch.from_numpy(np.stack(masks))[:, None] for masks in (written, expected)))
    yield f"DSC with the CPU's fp32 masks, {len(dsc)} images", f"mean {dsc.mean():.4f}, least {dsc.min():.4f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=int, default=2000, help="the size of the folder")
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--encoder-weights", type=Path)
    arguments = parser.parse_args()
    name = torch.cuda.get_device_name(arguments.device) if arguments.device != "cpu" else "CPU"
    with tempfile.TemporaryDirectory() as scratch:
        rows = measure(Path(scratch), arguments.images, arguments.device, arguments.encoder_weights)
        print_table([f"{name}, torch {torch.__version__}", "result"], rows)


if __name__ == "__main__":
    main()
