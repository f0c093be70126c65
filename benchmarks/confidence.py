"""How well confidence predicts DSC, and how often images of other kinds are sent to review.

A few-shot row is one random draw of supports, and "expected" is what those supports predict. Poor masks have a DSC
under 0.6, and good ones over 0.85.

With --calibrate it fits the constants of monai_fss/inference/confidence.py on ISIC's training images instead.
"""

import argparse
import random
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from scipy.optimize import curve_fit

from benchmarks.common import add_model, dsc, pairs_in, print_table
from monai_fss import Segmenter
from monai_fss.inference.confidence import expected_dsc
from monai_fss.inference.pipeline import Item
from monai_fss.inference.result import Result
from monai_fss.io.folders.sources import Source, find_images
from monai_fss.io.masks.reading import read_mask
from monai_fss.scoring.confidence import check_confidences

DERMOSCOPY = {"PH²": "ph2/PH2Dataset", "ISIC 2017 validation": "isic2017/validation"}
OTHER_KINDS = {"chest X-rays": "cxr_lungs", "polyps": "kvasir_polyps", "photographs": "duts_classes/classes"}
# Each set's folder, its number of supports and of queries, and its labels.
FEW_SHOT = {
    "lungs": ("cxr_lungs", 5, 40, None),
    "polyps": ("kvasir_polyps", 5, 40, None),
    "ultrasound": ("busi_ultrasound", 5, 40, None),
    "fetal head": ("fetal_head", 1, 40, None),
    "blood cells, two labels": ("wbc", 5, 40, None),
    "retinal vessels": ("retina_vessels", 2, 5, None),
    "hippocampus, two labels": ("hippocampus", 1, 10, None),
    "cardiac MR, three labels": ("heart_mr", 3, 7, None),
    "abdominal MR, four labels": ("abdomen_mr", 3, 5, None),
    "abdominal CT, four labels": ("abdomen_ct", 2, 3, "1,2,3,6"),
}
POOR, GOOD = 0.6, 0.85
CALIBRATION_IMAGES, MOST_PHOTOGRAPHS = 500, 150

Pairs = Sequence[tuple[Source, Source]]


def shuffled_pairs(root: Path) -> Pairs:
    pairs = pairs_in(root)
    random.Random(0).shuffle(pairs)
    return pairs


def segment(segmenter: Segmenter, images: Sequence[Source]) -> Iterator[tuple[Item, Result]]:
    pipeline, waiting = segmenter.pipeline, iter(images)
    while batch := [pipeline.load(image) for image in islice(waiting, 8)]:
        yield from ((item, pipeline.finish(item)) for item in pipeline.predict(batch))


def true_dsc(segmenter: Segmenter, result: Result, mask: Source) -> float:
    return dsc(result.slices, read_mask(mask, result.geometry), segmenter.support.labels)


def outcomes(segmenter: Segmenter, pairs: Pairs) -> np.ndarray:
    """(N, 3): each result's DSC, its confidence, and whether it is marked for review."""
    results = (result for _, result in segment(segmenter, [image for image, _ in pairs]))
    return np.array(
        [
            (true_dsc(segmenter, result, mask), result.confidence, result.status == "review")
            for result, (_, mask) in zip(results, pairs, strict=True)
        ]
    )


def row(title: str, found: np.ndarray, expected: object = "") -> list[object]:
    scores, confidence, review = found.T
    check = check_confidences(confidence, scores)
    caught, passed = review[scores < POOR], 1 - review[scores > GOOD]
    shares = [f"{int(each.sum())} of {len(each)}" if len(each) else "" for each in (caught, passed)]
    means = scores.mean(), expected, confidence.mean()
    return [title, len(scores), *means, check["spearman"], check["mean_absolute_error"], *shares]


def foretellings(data: Path, built_in: Segmenter, **keys: Any) -> Iterator[list[object]]:
    pooled = []
    for title, folder in DERMOSCOPY.items():
        pooled.append(outcomes(built_in, shuffled_pairs(data / folder)))
        yield row(f"{title}, built-in prototype", pooled[-1])
    for title, (folder, shots, queries, labels) in FEW_SHOT.items():
        pairs = shuffled_pairs(data / folder)
        segmenter = Segmenter([(image.files[0], mask.files[0]) for image, mask in pairs[:shots]], labels, **keys)
        pooled.append(outcomes(segmenter, pairs[shots:][:queries]))
        check = segmenter.support.check
        yield row(f"{title}, k = {shots}", pooled[-1], float(np.mean([*check.expected.values()])) if check else "")
    yield row("all", np.concatenate(pooled))


def refusals(data: Path, built_in: Segmenter) -> Iterator[list[object]]:
    for title, folder in OTHER_KINDS.items():
        images = find_images(data / folder).sources
        if title == "photographs":  # Their masks lie beside them, as PNG files.
            images = random.Random(0).sample([each for each in images if each.name.endswith(".jpg")], MOST_PHOTOGRAPHS)
        flags = [(result.status == "review", result.unlike) for _, result in segment(built_in, images)]
        yield [title, len(images), *(f"{share:.1%}" for share in np.mean(flags, axis=0))]


def calibrate(segmenter: Segmenter, pairs: Pairs) -> None:
    rows = [
        (item["quality"][0], float(result.logits.max()), true_dsc(segmenter, result, mask))
        for (item, result), (_, mask) in zip(segment(segmenter, [image for image, _ in pairs]), pairs, strict=True)
        if result.mask.any()
    ]
    quality, peaks, scores = np.transpose(rows)
    (slope, offset), _ = curve_fit(lambda x, slope, offset: expected_dsc(x, peaks, slope, offset), quality, scores)
    print(f"SLOPE, BUILT_IN_OFFSET = {slope:.2f}, {offset:.2f}")


def add_options(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--calibrate", action="store_true")


def run(options: argparse.Namespace) -> None:
    built_in = Segmenter(preset=options.preset, checkpoint=options.checkpoint)
    if options.calibrate:
        return calibrate(built_in, shuffled_pairs(options.data / "isic2017/train")[:CALIBRATION_IMAGES])
    columns = [
        "set",
        "images",
        "DSC",
        "expected",
        "confidence",
        "Spearman",
        "mean error",
        "poor, to review",
        "good, ok",
    ]
    print_table(columns, foretellings(options.data, built_in, preset=options.preset, checkpoint=options.checkpoint))
    print_table(["with the built-in prototype", "images", "review", "unlike"], refusals(options.data, built_in))
