"""What each stage of training takes, beside F. Run it on an idle machine."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from ignite.engine import Events
from monai.bundle import ConfigWorkflow

from benchmarks.common import argument_parser, print_table, yardstick
from monai_fss.inference.bundle import bundle_root
from monai_fss.training import distillation

IMAGES, CLASSES, STEPS, BATCH = 64, 16, 40, 16


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def training(data: Path, scratch: Path) -> Iterator[tuple[str, float]]:
    """The bundle's ``train.json``, cut short."""
    (images := scratch / "images").mkdir()
    for file in sorted((data / "isic2017/train/images").iterdir())[:IMAGES]:
        (images / file.name).symlink_to(file.resolve())
    keys = {"dataset_dir": str(images), "output_dir": str(scratch / "run"), "device": "cpu"}
    sizes = {"epochs": 1, "classes": CLASSES, "steps": STEPS, "batch_size": BATCH}
    workflow = ConfigWorkflow(str(bundle_root() / "configs/train.json"), **sizes, **keys)
    workflow.initialize()
    part = workflow.parser.get_parsed_content
    encoder = part("network_def").encoder

    yield "finding lesions, for each image", seconds(lambda: part("lesions")) / IMAGES
    lesions = part("lesions")
    yield "the built-in prototype, for each lesion", seconds(lambda: part("prototype")) / len(lesions.images)

    trainer, ends = part("train#trainer"), [time.perf_counter()]
    trainer.add_event_handler(Events.ITERATION_COMPLETED, lambda: ends.append(time.perf_counter()))
    trainer.run()
    yield "an epoch's episodes, for each invented class", (ends[1] - ends[0]) / CLASSES
    yield f"a step of the decoder, {BATCH} examples", (ends[-1] - ends[1]) / (STEPS - 1)

    def teach(steps: int) -> float:
        with patch.object(distillation, "FEWEST_PICTURES", IMAGES):
            return seconds(lambda: distillation.distil_head(encoder, lesions, part("prototype"), 1, steps, 0))

    asking = teach(1)
    yield "the distilled head's examples, for each", asking / IMAGES
    yield "a step of the distilled head, 8 examples", (teach(1 + 5 * STEPS) - asking) / (5 * STEPS)


def main() -> None:
    data, unit = argument_parser(__doc__).parse_args().data, yardstick()
    with TemporaryDirectory() as scratch:
        rows = [("F", unit), *training(data, Path(scratch))]
    print_table(["what", "ms", "F"], ([what, f"{1e3 * each:,.0f}", f"{each / unit:.1f}"] for what, each in rows))


if __name__ == "__main__":
    main()
