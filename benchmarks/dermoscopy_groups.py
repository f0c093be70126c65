"""Where annotation-free dermoscopy works and where it does not: by lesion, by skin, and on damaged images."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from skimage.color import rgb2lab

from benchmarks.common import add_checkpoint, argument_parser, print_table
from benchmarks.few_shot_runner import dsc
from monai_fss import Segmenter
from monai_fss.data.ph2_cases import ph2_cases
from monai_fss.io.folders.pairing import pair_masks
from monai_fss.io.folders.sources import Source, find_images
from monai_fss.io.images.reading import read_image
from monai_fss.io.masks.reading import read_mask

SIZES = {"lesion under 5% of the frame": 0.05, "lesion 5 to 20%": 0.2, "lesion 20 to 50%": 0.5, "lesion over 50%": 1}
TONES = {"skin L* under 60": 60, "skin L* 60 to 70": 70, "skin L* over 70": 100}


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


def cases(data: Path) -> Iterator[tuple[str, Source, Source, list[str]]]:
    for case in ph2_cases(data / "ph2/PH2Dataset"):
        yield "PH²", case.image, case.mask, [case.diagnosis]
    root = data / "isic2017/validation"
    for image, mask in pair_masks(find_images(root / "images").sources, root).pairs.items():
        yield "ISIC validation", image, mask, []


def group(value: float, limits: dict[str, float]) -> str:
    return next(name for name, limit in limits.items() if value <= limit)


def main() -> None:
    parser = add_checkpoint(argument_parser(__doc__))
    parser.add_argument("--preset", default="default")
    options = parser.parse_args()
    segmenter = Segmenter(preset=options.preset, checkpoint=options.checkpoint)
    scores: dict[tuple[str, str], list[float]] = defaultdict(list)
    for name, image, mask, diagnosis in cases(options.data):
        scan = read_image(image)
        pixels, truth = scan.pixels[0], read_mask(mask, scan.geometry)[0] > 0
        lightness = rgb2lab(pixels[::4, ::4])[..., 0]
        skin = lightness[~truth[::4, ::4] & (lightness > 20)]  # without the lens's corners
        tone = [group(float(np.median(skin)), TONES)] if skin.size else []
        score = dsc(segmenter(pixels).mask, truth)
        for row in ("all", group(truth.mean(), SIZES), *diagnosis, *tone):
            scores[row, name].append(score)
        for row, damage in DAMAGE.items():
            scores[row, name].append(dsc(segmenter(damage(pixels)).mask, truth))

    def cell(values: list[float]) -> str:
        return f"{np.mean(values):.3f} ({len(values)})" if values else ""

    sets = ("PH²", "ISIC validation")
    rows = ("all", *SIZES, "common nevus", "atypical nevus", "melanoma", *TONES, *DAMAGE)
    print_table(["mean DSC (images)", *sets], ([row, *(cell(scores[row, name]) for name in sets)] for row in rows))


if __name__ == "__main__":
    main()
