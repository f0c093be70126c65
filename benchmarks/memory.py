"""Peak memory of a folder's segmentation, on 1,000 images and on 10,000."""

from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import argument_parser, print_table, run_python
from monai_fss import Segmenter
from monai_fss.io.folders.sources import find_images

COMMAND = "import sys; from benchmarks.memory import segment; segment(*sys.argv[1:])"


def segment(images: str, output: str, network: str) -> None:
    """Run the folder. With ``network`` set to ``once``, every batch gets a copy of the first one's logits."""
    segmenter = Segmenter(output=output)
    if network == "once":
        inferer, first = segmenter.pipeline.inferer, {}

        def repeat(batch, model):
            if len(batch) not in first:
                first[len(batch)] = inferer(batch, model)
            return first[len(batch)].clone()

        segmenter.pipeline.inferer = repeat
    segmenter.segment_folder(images).raise_if_incomplete()


def peak_gb(images: list[Path], count: int, network: str) -> float:
    """Segment a folder of ``count`` links to ``images``."""
    with TemporaryDirectory() as folder:
        links = Path(folder, "images")
        links.mkdir()
        for number, image in zip(range(count), cycle(images)):
            (links / f"{number}{image.suffix}").symlink_to(image.resolve())
        return run_python("-c", COMMAND, links, f"{folder}/out", network).peak_gb


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[1_000, 10_000])
    parser.add_argument(
        "--network", choices=("always", "once"), default="always", help="once is ten times quicker, and tests the rest"
    )
    options = parser.parse_args()
    images = [source.files[0] for source in find_images(options.data / "ph2" / "PH2Dataset").sources]
    Segmenter()(images[0])  # compiling the engine on first use would raise the first peak
    peaks = [peak_gb(images, count, options.network) for count in options.counts]
    rows = [
        (f"{count:,}", f"{peak:.2f}", f"{peak / peaks[0]:.2f}")
        for count, peak in zip(options.counts, peaks, strict=True)
    ]
    print_table(("PH² images", "peak GB", "times the first"), rows)


if __name__ == "__main__":
    main()
