"""What the fast path costs in DSC: each set, from the same supports, with it and with the whole encoder in fp32."""

import random
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from benchmarks.common import argument_parser, print_table
from benchmarks.few_shot_runner import RememberingEncoder, dsc
from monai_fss import Segmenter
from monai_fss.inference.bundle import load_network
from monai_fss.io.folders.pairing import pair_masks
from monai_fss.io.folders.sources import Source, find_images
from monai_fss.io.images.reading import read_image
from monai_fss.io.masks.reading import read_mask

# Each set's images, masks and number of supports; with none, the built-in prototype serves.
SETS = {
    "PH²": ("ph2/PH2Dataset", "ph2/PH2Dataset", 0),
    "ISIC validation": ("isic2017/validation/images", "isic2017/validation/masks", 0),
    "lungs": ("cxr_lungs/images", "cxr_lungs/masks", 5),
    "polyps": ("kvasir_polyps/images", "kvasir_polyps/masks", 5),
    "ultrasound": ("busi_ultrasound/images", "busi_ultrasound/masks", 5),
    "blood cells": ("wbc/images", "wbc/masks", 5),
    "hippocampus": ("hippocampus/images", "hippocampus/masks", 1),
    "liver CT": ("chaos_ct/DICOM_anon", "chaos_ct/Ground", 1),
}
MOST_VOLUMES = 5

Pairs = list[tuple[Source, Source]]


def segmenter(support: list[tuple], fast: bool) -> Segmenter:
    network = load_network(device="cpu")
    network.encoder = RememberingEncoder(fast=fast)
    network.prototype.distilled = fast
    return Segmenter(support or None, network=network)


def scores(support: list[tuple], queries: Pairs) -> Iterator[list[float]]:
    """Each query's DSC without the fast path, with it, and between the two."""
    exact, fast = segmenter(support, fast=False), segmenter(support, fast=True)
    for image, mask in queries:
        slow, quick = exact.pipeline(image), fast.pipeline(image)
        truth = read_mask(mask, like=slow.geometry)
        compared = ((slow.slices, truth), (quick.slices, truth), (quick.slices, slow.slices))
        yield [dsc(*pair, list(exact.support.labels)) for pair in compared]


def choices(pairs: Pairs, shots: int) -> Iterator[tuple[list[tuple], Pairs]]:
    """Yield a support and its queries. A set of one volume is its own query, from two slices at a time."""
    if len(pairs) == 1:
        ((image, mask),) = pairs
        geometry = read_image(image, 8).geometry
        whole = read_mask(mask, like=geometry)
        half = len(whole) // 2
        for first in range(half):
            drawn = whole * (np.arange(len(whole)) % half == first)[:, None, None]
            yield [(image.files[0].parent, geometry.to_source(drawn))], pairs
        return
    for at in range(0, len(pairs), shots) if shots else [0]:
        support = [(image.files[0], mask.files[0]) for image, mask in pairs[at : at + shots]]
        yield support, pairs[:at] + pairs[at + shots :]


def compare(title: str, data: Path, draws: int) -> list[object]:
    images, masks, shots = SETS[title]
    pairs = list(pair_masks(find_images(data / images).sources, data / masks).pairs.items())
    random.Random(0).shuffle(pairs)
    if pairs[0][0].is_volume:
        pairs = pairs[:MOST_VOLUMES]
    each_draw = np.array([list(scores(*draw)) for draw in islice(choices(pairs, shots), draws)])
    # The queries of one draw err together, so with supports it is the draws that are independent.
    before, after, _ = (each_draw.mean(1) if shots else each_draw[0]).T
    error = (before - after).std(ddof=1) / np.sqrt(len(before))
    agreement = float(np.median(each_draw[..., 2]))
    lost = f"{(before - after).mean():+.4f} ± {error:.4f}"
    return [title, each_draw.shape[1], f"{before.mean():.4f}", f"{after.mean():.4f}", lost, agreement]


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--sets", nargs="+", choices=list(SETS), default=list(SETS))
    parser.add_argument("--draws", type=int, default=8, help="choices of supports to average over")
    arguments = parser.parse_args()
    columns = ["set", "queries", "DSC, fp32", "DSC, fast", "lost ± s.e.", "median DSC between the two"]
    print_table(columns, (compare(title, arguments.data, arguments.draws) for title in arguments.sets))


if __name__ == "__main__":
    main()
