"""Peak memory of ``monai-fss segment`` on 1,000 images and on 10,000."""

from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.common import argument_parser, print_table, run_python
from monai_fss.data.sources import find_images

COMMAND = "import sys; from monai_fss.cli import main; sys.exit(main())"


def peak_gb(images: list[Path], count: int) -> float:
    """Segment a folder of ``count`` links to ``images``."""
    with TemporaryDirectory() as folder:
        links = Path(folder, "images")
        links.mkdir()
        for number, image in zip(range(count), cycle(images)):
            (links / f"{number}{image.suffix}").symlink_to(image.resolve())
        return run_python("-c", COMMAND, "segment", str(links), "--output", f"{folder}/out").peak_gb


def main() -> None:
    parser = argument_parser(__doc__)
    parser.add_argument("--counts", type=int, nargs="+", default=[1_000, 10_000])
    options = parser.parse_args()
    images = [source.files[0] for source in find_images(options.data / "ph2" / "PH2Dataset").sources]
    peak_gb(images, 1)  # compiling the engine on first use would raise the first peak
    peaks = [peak_gb(images, count) for count in options.counts]
    rows = [
        (f"{count:,}", f"{peak:.2f}", f"{peak / peaks[0]:.2f}")
        for count, peak in zip(options.counts, peaks, strict=True)
    ]
    print_table(("PH² images", "peak GB", "times the first"), rows)


if __name__ == "__main__":
    main()
