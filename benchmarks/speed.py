"""Time and peak memory on the CPU. Run it on an idle machine; the default rows take about ten minutes on two cores.

F is timm's DINOv2-S alone at 224 px, fp32, eager, batch 1, timed between the rows. Each group of rows runs in a new
process, whose peak memory is given, and starts with a cache that holds the compiled models and none of its supports.

dermoscopy  a folder of PH² images with the built-in prototype, and one file
views       pictures, tiles and CT slices with a support, for each view that is encoded
labels      a CT slice with 1, 10 and 13 labels
learning    5 pictures, and a volume
supports    10 and 100 pictures, and a second run with the same folder
slices      a CT of 50 and of 500 slices
pixels      a picture of nuclei, and one with ten times its pixels
start       the command, up to its first mask

These run only if --rows names them:

long        a CT of 1,000 slices with 13 labels
peers       the paper's model, and SAM ViT-B in bf16 where the CPU has it
"""

import argparse
import json
import math
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np
import torch
from huggingface_hub.constants import HF_HOME
from PIL import Image

from benchmarks import baselines
from benchmarks.common import (
    PH2,
    add_choices,
    add_data,
    link_pairs,
    median_seconds,
    pairs_in,
    print_table,
    run_command,
    run_python,
    yardstick,
)
from monai_fss import Segmenter
from monai_fss.inference.bundle import load_network
from monai_fss.io.images.reading import read_image
from monai_fss.networks.encoder import PyramidEncoder
from monai_fss.networks.paper import PaperSegNet
from monai_fss.training.synthetic.skin import lesion_image

GROUPS = ("dermoscopy", "views", "labels", "learning", "supports", "slices", "pixels", "start")
SLOW_GROUPS = ("long", "peers")
SHOTS, QUERIES = 5, 24
LEARNT_SLICES, SUPPORT_SLICES, QUERY_SLICES, LONG_SLICES = 150, 24, 40, 1000
FEW_SUPPORTS, FEW_SLICES, FEW_PIXELS = 10, 50, 1000**2  # each is also run tenfold
LIVER, FOUR_ORGANS = [6], [1, 2, 3, 6]


class Timing(NamedTuple):
    """What was timed, its seconds, and the seconds of the smaller job that it is compared with."""

    what: str
    seconds: float
    smaller: float | None = None


def once(work: Callable[[], object]) -> float:
    return median_seconds(work, repeats=1, warm_ups=0)


