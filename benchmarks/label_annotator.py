"""Plays an annotator who submits true masks and clicks on errors: DSC against labels submitted, and against clicks.

It calls what the server calls, without HTTP. Random order submits the few-shot protocol's own draws, so its last row
is the k = 20 figure of ``benchmarks.few_shot``. Each DSC is over the images that the order has not labelled by the end.
"""

import argparse
import random
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy import ndimage

from benchmarks.common import print_table
from benchmarks.few_shot_runner import FIVE_SETS, RememberingEncoder, dsc, few_shot_parser, rows_of
from monai_fss.inference.pipeline import Pipeline
from monai_fss.io.folders.pairing import pair_masks
from monai_fss.io.folders.sources import Source, find_images
from monai_fss.io.geometry import Geometry
from monai_fss.io.masks.reading import read_mask
from monai_fss.label.grid import Grid
from monai_fss.label.incoming import read_prompts
from monai_fss.label.learner import Learner
from monai_fss.label.next_sample import RepresentativeOrder
from monai_fss.label.proposals import corrected, propose
from monai_fss.label.store import FINAL, LabelStore

LABELS = 20
CLICKS = 5
Scores = dict[int, dict[Source, float]]  # by the number of labels


class Annotator:
    """One data set, whose true masks stand for what a person would draw."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.images = options.data / FIVE_SETS[name] / "images"
        self.options = options
        pairs = pair_masks(find_images(self.images.resolve()).sources, self.images.parent).pairs
        self.truth = {source: read_mask(mask) > 0 for source, mask in pairs.items()}
        self.order = random.Random(0).sample(list(self.truth), len(self.truth))
        self.queries = self.order[-(options.queries or 0) :]
        self.network = Pipeline.from_bundle(device=options.device, checkpoint=options.checkpoint).network
        self.built_in = self.network.prototype
        if options.device == "cpu":
            self.network.encoder = RememberingEncoder()

    def start(self, folder: str) -> Learner:
        self.network.prototype = self.built_in
        return Learner(LabelStore(self.images, tempfile.mkdtemp(dir=folder)), self.network, preset=self.options.preset)

    def draw(self, number: int) -> list[Source]:
        return [self.order[(number * LABELS + shot) % len(self.order)] for shot in range(LABELS)]

    def representative(self, learner: Learner, seed: int) -> list[Source]:
        """The strategy looks at images alone, so its whole order is known before any is labelled."""
        strategy, chosen = RepresentativeOrder(learner.pipeline, seed), []
        while len(chosen) < LABELS:
            chosen.append(strategy.choose([source for source in self.truth if source not in chosen], chosen))
        return chosen

    def submit(self, learner: Learner, sources: Sequence[Source]) -> None:
        for source in sources:
            mask = self.truth[source]
            learner.store.save(source.name, FINAL, mask * np.uint8(255), Geometry(mask.shape), {})
        learner.update()

    def score(self, learner: Learner, sources: Sequence[Source]) -> dict[Source, float]:
        return {source: dsc(propose(learner.pipeline, source).result.slices, self.truth[source]) for source in sources}

    def label(self, learner: Learner, order: list[Source], unaided: dict[Source, float]) -> Scores:
        queries = [source for source in self.queries if source not in order]
        scores = {0: {source: unaided[source] for source in queries}}
        for count in self.options.steps:
            self.submit(learner, order[:count][len(learner.store.final) :])
            scores[count] = self.score(learner, queries)
        return scores

    def click(self, learner: Learner, source: Source) -> list[float]:
        """The DSC of the proposal, after each click in the middle of the largest error, and after a tight box alone."""
        truth, proposal = self.truth[source], propose(learner.pipeline, source)
        grid = Grid.of_file(proposal.result.geometry)

        def answer(request: dict) -> np.ndarray:
            return corrected(learner.pipeline, proposal, read_prompts(request, grid), None)[0]

        masks, request = [proposal.result.slices > 0], {"foreground": [], "background": []}
        for _ in range(CLICKS):
            errors = (truth & ~masks[-1], masks[-1] & ~truth)
            depth = np.maximum(*(ndimage.distance_transform_edt(np.pad(error[0], 1))[1:-1, 1:-1] for error in errors))
            row, column = np.unravel_index(depth.argmax(), depth.shape)
            request["foreground" if truth[0, row, column] else "background"].append([column, row])
            masks.append(answer(request))
        corners = np.argwhere(truth[0])[:, ::-1]
        masks.append(answer({"roi": [*corners.min(axis=0), *corners.max(axis=0)]}))
        return [dsc(mask, truth) for mask in masks]


def play(name: str, options: argparse.Namespace) -> Iterator[tuple[dict[str, list[Scores]], dict[int, np.ndarray]]]:
    """Each order's scores in each draw; and the mean DSC of clicks, with no label and with the first draw's."""
    annotator, runs = Annotator(name, options), {"random": [], "representative": []}
    clicked = [source for source in annotator.queries if source not in annotator.draw(0)]
    with tempfile.TemporaryDirectory() as folder:
        learner = annotator.start(folder)
        unaided = annotator.score(learner, annotator.queries)
        clicks = {0: np.mean([annotator.click(learner, source) for source in clicked], axis=0)}
        for number in range(options.draws):
            learner = annotator.start(folder)
            runs["random"].append(annotator.label(learner, annotator.draw(number), unaided))
            if number == 0:
                clicks[len(learner.store.final)] = np.mean([annotator.click(learner, one) for one in clicked], axis=0)
            learner = annotator.start(folder)
            runs["representative"].append(annotator.label(learner, annotator.representative(learner, number), unaided))
    yield runs, clicks


def means(draws: list[Scores], count: int) -> np.ndarray:
    return np.array([np.mean(list(scores[count].values())) for scores in draws])


def gain(runs: dict[str, list[Scores]], count: int) -> str:
    """Representative less random, on the images that neither labelled, with its standard error over the draws."""
    pairs = ((plain[count], chosen[count]) for plain, chosen in zip(*runs.values(), strict=True))
    gains = [np.mean([chosen[one] - plain[one] for one in plain.keys() & chosen]) for plain, chosen in pairs]
    return f"{np.mean(gains):+.3f} ± {np.std(gains) / max(len(gains) - 1, 1) ** 0.5:.3f}"


def plot(path: Path, results: dict, counts: list[int]) -> None:
    figure = Figure((9, 3.6), layout="constrained")
    by_labels, by_clicks = figure.subplots(1, 2, sharey=True)
    for colour, (name, (runs, clicks)) in enumerate(results.items()):
        for style, (order, draws) in zip(("o--", "o-"), runs.items(), strict=True):
            curve = [means(draws, count).mean() for count in counts]
            by_labels.plot(counts, curve, style, color=f"C{colour}", label=f"{name}, {order}")
        for style, (count, scores) in zip(("o--", "o-"), clicks.items(), strict=True):
            by_clicks.plot(scores[:-1], style, color=f"C{colour}", label=f"{name}, {count} labels")
    by_labels.set(xlabel="labels submitted", ylabel="mean DSC", xticks=counts)
    by_clicks.set(xlabel="clicks")
    for axes in (by_labels, by_clicks):
        axes.grid(alpha=0.3)
        axes.legend(frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=110)


def main() -> None:
    parser = few_shot_parser(__doc__, draws=8)
    parser.add_argument("--sets", nargs="+", choices=list(FIVE_SETS)[:4], default=["polyps", "ISIC validation"])
    parser.add_argument("--steps", type=int, nargs="+", default=[1, 5, 10, LABELS], help="score after so many labels")
    parser.add_argument("--plot", type=Path, default=Path("runs/annotator.png"))
    options = parser.parse_args()
    results, counts = dict(zip(options.sets, rows_of(play, options.sets, options), strict=True)), [0, *options.steps]
    print_table(
        ["set", "labels", "random order", "its worst draw", "representative", "gain over random"],
        (
            [name, count, plain.mean(), plain.min(), means(runs["representative"], count).mean(), gain(runs, count)]
            for name, (runs, _) in results.items()
            for count in counts
            for plain in [means(runs["random"], count)]
        ),
    )
    print_table(
        ["set", "labels", "proposal", "1 click", *map(str, range(2, CLICKS + 1)), "a tight box alone"],
        ([name, count, *scores] for name, (_, clicks) in results.items() for count, scores in clicks.items()),
    )
    plot(options.plot, results, counts)


if __name__ == "__main__":
    main()
