"""Dermoscopy with no annotation: this product beside Otsu, k-means, the spectral step alone and SAM ViT-B.

Each method's masks, and a report that compares them, are left under --output. SAM takes many seconds an image on a
CPU, so its masks are kept from one run to the next.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import baselines
from benchmarks.common import add_checkpoint, argument_parser, print_table
from monai_fss import Segmenter
from monai_fss.io.folders.sources import find_images
from monai_fss.io.formats import stem
from monai_fss.io.images.reading import read_image
from monai_fss.io.masks.writing import write_mask
from monai_fss.scoring import evaluate

# Each set's title, images and truth.
SETS = {
    "ph2": ("PH²", "ph2/PH2Dataset", "ph2/PH2Dataset"),
    "isic": ("ISIC 2017 validation", "isic2017/validation/images", "isic2017/validation"),
}
PRODUCT = {"default": "monai-fss", "accurate": "monai-fss, `--preset accurate`"}
RIVALS = {
    "spectral": ("the spectral step alone", baselines.spectral),
    "otsu": ("Otsu", baselines.otsu),
    "k-means": ("k-means", baselines.k_means),
    "sam": ("SAM ViT-B, centre click", baselines.sam_centre_click),
}


def write_masks(method: Callable[[np.ndarray], np.ndarray], images: Path, folder: Path, keep: bool) -> None:
    for source in find_images(images).sources:
        path = folder / f"{stem(source.files[0].name)}.png"
        if not (keep and path.exists()):
            scan = read_image(source)
            write_mask(method(scan.pixels[0])[None].astype(np.uint8), scan.geometry, path)


def interval(estimate: dict[str, float], sign: str = "") -> str:
    return "{0[mean]:{1}.3f} ({0[low]:{1}.3f} to {0[high]:{1}.3f})".format(estimate, sign)


def compare(images: Path, truth: Path, output: Path, with_sam: bool, **keys: Any) -> Iterator[list[object]]:
    """One row for each method."""
    titles = dict(PRODUCT)
    for preset in PRODUCT:
        Segmenter(preset=preset, output=output / preset, **keys).segment_folder(images)
    for name, (title, method) in RIVALS.items():
        if with_sam or name != "sam":
            write_masks(method, images, output / name, keep=name == "sam")
            titles[name] = title
    summary = evaluate([output / name for name in titles], truth, output / "comparison").summary
    differences = {each["method"]: interval(each["overall"]["dsc"], "+") for each in summary["differences"]}
    for name, title in titles.items():
        scores = summary["methods"][name]["overall"]
        means = [scores[metric]["mean"] for metric in ("hammoud", "xor", "thresholded_jaccard")]
        yield [title, interval(scores["dsc"]), differences.get(name, ""), *means, f"{scores['hd95']['mean']:.1f}"]
    if not with_sam:
        yield [RIVALS["sam"][0], "not run", "", "", "", "", ""]


def main() -> None:
    parser = add_checkpoint(argument_parser(__doc__))
    parser.add_argument("--output", type=Path, default=Path("build/dermoscopy"))
    parser.add_argument("--sam", nargs="*", choices=list(SETS), default=list(SETS), help="the sets to run SAM on")
    arguments = parser.parse_args()
    for name, (title, images, truth) in SETS.items():
        images, truth = arguments.data / images, arguments.data / truth
        columns = [f"{title}, {len(find_images(images).sources)} images", "DSC", "minus monai-fss"]
        rows = compare(images, truth, arguments.output / name, name in arguments.sam, checkpoint=arguments.checkpoint)
        print_table([*columns, "Hammoud", "XOR", "ISIC score", "HD95 (px)"], rows)


if __name__ == "__main__":
    main()