class Bench:
    """Each group of rows is a method. They share one network, so that loading it is not in their times."""

    def __init__(self, data: Path, scratch: Path) -> None:
        self.data, self.scratch = data, scratch
        self.network = load_network(device="cpu")
        self.built_in = self.network.prototype

    def warm_up(self) -> None:
        """Load or compile the models, on images that no row uses."""
        pixels, mask = lesion_image(0)
        for support in (None, [(255 - pixels, mask), (pixels[..., ::-1].copy(), mask)]):
            segmenter = self._segmenter(support)
            segmenter(pixels)
            segmenter.pipeline.predict([segmenter.pipeline.load(pixels)] * 4)

    def dermoscopy(self) -> Iterator[Timing]:
        segmenter, files = self._segmenter(), [image.files[0] for image, _ in pairs_in(self.data / PH2)]
        seconds = median_seconds(lambda: self._segment(segmenter, self.data / PH2), 3)
        yield Timing("a folder of PH² images, for each", seconds / len(files))
        pipeline, waiting = segmenter.pipeline, cycle(files)
        yield Timing("one PH² file through a warm `Segmenter`", median_seconds(lambda: pipeline(next(waiting)), 31, 3))

    def views(self) -> Iterator[Timing]:
        for title, name, count in (("a polyp", "kvasir_polyps", QUERIES), ("nuclei in tiles", "tissue_nuclei", 3)):
            pairs = pairs_in(self.data / name)
            segmenter = self._segmenter(link_pairs(pairs[:SHOTS], self._new()))
            images = link_pairs(pairs[SHOTS:][:count], self._new()) / "images"
            yield from self._for_each_view(title, segmenter, images, count)
        segmenter = self._segmenter(self._ct(0, SUPPORT_SLICES, LIVER))
        yield from self._for_each_view("a CT slice", segmenter, self._ct(1, QUERY_SLICES) / "images", QUERY_SLICES)

    def labels(self) -> Iterator[Timing]:
        images, first = self._ct(1, QUERY_SLICES) / "images", None
        for values in (LIVER, range(1, 11), range(1, 14)):
            segmenter = self._warm_on_ct(values)
            seconds = once(lambda segmenter=segmenter: self._segment(segmenter, images)) / QUERY_SLICES
            yield Timing(f"a CT slice, labels: {len(values)}", seconds, first)
            first = first or seconds

    def learning(self) -> Iterator[Timing]:
        pictures = link_pairs(pairs_in(self.data / "kvasir_polyps")[:SHOTS], self._new())
        yield from self._learn(f"{SHOTS} pictures", pictures)
        learnt, _ = self._learn(f"a CT of {LEARNT_SLICES} slices", self._ct(0, LEARNT_SLICES, FOUR_ORGANS))
        yield learnt  # one volume is not checked

    def supports(self) -> Iterator[Timing]:
        pairs = pairs_in(self.data / "kvasir_polyps")
        few = list(self._learn(f"{FEW_SUPPORTS} pictures", link_pairs(pairs[:FEW_SUPPORTS], self._new())))
        folder = link_pairs(pairs[FEW_SUPPORTS:][: 10 * FEW_SUPPORTS], self._new())
        many = list(self._learn(f"{10 * FEW_SUPPORTS} pictures", folder))
        yield from few
        yield from (large._replace(smaller=small.seconds) for small, large in zip(few, many, strict=True))
        yield from self._learn("the same folder in a second run", folder)

    def slices(self) -> Iterator[Timing]:
        segmenter, first = self._warm_on_ct(FOUR_ORGANS), None
        for count in (FEW_SLICES, 10 * FEW_SLICES):
            images = self._ct(1, count, side=512) / "images"
            seconds = once(lambda images=images: self._segment(segmenter, images))
            yield Timing(f"a CT of 512 x 512 x {count:,}, four labels", seconds, first)
            first = seconds

    def pixels(self) -> Iterator[Timing]:
        pairs, first = pairs_in(self.data / "tissue_nuclei"), None
        segmenter = self._segmenter(link_pairs(pairs[:SHOTS], self._new()))
        segmenter(pairs[-1][0].files[0])
        for side in (math.isqrt(FEW_PIXELS), math.isqrt(10 * FEW_PIXELS)):
            parts, across = cycle(read_image(image).pixels[0] for image, _ in pairs[SHOTS:]), math.ceil(side / 1000)
            mosaic = np.vstack([np.hstack(list(islice(parts, across))) for _ in range(across)])
            Image.fromarray(mosaic[:side, :side]).save(file := self._new() / "nuclei.png", compress_level=1)
            seconds = once(lambda file=file: self._segment(segmenter, file))
            yield Timing(f"nuclei, {side:,} x {side:,} px", seconds, first)
            first = seconds

    def start(self) -> Iterator[Timing]:
        picture = pairs_in(self.data / PH2)[0][0].files[0]
        imports = min(run_python("-c", "import torch, monai").seconds for _ in range(2))
        runs = (run_command("segment", picture, "--output", self._new(), "--device", "cpu") for _ in range(2))
        yield Timing("importing torch and monai", imports)
        yield Timing("`monai-fss segment` to its first mask, over that", min(each.seconds for each in runs) - imports)

    def long(self) -> Iterator[Timing]:
        segmenter, images = self._warm_on_ct(range(1, 14)), self._ct(1, LONG_SLICES, side=512) / "images"
        yield Timing(f"a CT of 512 x 512 x {LONG_SLICES:,}, 13 labels", once(lambda: self._segment(segmenter, images)))

    def peers(self) -> Iterator[Timing]:
        image, _ = pairs_in(self.data / PH2)[0]
        paper = PaperSegNet(PyramidEncoder("resnet50.tv_in1k")).eval()
        query, pixels = torch.from_numpy(read_image(image, 400).pixels).permute(0, 3, 1, 2), read_image(image).pixels[0]
        with torch.inference_mode():
            seconds = median_seconds(lambda: paper(query, query[:, None]), 1)
        yield Timing("the paper's model, one-shot, 400 px, network alone", seconds)
        yield Timing("SAM ViT-B, one click", median_seconds(lambda: baselines.sam_centre_click(pixels), 1))

    def _segmenter(self, support: object = None) -> Segmenter:
        self.network.prototype = self.built_in
        return Segmenter(support, network=self.network, device="cpu", output=self._new(), overwrite=True)

    def _segment(self, segmenter: Segmenter, images: Path) -> None:
        """From listing the folder to writing its report."""
        segmenter.segment_folder(images).raise_if_incomplete()

    def _learn(self, what: str, folder: Path) -> Iterator[Timing]:
        """The check segments the supports by prototypes that leave them out, before a run's first query."""
        start = time.perf_counter()
        support = self._segmenter(folder).support
        learning = time.perf_counter() - start
        yield Timing(f"learning {what}", learning)
        yield Timing(f"learning and checking {what}", learning + once(lambda: support.check))

    def _for_each_view(self, what: str, segmenter: Segmenter, images: Path, count: int) -> Iterator[Timing]:
        views: list[int] = []
        self._segment(segmenter, images)
        with self.network.encoder.register_forward_pre_hook(lambda _, inputs: views.append(len(inputs[0]))):
            seconds = once(lambda: self._segment(segmenter, images))
        yield Timing(f"{what}, with a support", seconds / count)
        yield Timing(f"the same, for each of its {sum(views) / count:.1f} views", seconds / sum(views))

    def _warm_on_ct(self, values: Sequence[int]) -> Segmenter:
        segmenter = self._segmenter(self._ct(0, SUPPORT_SLICES, values))
        self._segment(segmenter, self._ct(2, 8) / "images")  # compiles the decoder for this many labels
        return segmenter

    def _ct(self, case: int, slices: int, values: Sequence[int] = (), side: int = 256) -> Path:
        """A folder with one abdominal CT and the mask of some labels, resampled by nearest neighbour."""
        folder, shape = self._new(), (side, side, slices)
        image, mask = (nibabel.load(source.files[0]) for source in pairs_in(self.data / "abdomen_ct")[case])
        indices = np.ix_(*(np.arange(new) * old // new for new, old in zip(shape, image.shape, strict=True)))
        affine, labels = image.affine * [*np.divide(image.shape, shape), 1], np.asarray(mask.dataobj, np.uint8)
        parts = {"images": np.asarray(image.dataobj, np.int16)}
        parts |= {"masks": labels * np.isin(labels, values)} if values else {}
        for part, voxels in parts.items():
            (folder / part).mkdir()
            nibabel.save(nibabel.Nifti1Image(voxels[indices], affine), folder / part / "ct.nii")
        return folder

    def _new(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.scratch))


def measure_here(data: str, scratch: str, *groups: str) -> None:
    """Print the timings of ``groups`` as one line of JSON."""
    bench = Bench(Path(data), Path(scratch))
    bench.warm_up()
    print(json.dumps([timing for group in groups for timing in getattr(bench, group)()]))


def measure(data: Path, cache: Path, *groups: str) -> tuple[list[Timing], float]:
    """Run ``groups`` in a new process, and return their timings and its peak memory."""
    call = "import sys; from benchmarks.speed import measure_here; measure_here(*sys.argv[1:])"
    env = {"XDG_CACHE_HOME": os.fspath(cache), "HF_HOME": HF_HOME}  # or the hub's cache would move too
    with tempfile.TemporaryDirectory() as scratch:
        cost = run_python("-c", call, data, scratch, *groups, env=env)
    return [Timing(*each) for each in json.loads(cost.output.splitlines()[-1])], cost.peak_gb


def add_options(parser: argparse.ArgumentParser) -> None:
    add_data(parser)
    add_choices(parser, "--rows", GROUPS + SLOW_GROUPS, GROUPS)


def run(options: argparse.Namespace) -> None:
    yardsticks, found = [yardstick()], []
    with tempfile.TemporaryDirectory() as folder:
        measure(options.data, compiled := Path(folder, "compiled"))
        for group in options.rows:
            timings, peak = measure(options.data, shutil.copytree(compiled, Path(folder, "cache")), group)
            shutil.rmtree(Path(folder, "cache"))
            print(*(f"{each.what}: {each.seconds:.3f} s" for each in timings), sep="\n", file=sys.stderr)
            found += [(each, f"{peak:.2f}" if each is timings[-1] else "") for each in timings]
            yardsticks.append(yardstick())
    unit = statistics.median(yardsticks)
    spread = f"{1e3 * min(yardsticks):.0f} to {1e3 * max(yardsticks):.0f} ms"
    found.insert(0, (Timing(f"F, on {torch.get_num_threads()} threads ({spread})", unit), ""))
    print_table(
        ["what", "ms", "F", "times the smaller job", "peak GB of the group"],
        (
            [
                what,
                f"{1e3 * seconds:,.0f}",
                f"{seconds / unit:,.2f}",
                f"{seconds / smaller:.1f}" if smaller else "",
                peak,
            ]
            for (what, seconds, smaller), peak in found
        ),
    )
