"""Dermoscopy with no annotation.

methods  this product beside Otsu, k-means, the spectral step alone and SAM ViT-B. Each method's masks, and a report
         that compares them, are left under --output. SAM is slow, so its masks are kept from one run to the next.
groups   the product's DSC by lesion size, diagnosis and skin tone, and on altered images. L* is the median lightness
         of the skin, which depends on the exposure too. Darkened images do not stand in for real dark skin.
"""

import argparse
import io
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image
from skimage.color import rgb2lab

from benchmarks import baselines
from benchmarks.common import FIVE_SETS, PH2, Row, add_choices, add_model, dsc, link_pairs, pairs_in, print_table
from monai_fss import Segmenter
from monai_fss.data.ph2_cases import ph2_cases
from monai_fss.io.folders.sources import find_images
from monai_fss.io.formats import stem
from monai_fss.io.images.reading import read_image
from monai_fss.io.masks.reading import read_mask
from monai_fss.io.masks.writing import write_mask
from monai_fss.scoring import evaluate

SETS = {"ph2": PH2, "isic": FIVE_SETS["isic"]}
PEERS = {
    "spectral": baselines.spectral,
    "otsu": baselines.otsu,
    "k-means": baselines.k_means,
    "sam": baselines.sam_centre_click,
}
SIZES = {"lesion under 5% of the frame": 0.05, "lesion 5 to 20%": 0.2, "lesion 20 to 50%": 0.5, "lesion over 50%": 1}
TONES = {"skin L* under 60": 60, "skin L* 60 to 70": 70, "skin L* over 70": 100}


def write_masks(method: Callable[[np.ndarray], np.ndarray], images: Path, folder: Path, keep: bool) -> None:
    for source in find_images(images).sources:
        path = folder / f"{stem(source.files[0].name)}.png"
        if not (keep and path.exists()):
            scan = read_image(source)
            write_mask(method(scan.pixels[0])[None].astype(np.uint8), scan.geometry, path)


def interval(estimate: dict[str, float], sign: str = "") -> str:
    return "{0[mean]:{1}.3f} ({0[low]:{1}.3f} to {0[high]:{1}.3f})".format(estimate, sign)


def compare(images: Path, truth: Path, output: Path, peers: Sequence[str], **keys: Any) -> Iterator[Row]:
    """One row for each method."""
    Segmenter(output=output / "monai-fss", **keys).segment_folder(images)
    for name in peers:
        write_masks(PEERS[name], images, output / name, keep=name == "sam")
    names = ["monai-fss", *peers]
    summary = evaluate([output / name for name in names], truth, output / "comparison").summary
    differences = {each["method"]: interval(each["overall"]["dsc"], "+") for each in summary["differences"]}
    for name in names:
        scores = summary["methods"][name]["overall"]
        means = [scores[metric]["mean"] for metric in ("hammoud", "xor", "thresholded_jaccard")]
        yield [name, interval(scores["dsc"]), differences.get(name, ""), *means, f"{scores['hd95']['mean']:.1f}"]


def tinted(*gains: float) -> Callable[[np.ndarray], np.ndarray]:
    return lambda pixels: (pixels * np.array(gains)).clip(0, 255).astype(np.uint8)


def as_jpeg(pixels: np.ndarray) -> np.ndarray:
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=15)
    return np.array(Image.open(file))


def darkened(pixels: np.ndarray) -> np.ndarray:
    """Browner and darker, the skin more than the lesion, so that there is also less contrast."""
    return tinted(0.55, 0.42, 0.34)(255 * (pixels / 255) ** 0.7)


DAMAGE = {
    "darkened skin": darkened,
    "warm cast": tinted(1.15, 1, 0.75),
    "cold cast": tinted(0.8, 1, 1.2),
    "JPEG quality 15": as_jpeg,
}


def group(value: float, limits: dict[str, float]) -> str:
    return next(name for name, limit in limits.items() if value <= limit)


def groups(root: Path, segmenter: Segmenter) -> Iterator[Row]:
    diagnoses = {case.image.files[0].name: [case.diagnosis] for case in ph2_cases(root)} if root.match(PH2) else {}
    scores: dict[str, list[float]] = defaultdict(list)
    for image, mask in pairs_in(root):
        scan = read_image(image)
        pixels, truth = scan.pixels[0], read_mask(mask, scan.geometry)[0] > 0
        lightness = rgb2lab(pixels[::4, ::4])[..., 0]
        skin = lightness[~truth[::4, ::4] & (lightness > 20)]  # without the lens's corners
        tone = [group(float(np.median(skin)), TONES)] if skin.size else []
        score = dsc(segmenter(pixels).mask, truth)
        for row in ("all", group(truth.mean(), SIZES), *diagnoses.get(image.files[0].name, []), *tone):
            scores[row].append(score)
        for row, damage in DAMAGE.items():
            scores[row].append(dsc(segmenter(damage(pixels)).mask, truth))
    for row in ("all", *SIZES, "common nevus", "atypical nevus", "melanoma", *TONES, *DAMAGE):
        if scores[row]:
            yield [row, len(scores[row]), np.mean(scores[row])]


def add_options(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_choices(parser, "--tables", ["methods", "groups"], ["methods"])
    add_choices(parser, "--sets", SETS, SETS)
    add_choices(parser, "--peers", PEERS, [name for name in PEERS if name != "sam"])
    parser.add_argument("--output", type=Path, default=Path("runs/dermoscopy"))


def run(options: argparse.Namespace) -> None:
    keys = {"preset": options.preset, "checkpoint": options.checkpoint}
    for name in options.sets:
        root = options.data / SETS[name]
        if "methods" in options.tables:
            with TemporaryDirectory() as folder:
                links = link_pairs(pairs := pairs_in(root), Path(folder))
                columns = [f"{name}, {len(pairs)} images", "DSC", "minus monai-fss", "Hammoud", "XOR", "ISIC score"]
                rows = compare(links / "images", links, options.output / name, options.peers, **keys)
                print_table([*columns, "HD95 (px)"], rows)
        if "groups" in options.tables:
            print_table([name, "images", "DSC"], groups(root, Segmenter(**keys)))
