"""Draws the manual's pictures: the product's own results on the demo's generated images."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont
from skimage.measure import label, regionprops

from benchmarks.common import dsc
from monai_fss import Segmenter, demo
from monai_fss.io.geometry import Geometry
from monai_fss.io.images.reading import Scan
from monai_fss.metrics.surface import edge
from monai_fss.report.overlays import label_colour

WIDTH, CAPTION_HEIGHT, GAP = 224, 24, 4
FOUND, GIVEN = label_colour(0), "yellow"


def outlined(pixels: np.ndarray, outlines: dict[str, np.ndarray]) -> np.ndarray:
    """An RGB picture `WIDTH` wide, with each (H, W) mask's outline in its colour."""
    size = WIDTH, round(WIDTH * pixels.shape[0] / pixels.shape[1])
    canvas = np.array(Image.fromarray(pixels).convert("RGB").resize(size, Image.Resampling.BICUBIC))
    for colour, mask in outlines.items():
        region = np.asarray(Image.fromarray(mask != 0).convert("L").resize(size, Image.Resampling.BILINEAR)) > 127
        canvas[edge(~region, at_frame=False)] //= 2
        canvas[edge(region) | edge(region ^ edge(region))] = ImageColor.getrgb(colour)
    return canvas


def strip(panels: Sequence[tuple[np.ndarray, str]]) -> Image.Image:
    """Pictures side by side, each over its caption."""
    height = len(panels[0][0])
    sheet = Image.new("RGB", (len(panels) * (WIDTH + GAP) - GAP, height + CAPTION_HEIGHT), "white")
    for place, (pixels, caption) in enumerate(panels):
        sheet.paste(Image.fromarray(pixels), (left := place * (WIDTH + GAP), 0))
        middle = left + WIDTH / 2, height + CAPTION_HEIGHT / 2
        ImageDraw.Draw(sheet).text(middle, caption, "black", ImageFont.load_default(14), anchor="mm")
    return sheet


def skin_pictures() -> dict[str, Image.Image]:
    segmenter, samples = Segmenter(), demo.lesions()[:8]
    results = [(pixels, truth, segmenter(pixels)) for pixels, truth in samples]
    found = [(outlined(pixels, {FOUND: each.mask}), f"confidence {each.confidence:.2f}") for pixels, _, each in results]
    scored = [
        (outlined(pixels, {GIVEN: truth, FOUND: each.mask}), f"DSC {dsc(each.mask, truth):.2f}")
        for pixels, truth, each in results
    ]
    return {"dermoscopy": strip(found[:4]), "scoring": strip(scored[4:])}


def cell_pictures() -> dict[str, Image.Image]:
    (example, mask), *queries = demo.cells()
    segmenter = Segmenter([(example, mask)])
    results = [(pixels, segmenter(pixels)) for pixels, _ in queries]
    found = [(outlined(pixels, {FOUND: result.mask}), "found") for pixels, result in results]
    pixels, result = results[-1]
    steps = {"image": pixels, "probabilities": 255 * result.probabilities[0], "mask": 255 * (result.mask > 0)}
    return {
        "few-shot": strip([(outlined(example, {GIVEN: mask}), "your example"), *found]),
        "monai": strip([(outlined(np.asarray(each).astype(np.uint8), {}), name) for name, each in steps.items()]),
    }


def volume_picture() -> Image.Image:
    (pixels, truth), middle = demo.organs()[1], demo.SLICES // 2
    drawn = truth * (np.arange(len(truth)) == middle)[:, None, None]
    scan = Scan(pixels[..., None], Geometry(truth.shape, True, voxel_size=demo.VOXEL_MM[::-1]))
    mask = Segmenter().pipeline(scan, scan.geometry.to_source(drawn)).slices
    return strip(
        [
            (outlined(pixels[index], {GIVEN: drawn[index]}), f"slice {index + 1}, drawn")
            if index == middle
            else (outlined(pixels[index], {FOUND: mask[index]}), f"slice {index + 1}, found")
            for index in (middle - 4, middle - 2, middle, middle + 3)
        ]
    )


def prompt_picture() -> Image.Image:
    pixels, truth = demo.cells()[1]
    cell = max(regionprops(label(truth)), key=lambda region: region.area * region.solidity**8)
    (y, x), (top, left, bottom, right), segmenter = cell.centroid, cell.bbox, Segmenter()
    rows, columns = np.indices(truth.shape)
    dot = np.hypot(rows - y, columns - x) < 0.01 * len(truth)
    box = (top <= rows) & (rows < bottom) & (left <= columns) & (columns < right)
    clicked, boxed = segmenter(pixels, foreground=[(x, y)]), segmenter(pixels, box=(left, top, right, bottom))
    panels = {"image": {}, "a click": {GIVEN: dot, FOUND: clicked.mask}, "a box": {GIVEN: box, FOUND: boxed.mask}}
    return strip([(outlined(pixels, outlines), caption) for caption, outlines in panels.items()])


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "docs", help="(default: docs)")


def run(options: argparse.Namespace) -> None:
    options.output.mkdir(parents=True, exist_ok=True)
    for name, picture in (
        skin_pictures() | cell_pictures() | {"volumes": volume_picture(), "label": prompt_picture()}
    ).items():
        picture.save(options.output / f"{name}.jpg", quality=70, subsampling=0)
