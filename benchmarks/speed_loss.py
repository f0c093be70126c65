"""What the fast path costs in DSC: each set, from the same supports, with it and in plain fp32 torch."""

import random
from pathlib import Path

import numpy as np

from benchmarks.common import argument_parser, print_table
from benchmarks.few_shot_runner import dsc
from monai_fss import Segmenter
from monai_fss.data.masks import read_mask
from monai_fss.data.pairing import pair_masks
from monai_fss.data.sources import find_images

# Each set's images, masks and number of supports; with none, the built-in prototype serves.
SETS = {
    "PH²": ("ph2/PH2Dataset", "ph2/PH2Dataset", 0),
    "ISIC validation": ("isic2017/validation/images", "isic2017/validation/masks", 0),
    "lungs": ("cxr_lungs/images", "cxr_lungs/masks", 5),
    "polyps": ("kvasir_polyps/images", "kvasir_polyps/masks", 5),
    "ultrasound": ("busi_ultrasound/images", "busi_ultrasound/masks", 5),
    "blood cells": ("wbc/images", "wbc/masks", 5),
    "hippocampus": ("hippocampus/images", "hippocampus/masks", 1),
}
SLICES_PER_VOLUME = 35


def compare(title: str, data: Path, most: int | None) -> list[object]:
    images, masks, shots = SETS[title]
    pairs = list(pair_masks(find_images(data / images).sources, data / masks).pairs.items())
    random.Random(0).shuffle(pairs)
    supports, queries = pairs[:shots], pairs[shots:]
    if most:
        queries = queries[: max(most // SLICES_PER_VOLUME, 1) if queries[0][0].is_volume else most]
    support = [(image.files[0], mask.files[0]) for image, mask in supports] or None
    exact, fast = (Segmenter(support, device="cpu", fast=choice) for choice in (False, True))
    values, scores = list(exact.support.labels), []
    for image, mask in queries:
        slow, quick = exact.pipeline(image), fast.pipeline(image)
        truth = read_mask(mask, like=slow.geometry)
        compared = ((slow.slices, truth), (quick.slices, truth), (quick.slices, slow.slices))
        scores.append([dsc(*pair, values) for pair in compared])
    before, after, agreement = np.transpose(scores)
    error = (before - after).std() / np.sqrt(len(scores))
    lost = f"{(before - after).mean():+.4f} ± {error:.4f}"
    return [title, len(queries), f"{before.mean():.4f}", f"{after.mean():.4f}", lost, float(np.median(agreement))]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=list(SETS), default=list(SETS))
    parser.add_argument("--most", type=int, help="at most this many queries, or about as many slices, from each set")
    arguments = parser.parse_args()
    columns = ["set", "queries", "DSC, fp32", "DSC, fast", "lost ± s.e.", "median DSC between the two"]
    print_table(columns, (compare(title, arguments.data, arguments.most) for title in arguments.sets))


if __name__ == "__main__":
    main()
