"""Clicks and boxes, beside SAM 2.1 tiny at 1024 px.

Each click lands on the deepest point of the largest remaining error. A box is the tight one round the true mask; in
a volume, round the organ on its middle slice. Images with no object are left out. Clicks to reach a DSC of 0.90 are
counted up to ten. Each third of the images has another five supports. Needs the `prompts` extra.
"""

import argparse
import random
import time
from collections.abc import Callable, Collection, Iterator
from functools import cache, partial

import numpy as np
import torch
from scipy import ndimage
from torch.nn import functional as F

from benchmarks.common import Case, Row, Runner, add_choices, add_protocol, pairs_in, print_table, yardstick
from monai_fss import Segmenter
from monai_fss.acceleration.engine import engine_serves, has_bf16, run_compiled
from monai_fss.inference.proposals import Proposal
from monai_fss.io.images.reading import read_geometry
from monai_fss.io.masks.reading import read_mask
from monai_fss.networks.sam import BOTTOM_RIGHT, TOP_LEFT, Sam
from monai_fss.networks.views import to_size
from monai_fss.prompts.prompts import Prompts

SETS = ("polyps", "ultrasound", "blood", "isic")
ORGANS = {"abdomen_mr": (1, 2, 3, 4), "abdomen_ct": (1, 2, 3, 6)}
GOOD, MOST_CLICKS = 0.9, 10

Click = tuple[tuple[int, ...], bool]  # its (slice, row, column), and whether it is on the object
Box = tuple[slice, ...]
Method = Callable[[list[Click], Box | None], np.ndarray]  # gives the (D, H, W) boolean mask


def overlap(mask: np.ndarray, truth: np.ndarray) -> float:
    return 2 * np.count_nonzero(mask & truth) / (np.count_nonzero(mask) + np.count_nonzero(truth))


def next_click(mask: np.ndarray, truth: np.ndarray, spacing: tuple[float, ...] = (1e3, 1, 1)) -> Click:
    errors = []
    for error in (truth & ~mask, mask & ~truth):
        components = ndimage.label(error)[0]
        errors.append(error & (components == np.bincount(components[error], minlength=1).argmax()))
    error = max(errors, key=np.count_nonzero)
    (box,) = ndimage.find_objects(error.view(np.uint8))
    depth = ndimage.distance_transform_edt(np.pad(error[box], 1), spacing)
    place = tuple(
        int(span.start + at - 1) for span, at in zip(box, np.unravel_index(depth.argmax(), depth.shape), strict=True)
    )
    return place, bool(truth[place])


