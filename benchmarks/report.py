"""What the report adds to a ``segment`` run, in CPU time, and how long a page of 10,000 results takes to open."""

import os
import shutil
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
from selenium import webdriver

from benchmarks.common import argument_parser, print_table
from monai_fss import Segmenter
from monai_fss.inference.confidence import REVIEW_BELOW
from monai_fss.io.ledger import Ledger
from monai_fss.report import save_thumbnail, write_segment_report
from monai_fss.report.overlays import overlay_name
from monai_fss.run import results
from monai_fss.training.synthetic.skin import lesion_image

RESULTS = 10_000
# Milliseconds from the start of the navigation until the first page's pictures are decoded and a frame is drawn.
WHEN_DRAWN = """return Promise.all([...document.images].map((image) => image.decode()))
    .then(() => new Promise(requestAnimationFrame)).then(() => [document.images.length, performance.now()])"""


def run_cost(images: Path, output: Path, support: Any = None) -> list[object]:
    """A warm run's CPU milliseconds and kilobytes for each image. The report's are those inside its own calls."""
    segmenter, spent = Segmenter(support, output=output, overwrite=True, device="cpu"), []

    def timed(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **options: Any) -> Any:
            start = time.thread_time()
            result = function(*arguments, **options)
            spent.append(time.thread_time() - start)
            return result

        return call

    segmenter.segment_folder(images)
    with (
        patch.object(results.ResultFolder, "_save_overlay", timed(results.ResultFolder._save_overlay)),
        patch.object(results, "mask_digest", timed(results.mask_digest)),
        patch.object(results, "write_segment_report", timed(results.write_segment_report)),
    ):
        start = time.process_time()
        count = len(segmenter.segment_folder(images).rows)
        rest = time.process_time() - start - sum(spent)
    size = sum(file.stat().st_size for file in (output / "report_files").iterdir())
    milliseconds = (f"{1000 * seconds / count:.1f}" for seconds in (rest, sum(spent)))
    return [count, *milliseconds, f"{sum(spent) / rest:.1%}", round(size / 1000 / count)]


def opening_cost(output: Path) -> list[object]:
    """The size of a page of generated results, and the median of three openings, each in a new Chromium."""
    generator = np.random.default_rng(0)
    pixels, mask = lesion_image(0, (224, 224))
    save_thumbnail(output, "model", pixels[None], mask[None])
    rows = []
    for number, confidence in enumerate(generator.beta(8, 2, RESULTS).tolist()):
        name, area = f"patient_{number // 4}/image_{number}", int(generator.lognormal(9, 1))
        sizes = {"area_px": area, "diameter_px": area**0.5, "objects": 1}
        verdict = {"status": "review" if confidence < REVIEW_BELOW else "ok", "confidence": confidence}
        rows.append({"image": f"{name}.jpg", "mask": f"masks/{name}.png", "mask_digest": f"{number:032x}"})
        rows[-1] |= sizes | verdict
        os.link(*(output / f"{overlay_name(key)}.thumbnail.js" for key in ("model", f"{name}.jpg")))
    page = write_segment_report(Ledger(output), rows, {255: "object"})
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    for argument in ("--headless=new", "--no-sandbox", "--window-size=1400,900"):
        options.add_argument(argument)
    seconds, cpu_seconds = [], []
    for _ in range(3):
        with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
            browser.execute_cdp_cmd("Performance.enable", {})
            browser.get(page.as_uri())
            pictures, milliseconds = browser.execute_script(WHEN_DRAWN)
            metrics = browser.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
        seconds.append(milliseconds / 1000)
        cpu_seconds += [metric["value"] for metric in metrics if metric["name"] == "ProcessTime"]
    times = (f"{statistics.median(each):.2f}" for each in (seconds, cpu_seconds))
    return [f"{RESULTS:,}", f"{page.stat().st_size / 1e6:.1f}", pictures, *times]


def main() -> None:
    data = argument_parser(__doc__).parse_args().data
    volumes = sorted((data / "abdomen_mr/images").iterdir())
    runs = {
        "PH², 768 px BMP": (data / "ph2/PH2Dataset", None),
        "ISIC, full-size JPEG": (data / "isic_full_size/images", None),
        "SIIM-ISIC, DICOM photographs": (data / "siim_dicom", None),
        "an MR volume, from one other": (volumes[0], [(volumes[1], data / "abdomen_mr/masks" / volumes[1].name)]),
    }
    with TemporaryDirectory() as scratch:
        print_table(
            ["run", "images", "without the report (ms)", "the report (ms)", "added", "`report_files/` (kB)"],
            ([title, *run_cost(images, Path(scratch, title), support)] for title, (images, support) in runs.items()),
        )
        columns = ["results", "page (MB)", "pictures drawn", "seconds", "CPU seconds of the page's process"]
        print_table(columns, [opening_cost(Path(scratch, "page"))])


if __name__ == "__main__":
    main()
