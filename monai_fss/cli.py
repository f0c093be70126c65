"""The ``monai-fss`` command. Each command imports what it needs, so that help and usage errors come at once."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from monai_fss.errors import printable, report_failure
from monai_fss.io.formats import MASK_SUFFIXES

INTERRUPTED = 130

_OPTIONS: dict[str, dict[str, Any]] = {
    "--support": {
        "type": Path,
        "help": "a folder with images/ and masks/ or boxes.csv, a data set, a saved prototype, or an output folder "
        "with accepted masks (default: the built-in dermoscopy prototype)",
    },
    "--labels": {"help": "the mask values to use and their names, as in 255=nucleus,128=cytoplasm"},
    "--preset": {"default": "default", "help": "default, or accurate, which takes up to twenty times as long"},
    "--encoder-weights": {"type": Path, "metavar": "FILE", "help": "the encoder's weights, for use with no network"},
    "--device": {"help": "cpu, cuda or cuda:N (default: a GPU if there is one)"},
    "--overwrite": {"action": "store_true", "help": "also replace corrected and foreign files, and keep a backup"},
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command and return its exit status."""
    options = vars(_parser().parse_args(arguments))
    try:
        return options.pop("command")(**options) or 0
    except (Exception, KeyboardInterrupt) as error:
        if not report_failure(error):
            raise
        return INTERRUPTED if isinstance(error, KeyboardInterrupt) else 1


def _segment(images: Path, **keys: Any) -> None:
    """Segment images, and write masks, a table and a report."""
    from monai_fss.inference.bundle import build, open_bundle

    bundle = open_bundle(dataset_dir=images, **keys)
    build(bundle, "run")
    build(bundle, "finalize")


def _fit(encoder_weights: str | None = None, device: str | None = None, **options: Any) -> None:
    """Save a support's prototype, to give to --support."""
    from monai_fss.finetuning.fit import fit
    from monai_fss.inference.bundle import load_network

    notes = fit(load_network(encoder_weights, device), **options).notes
    for line in [*notes, f"Prototype: {options['output']}"]:
        print(printable(line))


def _evaluate(**options: Any) -> int:
    """Score any method's masks against true ones."""
    from monai_fss.scoring.evaluation import evaluate

    evaluation = evaluate(**options)
    print(evaluation.text)
    return 0 if evaluation.complete else 1


def _label(**options: Any) -> None:
    """Annotate in a browser or in 3D Slicer, with a MONAI Label server that learns from each submitted mask."""
    from monai_fss.label.server import serve

    serve(**options)


def _export_labels(**options: Any) -> None:
    """Write the labels saved in MONAI Label as a support folder."""
    from monai_fss.label.export import export_labels

    print(f"Labels exported to {options['folder']}: {export_labels(**options)}")


def _export_bundle(**options: Any) -> None:
    """Copy the MONAI bundle into a new folder. With --support, the copy follows that support."""
    from monai_fss.run.export import export_bundle

    print(f"Bundle: {export_bundle(**options)}")


def _demo(output: Path, **keys: Any) -> None:
    """Segment generated images: skin lesions with no masks, then cells and a volume from one example each."""
    from monai_fss.demo import write_jobs

    for number, job in enumerate(write_jobs(output)):
        print("\n" * bool(number) + f"{job.title}:", flush=True)
        _segment(job.images, output=job.output, support=job.support, **keys)


class _Parser(argparse.ArgumentParser):
    """Takes no abbreviations, since a misspelt option must not pass for another, and fails in one line."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {printable(message)} (see --help)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="monai-fss", description="Annotation-free few-shot medical image segmentation.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, function: Callable[..., int | None], *shared: str) -> Callable[..., Any]:
        subparser = commands.add_parser(name, help=function.__doc__, description=function.__doc__)
        subparser.set_defaults(command=function)
        for option in shared:
            subparser.add_argument(option, **_OPTIONS[option])
        return subparser.add_argument

    add = command("segment", _segment, *_OPTIONS)
    add("images", type=Path, metavar="IMAGES", help="a file, a folder (searched in depth) or a PH2 root")
    add("--output", type=Path, required=True, metavar="OUT", help="the folder for masks/, the tables and report.html")
    add(
        "--format",
        choices=MASK_SUFFIXES,
        help="that of the masks (default: png for pictures, nifti where it can hold a volume)",
    )
    add("--drawn", type=Path, help="masks of a few slices to complete: a file, or a folder with one for each volume")
    add("--probabilities", action="store_true", help="also write each label's probabilities, on the image's own grid")

    add = command("fit", _fit, "--labels", "--encoder-weights", "--device", "--overwrite")
    add("support", type=Path, metavar="SUPPORT", help="a support folder")
    add("--output", type=Path, required=True, metavar="FILE", help="the prototype's file")
    add(
        "--finetune", action="store_true", help="also train a small head on the masks, kept if it wins on some left out"
    )

    add = command("evaluate", _evaluate, "--labels", "--overwrite")
    add("predictions", type=Path, nargs="+", metavar="PREDICTIONS", help="a folder of masks, or several to compare")
    add("truth", type=Path, metavar="TRUTH", help="a folder of true masks, or a PH2 root")
    add("--output", type=Path, required=True, metavar="OUT", help="the folder for the tables and report.html")
    add("--images", type=Path, metavar="FOLDER", help="the images, to draw outlines on")
    add("--groups", type=Path, metavar="CSV", help="a table with a row for each image")
    add("--group-by", metavar="COLUMN", help="the column to group the scores by")
    add("--seed", type=int, default=0, help="for the bootstrap intervals")

    add = command("label", _label, "--support", "--labels", "--preset", "--encoder-weights", "--device")
    add("studies", type=Path, metavar="STUDIES", help="the folder of images to annotate")
    add("--output", type=Path, metavar="FOLDER", help="where labels are kept (default: STUDIES/labels)")
    add("--port", type=int, default=8000, help="(default: %(default)s)")
    add("--host", default="127.0.0.1", help="(default: %(default)s, this machine alone)")
    add("--allow-origin", action="append", default=[], metavar="URL", help="a web viewer's origin; may be repeated")

    add = command("export-labels", _export_labels)
    add("studies", type=Path, metavar="STUDIES", help="the folder that was annotated")
    add("folder", type=Path, metavar="FOLDER", help="the support folder to make")
    add("--output", type=Path, metavar="LABELS", help="as it was given to the label command")

    add = command("export-bundle", _export_bundle, "--support", "--labels", "--encoder-weights", "--device")
    add("folder", type=Path, metavar="FOLDER", help="the bundle's root")

    add = command("demo", _demo, "--device", "--overwrite")
    add("--output", type=Path, required=True, metavar="OUT", help="the folder for the samples and their results")
    return parser
