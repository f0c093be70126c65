"""How well confidence foretells DSC, and how often images of other kinds are sent to review.

With --calibrate it fits the constants of monai_fss/inference/confidence.py on ISIC's training images instead.
"""

import random
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import curve_fit
from scipy.stats import spearmanr

from benchmarks.common import add_checkpoint, argument_parser, print_table
from benchmarks.few_shot_runner import dsc
from monai_fss import Segmenter
from monai_fss.inference.confidence import agreements, expected_dsc
from monai_fss.inference.pipeline import Item
from monai_fss.inference.result import Result
from monai_fss.io.folders.pairing import pair_masks
from monai_fss.io.folders.sources import Source, find_images
from monai_fss.io.masks.reading import read_mask
from monai_fss.scoring.confidence import check_confidences
from monai_fss.transforms.loading import to_pixels

DERMOSCOPY = {"PH²": "ph2/PH2Dataset", "ISIC 2017 validation": "isic2017/validation"}
OTHER_KINDS = {"chest X-rays": "cxr_lungs", "polyps": "kvasir_polyps", "photographs": "duts_classes/classes"}
# Each set's folder, its number of supports and of queries.
FEW_SHOT = {
    "lungs": ("cxr_lungs", 5, 40),
    "polyps": ("kvasir_polyps", 5, 40),
    "ultrasound": ("busi_ultrasound", 5, 40),
    "blood cells, two labels": ("wbc", 5, 40),
    "hippocampus volumes, two labels": ("hippocampus", 1, 10),
}
CALIBRATION_IMAGES, MOST_PHOTOGRAPHS = 500, 150

Pairs = Sequence[tuple[Source, Source]]


def shuffled_pairs(root: Path) -> Pairs:
    pairs = list(pair_masks(find_images(root).sources, root).pairs.items())
    random.Random(0).shuffle(pairs)
    return pairs


def segment(segmenter: Segmenter, images: Sequence[Source]) -> Iterator[tuple[Item, Result]]:
    pipeline, waiting = segmenter.pipeline, iter(images)
    while batch := [pipeline.load(image) for image in islice(waiting, 8)]:
        yield from ((item, pipeline.finish(item)) for item in pipeline.predict(batch))


def true_dsc(segmenter: Segmenter, result: Result, mask: Source) -> float:
    return dsc(result.slices, read_mask(mask, result.geometry), segmenter.support.labels)


def foretelling(title: str, segmenter: Segmenter, pairs: Pairs) -> list[object]:
    results = [result for _, result in segment(segmenter, [image for image, _ in pairs])]
    scores = np.array([true_dsc(segmenter, result, mask) for result, (_, mask) in zip(results, pairs, strict=True)])
    confidence = np.array([result.confidence for result in results])
    review = np.array([result.status == "review" for result in results])
    check = check_confidences(confidence, scores)
    by_status = [scores[part].mean() if part.any() else "" for part in (~review, review)]
    figures = [scores.mean(), confidence.mean(), check["spearman"], check["mean_absolute_error"]]
    return [title, len(pairs), *figures, f"{review.mean():.0%}", *by_status]


def foretellings(data: Path, built_in: Segmenter, **keys: Any) -> Iterator[list[object]]:
    for title, folder in DERMOSCOPY.items():
        yield foretelling(f"{title}, built-in prototype", built_in, shuffled_pairs(data / folder))
    for title, (folder, shots, queries) in FEW_SHOT.items():
        pairs = shuffled_pairs(data / folder)
        support = [(image.files[0], mask.files[0]) for image, mask in pairs[:shots]]
        yield foretelling(f"{title}, k = {shots}", Segmenter(support, **keys), pairs[shots:][:queries])


def refusals(data: Path, built_in: Segmenter) -> Iterator[list[object]]:
    for title, folder in OTHER_KINDS.items():
        images = find_images(data / folder).sources
        if title == "photographs":  # Their masks lie beside them, as PNG files.
            images = random.Random(0).sample([each for each in images if each.name.endswith(".jpg")], MOST_PHOTOGRAPHS)
        flags = [(result.status == "review", result.unlike) for _, result in segment(built_in, images)]
        yield [title, len(images), *(f"{share:.1%}" for share in np.mean(flags, axis=0))]


def calibrate(segmenter: Segmenter, pairs: Pairs) -> None:
    """The agreements count equally: weights fitted to one data set's masks rank another's worse."""
    cues, scores = [], []
    for (item, result), (_, mask) in zip(segment(segmenter, [image for image, _ in pairs]), pairs, strict=True):
        for cue, peak in zip(*agreements(result.logits, to_pixels(item["image"]), result.slices, [1]), strict=True):
            cues.append((cue.mean(), peak))
            scores.append(true_dsc(segmenter, result, mask))
    means, peaks = np.transpose(cues)
    (slope, intercept), _ = curve_fit(lambda x, slope, shift: expected_dsc(x, peaks, slope, shift), means, scores)
    print(f"INTERCEPT, SLOPE = {intercept:.2f}, {slope:.2f}")
    expected = expected_dsc(means, peaks, slope, intercept)
    print(f"Spearman on these {len(scores)} images: {spearmanr(expected, scores).statistic:.3f}")


def main() -> None:
    parser = add_checkpoint(argument_parser(__doc__))
    parser.add_argument("--preset", default="default")
    parser.add_argument("--calibrate", action="store_true")
    options = parser.parse_args()
    built_in = Segmenter(preset=options.preset, checkpoint=options.checkpoint)
    if options.calibrate:
        return calibrate(built_in, shuffled_pairs(options.data / "isic2017/train")[:CALIBRATION_IMAGES])
    columns = ["set", "images", "DSC", "confidence", "Spearman", "mean error", "review", "DSC if ok", "DSC if review"]
    print_table(columns, foretellings(options.data, built_in, preset=options.preset, checkpoint=options.checkpoint))
    print_table(["with the built-in prototype", "images", "review", "unlike"], refusals(options.data, built_in))


if __name__ == "__main__":
    main()