def tight_box(truth: np.ndarray) -> Box:
    shown = np.flatnonzero(truth.any((1, 2)))
    middle = int(shown[len(shown) // 2])
    return slice(middle, middle + 1), *ndimage.find_objects(truth[middle].view(np.uint8))[0]


def clicked(method: Method, truth: np.ndarray, start: np.ndarray, least: int = 0) -> list[float]:
    """The DSC at the ``start`` and after each click, until it is good and ``least`` clicks are placed."""
    mask, clicks, scores = start, [], [overlap(start, truth)]
    while len(clicks) < (least if max(scores) >= GOOD else MOST_CLICKS):
        if scores[-1] < 1:
            clicks.append(next_click(mask, truth))
            mask = method(clicks, None)
        else:
            clicks.append(clicks[-1])
        scores.append(overlap(mask, truth))
    return scores


def needed(scores: list[float]) -> int:
    return next((count for count, score in enumerate(scores) if score >= GOOD), MOST_CLICKS)


@cache
def full_sam() -> Sam:
    return Sam(1024)


class Peer:
    """SAM as its makers run it: the best of three outlines for a first click, and then its last logits as a prompt."""

    @torch.no_grad()
    def __init__(self, pixels: np.ndarray) -> None:
        self.sam, self.shape, self.before = full_sam(), pixels.shape[1:3], None
        view = to_size(torch.from_numpy(pixels).permute(0, 3, 1, 2).expand(1, 3, -1, -1) / 255, 1024)
        if engine_serves(view) and not has_bf16():  # the same numbers as torch's, sooner
            self.levels = run_compiled("SAM 2.1 tiny in fp32", lambda: self.sam.encoder, [view])
        else:
            with torch.autocast("cpu", enabled=has_bf16()):
                self.levels = [level.float() for level in self.sam.embed(view)]

    @torch.no_grad()
    def __call__(self, clicks: list[Click], box: Box | None) -> np.ndarray:
        points, kinds = [(x + 0.5, y + 0.5) for (_, y, x), _ in clicks], [int(side) for _, side in clicks]
        if box:
            points, kinds = [(box[2].start, box[1].start), (box[2].stop, box[1].stop)], [TOP_LEFT, BOTTOM_RIGHT]
        points, before = torch.tensor(points) / torch.tensor(self.shape[::-1]), self.before if clicks[1:] else None
        logits, quality = self.sam.decode(self.levels, points, torch.tensor(kinds), before, len(clicks) == 1)
        self.before = logits[quality.argmax()].clamp(-32, 32)
        return (F.interpolate(self.before[None, None], self.shape, mode="bilinear")[0] > 0).numpy()


def ours(proposal: Proposal, clicks: list[Click], box: Box | None) -> np.ndarray:
    """As clients do, send each kind of click in a list of its own."""
    on, off = (tuple(place for place, side in clicks if side == kind) for kind in (True, False))
    return proposal.corrected(Prompts(on, off, box)).slices > 0


def picture_rows(runner: Runner, name: str) -> Iterator[Row]:
    cases = runner.read_binary(name)
    order = random.Random(0).sample(cases, len(cases))
    queries = [case for case in order if case.mask.any()][-runner.options.images :]

    def unsupported(method: Callable[[Case], Method]) -> list[float]:
        scores = []
        for case in queries:
            truth, answer = case.mask > 0, method(case)
            curve = clicked(answer, truth, np.zeros_like(truth), least=5)
            scores.append([overlap(answer([], tight_box(truth)), truth), curve[1], curve[3], curve[5], needed(curve)])
        return np.mean(scores, 0).tolist()

    if "SAM" in runner.options.methods:
        yield [name, "SAM", *unsupported(lambda case: Peer(case.scan.pixels)), ""]
    if "ours" in runner.options.methods:
        runner.teach([])
        alone, counts = unsupported(lambda case: partial(ours, Proposal(runner.pipeline, case.scan))), []
        for draw in range(3):
            runner.teach(order[5 * draw : 5 * draw + 5])
            for case in queries[draw::3]:
                proposal = Proposal(runner.pipeline, case.scan)
                counts.append(needed(clicked(partial(ours, proposal), case.mask > 0, proposal.result.slices > 0)))
        yield [name, "monai-fss", *alone, float(np.mean(counts))]


def organ_rows(runner: Runner, name: str) -> Iterator[Row]:
    runner.teach([])
    scores = []
    for case in runner.read(name)[: runner.options.cases]:
        for value in ORGANS[name]:
            truth, proposal, clicks = case.mask == value, Proposal(runner.pipeline, case.scan), []
            masks = [ours(proposal, [], box := tight_box(truth))]
            for _ in range(3):
                clicks.append(next_click(masks[-1], truth, case.scan.geometry.spacing))
                masks.append(ours(proposal, clicks, box))
            scores.append([overlap(mask, truth) for mask in masks])
    yield [name, len(scores), *np.mean(scores, 0).tolist()]


def time_rows(options: argparse.Namespace) -> Iterator[Row]:
    """Through `Segmenter`, from files, after one image that loads the models."""
    unit, pairs = yardstick(), pairs_in(options.data / "kvasir_polyps")
    for support in (None, [(image.files[0], mask.files[0]) for image, mask in pairs[:5]]):
        segmenter, seconds = Segmenter(support, device=options.device), []
        for image, mask in pairs[5:21]:
            truth, clicks, own = read_mask(mask, read_geometry(image)) > 0, [], []
            found = segmenter(image.files[0]).slices > 0 if support else np.zeros_like(truth)
            for _ in range(4):
                clicks.append(next_click(found, truth))
                on, off = ([(x, y) for (_, y, x), side in clicks if side == kind] for kind in (True, False))
                start = time.perf_counter()
                found = segmenter(image.files[0], foreground=on, background=off).slices > 0
                own.append(time.perf_counter() - start)
            seconds.append(own)
        first, later = np.split(np.array(seconds)[1:] / unit, [1], axis=1)
        yield [len(support or ()), *(f"{each:.1f}" for each in (np.median(first), np.median(later), later.mean()))]


def add_options(parser: argparse.ArgumentParser) -> None:
    add_protocol(parser, draws=1)
    add_choices(parser, "--tables", ("pictures", "organs", "time"), ["pictures"])
    add_choices(parser, "--methods", ("ours", "SAM"), ("ours", "SAM"))
    add_choices(parser, "--sets", (*SETS, *ORGANS), (*SETS, *ORGANS))
    parser.add_argument("--images", type=int, default=25, help="of each set of pictures (default: %(default)s)")
    parser.add_argument("--cases", type=int, default=2, help="of each set of volumes (default: %(default)s)")


def run(options: argparse.Namespace) -> None:
    def rows(work: Callable[[Runner, str], Iterator[Row]], names: Collection[str]) -> Iterator[Row]:
        return (row for name in options.sets if name in names for row in work(Runner(options), name))

    if "pictures" in options.tables:
        columns = ["set", "method", "a box", "1 click", "3", "5", "clicks to 0.90", "the same with five supports"]
        print_table(columns, rows(picture_rows, SETS))
    if "organs" in options.tables:
        print_table(["set", "organs", "a box", "and 1 click", "2", "3"], rows(organ_rows, ORGANS))
    if "time" in options.tables:
        print_table(["supports", "opening and a click, median F", "a later click", "their mean"], time_rows(options))
