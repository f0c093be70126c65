"""Every interface on the CPU, beside F, the paper model and SAM ViT-B. Run it on an idle machine."""

import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks import baselines
from benchmarks.common import (
    ProcessCost,
    argument_parser,
    median_seconds,
    print_table,
    run_command,
    run_python,
    yardstick,
)
from monai_fss import Segmenter
from monai_fss.inference.bundle import bundle_root
from monai_fss.io.folders.pairing import pair_masks
from monai_fss.io.folders.sources import find_images
from monai_fss.io.images.reading import read_geometry, read_image
from monai_fss.networks.encoder import PyramidEncoder
from monai_fss.networks.paper import PaperSegNet

PH2 = "ph2/PH2Dataset"
LONG_FOLDER = 1008  # a start varies by a second or two, which this spreads thin
SCALES = {
    "tissue_nuclei": "nuclei",
    "retina_vessels": "a retinal photograph",
    "busi_ultrasound": "an ultrasound picture",
}
SHOTS, MOSAIC = 5, 10  # supports for those, and images of nuclei along the side of a slide

Timings = Iterator[tuple[str, float]]  # what was timed, and its seconds


class Bench:
    """Groups of timings. Each method yields what it timed and the seconds for one of them."""

    def __init__(self, data: Path, scratch: Path) -> None:
        self.data, self.scratch = data, scratch
        self.pictures = [source.files[0] for source in find_images(data / PH2).sources]
        self.peaks: dict[str, float] = {}

    def folder(self) -> Timings:
        yield "PH² folder, file to mask file, for each image", self._over_folder(self.data / PH2)
        yield "the same in fp32 torch (`fast=False`)", self._over_folder(self._copies(32), repeats=1, fast=False)
        yield "the same with `--preset accurate`", self._over_folder(self._copies(16), repeats=1, preset="accurate")
        support = self._pairs("isic2017/train")[:1]
        yield "the same with a support", self._over_folder(self.data / PH2, support=support)

    def single(self) -> Timings:
        segmenter, pictures = Segmenter(device="cpu"), cycle(self.pictures)
        yield "one PH² file through a warm `Segmenter`", median_seconds(lambda: segmenter(next(pictures)), 31, 3)

    def processes(self) -> Timings:
        config = bundle_root() / "configs" / "inference.json"

        def bundle(images: Path) -> ProcessCost:
            keys = ("--config_file", config, "--dataset_dir", images, "--output_dir", self._new())
            return run_python("-m", "monai.bundle", "run", *keys)

        for name, run in (("`monai-fss segment`", self._segment), ("`monai.bundle run`", bundle)):
            short, long = run(self._copies(8)), run(self._copies(LONG_FOLDER))
            self.peaks[f"{name}, {LONG_FOLDER:,} PH² images"] = long.peak_gb
            yield f"{name}, for each further PH² image", (long.seconds - short.seconds) / (LONG_FOLDER - 8)

    def start(self) -> Timings:
        def least(run: Callable[[], ProcessCost]) -> float:
            return min(run().seconds for _ in range(3))

        imports = least(lambda: run_python("-c", "import torch, monai"))
        yield "importing torch and monai", imports
        yield "cold start to the first mask, over that", least(lambda: self._segment(self.pictures[0])) - imports
        first = self._segment(self.pictures[0], env={"XDG_CACHE_HOME": str(self._new())})
        self.peaks["the first run ever, which compiles"] = first.peak_gb
        yield "the first run ever, which compiles, over that", first.seconds - imports
        yield "`monai-fss --help`", least(lambda: run_command("--help"))
        yield "a usage error", least(lambda: run_command("segment", status=2))

    def large(self) -> Timings:
        for title, folder in (("camera-size JPEG", "isic_full_size/images"), ("SIIM-ISIC DICOM", "siim_dicom")):
            files = [source.files[0] for source in find_images(self.data / folder).sources]
            megapixels = np.mean([np.prod(read_image(file, 224).geometry.shape) for file in files]) / 1e6
            copies = self._copies(10, files)
            yield f"{title} ({megapixels:.0f} megapixels), for each", self._over_folder(copies)
        dicoms = self.data / "siim_dicom"
        yield "the same, written as DICOM SEG", self._over_folder(dicoms, repeats=1, format="dicom-seg")
        self.peaks["`monai-fss segment`, 10 SIIM-ISIC DICOM files"] = self._segment(copies).peak_gb

    def volumes(self) -> Timings:
        scans = self._new()
        for index in range(4):
            shutil.copytree(self.data / "chaos_ct" / "DICOM_anon", scans / str(index))
        yield "CT series of 10 slices, 512 px, with the built-in prototype, for each slice", self._over_folder(scans)
        liver = [(self.data / "chaos_ct" / "DICOM_anon", self.data / "chaos_ct" / "Ground")]
        yield "the same with a support", self._over_folder(scans, support=liver)
        support, *others = self._pairs("hippocampus")[:3]
        scans = self._copies(2, [image for image, _ in others])
        yield "MR volumes, two labels, for each slice", self._over_folder(scans, support=[support])

    def supports(self) -> Timings:
        start = time.perf_counter()
        few = Segmenter(self._pairs("cxr_lungs")[:20], device="cpu")
        yield "learning from a support with its mask, for each of 20", (time.perf_counter() - start) / 20
        many = Segmenter(device="cpu")
        network = many.pipeline.network
        network.prototype.distilled = False  # as for a user's supports
        for name, segmenter in (("20 supports", few), (f"{network.prototype.sums.images:,.0f} supports", many)):
            yield f"a query with {name}", median_seconds(partial(segmenter, self.pictures[0]), 21, 2)

    def scales(self) -> Timings:
        for name, title in SCALES.items():
            pairs = self._pairs(name)
            segmenter = Segmenter(pairs[:SHOTS], device="cpu")
            queries = [image for image, _ in pairs[SHOTS : SHOTS + 7]]
            _, height, width = np.median([read_geometry(image).shape for image in queries], axis=0)
            what = f"{title}, {width:.0f} x {height:.0f} px, viewed {segmenter.pipeline.network.prototype.scale}"
            segmenter(queries[0])
            yield what, statistics.median(median_seconds(partial(segmenter, image), 1, 0) for image in queries)

    def slide(self) -> Timings:
        pairs, support, file = self._pairs("tissue_nuclei"), self._new(), self._new() / "slide.png"
        for part, files in zip(("images", "masks"), zip(*pairs[:SHOTS], strict=True), strict=True):
            (support / part).mkdir()
            for each in files:
                shutil.copy(each, support / part)
        parts = cycle(read_image(image).pixels[0] for image, _ in pairs[SHOTS:])
        pixels = np.vstack([np.hstack(list(islice(parts, MOSAIC))) for _ in range(MOSAIC)])
        Image.fromarray(pixels).save(file, compress_level=1)
        run_command(
            "segment", pairs[-1][0], "--support", support, "--output", self._new(), "--device", "cpu"
        )  # compiles
        cost = run_command("segment", file, "--support", support, "--output", self._new(), "--device", "cpu")
        what = f"`monai-fss segment`, a {len(pixels):,} px PNG of nuclei, from {SHOTS} supports"
        self.peaks[what] = cost.peak_gb
        yield what, cost.seconds

    def peers(self) -> Timings:
        paper = PaperSegNet(PyramidEncoder("resnet50.tv_in1k")).eval()
        query = torch.from_numpy(read_image(self.pictures[0], 400).pixels).permute(0, 3, 1, 2)
        with torch.inference_mode():
            seconds = median_seconds(lambda: paper(query, query[:, None]), 1)
        yield "the paper model, one-shot, 400 px, network alone", seconds
        baselines.load_sam()
        pixels = read_image(self.pictures[0]).pixels[0]
        yield "SAM ViT-B, one click, fp32", median_seconds(lambda: baselines.sam_centre_click(pixels), 1, 0)

    def _over_folder(self, images: Path, repeats: int = 3, **options: object) -> float:
        """Seconds for each picture or slice, from listing the folder to writing its report."""
        slices = sum(read_image(source, 8).geometry.shape[0] for source in find_images(images).sources)
        segmenter = Segmenter(output=self._new(), overwrite=True, device="cpu", **options)
        return median_seconds(lambda: segmenter.segment_folder(images).raise_if_incomplete(), repeats) / slices

    def _segment(self, images: Path, env: dict[str, str] | None = None) -> ProcessCost:
        return run_command("segment", images, "--output", self._new(), env=env)

    def _pairs(self, name: str) -> list[tuple[Path, Path]]:
        pairing = pair_masks(find_images(self.data / name / "images").sources, self.data / name / "masks")
        return [(image.files[0], mask.files[0]) for image, mask in pairing.pairs.items()]

    def _copies(self, count: int, files: list[Path] | None = None) -> Path:
        folder = self._new()
        for index, file in enumerate(islice(cycle(files or self.pictures), count)):
            shutil.copyfile(file, folder / f"{index}_{file.name}")
        return folder

    def _new(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))


GROUPS = ("folder", "single", "processes", "start", "large", "volumes", "supports", "scales", "slide", "peers")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    arguments = parser.parse_args()
    yardsticks, timings = [yardstick()], []
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.data, Path(scratch))
        for group in arguments.groups:
            for what, seconds in getattr(bench, group)():
                print(f"{what}: {seconds:.4f} s", file=sys.stderr)
                timings.append((what, seconds))
            yardsticks.append(yardstick())
    unit = statistics.median(yardsticks)
    spread = f"{1e3 * min(yardsticks):.0f} to {1e3 * max(yardsticks):.0f} ms during the run"
    rows = [(f"F, on {torch.get_num_threads()} threads ({spread})", unit), *timings]
    print_table(
        ["what", "ms", "F"], ([what, f"{1e3 * seconds:,.0f}", f"{seconds / unit:.2f}"] for what, seconds in rows)
    )
    print_table(["peak memory", "GB"], ([what, f"{peak:.2f}"] for what, peak in bench.peaks.items()))


if __name__ == "__main__":
    main()
