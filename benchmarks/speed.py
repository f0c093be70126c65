"""Every interface on the CPU, beside F, the paper model and SAM ViT-B. Run it on an idle machine."""

import shutil
import statistics
import tempfile
from collections.abc import Callable, Iterator
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import torch

from benchmarks import baselines
from benchmarks.common import ProcessCost, argument_parser, median_seconds, print_table, run_python, yardstick
from monai_fss import Segmenter
from monai_fss.data.masks import read_mask
from monai_fss.data.pairing import pair_masks
from monai_fss.data.reading import read_image
from monai_fss.data.sources import find_images
from monai_fss.inference.bundle import bundle_root
from monai_fss.networks.encoder import PyramidEncoder
from monai_fss.networks.paper import PaperSegNet
from monai_fss.networks.prototype import Prototype

PH2 = "ph2/PH2Dataset"
LONG_FOLDER = 400

Timings = Iterator[tuple[str, float]]  # what was timed, and its seconds


def command(*arguments: object, env: dict[str, str] | None = None, status: int = 0) -> ProcessCost:
    """Run ``monai-fss ARGUMENTS`` as its installed script does."""
    script = "import sys; from monai_fss.cli import main; sys.exit(main())"
    return run_python("-c", script, *arguments, env=env, status=status)


class Bench:
    """Groups of timings. Each method yields what it timed and the seconds for one of them."""

    def __init__(self, data: Path, scratch: Path) -> None:
        self.data, self.scratch = data, scratch
        self.pictures = [source.files[0] for source in find_images(data / PH2).sources]
        self.peaks: dict[str, float] = {}

    def folder(self) -> Timings:
        yield "PH² folder, file to mask file, for each image", self._over_folder(self.data / PH2, repeats=3)
        yield "the same in fp32 torch (`fast=False`)", self._over_folder(self._copies(24), fast=False)
        yield "the same with `--preset accurate`", self._over_folder(self._copies(24), preset="accurate")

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
            self.peaks[f"{name}, {LONG_FOLDER} PH² images"] = long.peak_gb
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
        yield "`monai-fss --help`", least(lambda: command("--help"))
        yield "a usage error", least(lambda: command("segment", status=2))

    def large(self) -> Timings:
        for title, folder in (("camera-size JPEG", "isic_full_size/images"), ("SIIM-ISIC DICOM", "siim_dicom")):
            files = [source.files[0] for source in find_images(self.data / folder).sources]
            megapixels = np.mean([np.prod(read_image(file, 224).geometry.shape) for file in files]) / 1e6
            copies = self._copies(20, files)
            yield f"{title} ({megapixels:.0f} megapixels), for each", self._over_folder(copies)
        yield "the same, written as DICOM SEG", self._over_folder(self.data / "siim_dicom", format="dicom-seg")
        self.peaks["`monai-fss segment`, 20 SIIM-ISIC DICOM files"] = self._segment(copies).peak_gb

    def volumes(self) -> Timings:
        scans = self._new()
        for index in range(6):
            shutil.copytree(self.data / "chaos_ct" / "DICOM_anon", scans / str(index))
        yield "CT series, 512 px, for each slice", self._over_folder(scans)
        support, *others = self._pairs("hippocampus")[:4]
        scans = self._copies(3, [image for image, _ in others])
        yield "MR volumes, two labels, for each slice", self._over_folder(scans, support=[support])

    def supports(self) -> Timings:
        pairs = self._pairs("isic2017/train")[:1000]
        yield (
            "reading a support with its mask, for each of 20",
            median_seconds(lambda: Segmenter(pairs[:20]), 1, 0) / 20,
        )
        segmenter, prototypes, total = Segmenter(device="cpu"), {}, None
        network = segmenter.pipeline.network
        for start in range(
            0, len(pairs), 20
        ):  # without the extra views, which change no size and take four times as long
            images = torch.stack([segmenter.pipeline.load(image)["image"] for image, _ in pairs[start : start + 20]])
            masks = torch.from_numpy(np.stack([read_mask(mask) > 0 for _, mask in pairs[start : start + 20]]))
            sums = network.summarise(images, torch.nn.functional.interpolate(masks.float(), 224), augment=False)
            total = sums if total is None else total + sums
            if start + 20 in (20, len(pairs)):
                prototypes[start + 20] = Prototype.from_sums(total)
        for count, network.prototype in prototypes.items():
            yield f"a query with {count:,} supports", median_seconds(lambda: segmenter(self.pictures[0]), 31, 3)

    def peers(self) -> Timings:
        paper = PaperSegNet(PyramidEncoder("resnet50.tv_in1k")).eval()
        for size in (224, 400):
            query = torch.from_numpy(read_image(self.pictures[0], size).pixels).permute(0, 3, 1, 2)
            with torch.inference_mode():
                seconds = median_seconds(lambda query=query: paper(query, query[:, None]), 2)
            yield f"the paper model, one-shot, {size} px, network alone", seconds
        baselines.load_sam()
        pixels = read_image(self.pictures[0]).pixels[0]
        yield "SAM ViT-B, one click, fp32", median_seconds(lambda: baselines.sam_centre_click(pixels), 1, 0)

    def _over_folder(self, images: Path, repeats: int = 1, **options: object) -> float:
        """Seconds for each picture or slice, from listing the folder to writing its report."""
        slices = sum(read_image(source, 8).geometry.shape[0] for source in find_images(images).sources)
        segmenter = Segmenter(output=self._new(), overwrite=True, device="cpu", **options)
        return median_seconds(lambda: segmenter.segment_folder(images).raise_if_incomplete(), repeats) / slices

    def _segment(self, images: Path, env: dict[str, str] | None = None) -> ProcessCost:
        return command("segment", images, "--output", self._new(), env=env)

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


GROUPS = ("folder", "single", "processes", "start", "large", "volumes", "supports", "peers")


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--groups", nargs="+", choices=GROUPS, default=GROUPS)
    arguments = parser.parse_args()
    yardsticks, timings = [yardstick()], []
    with tempfile.TemporaryDirectory() as scratch:
        bench = Bench(arguments.data, Path(scratch))
        for group in arguments.groups:
            timings += getattr(bench, group)()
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
