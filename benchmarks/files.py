"""What reading and writing cost, beside Pillow's decoding of the same picture in the same run."""

import io
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import pydicom
from PIL import Image
from pydicom.encaps import encapsulate

from benchmarks.common import argument_parser, median_seconds, print_table
from monai_fss import Segmenter
from monai_fss.data import find_images, read_image, write_mask


def costs(path: Path, picture: bytes, segmenter: Segmenter, output: Path) -> list[str]:
    """Time the file at `path`, whose pixels Pillow can decode from `picture`."""
    result = segmenter(path)

    def whole() -> None:
        result = segmenter(path)
        write_mask(result.slices, result.geometry, output)

    pillow, read, write, total = (
        1000 * median_seconds(work, repeats=5)
        for work in (
            lambda: Image.open(io.BytesIO(picture)).load(),
            lambda: read_image(path, 224),
            lambda: write_mask(result.slices, result.geometry, output),
            whole,
        )
    )
    milliseconds = [f"{time:.1f}" for time in (pillow, read, write, total)]
    return [*milliseconds, f"{(read + write) / pillow:.2f}", f"{total / pillow:.2f}"]


def rows(data: Path, scratch: Path) -> Iterator[list[str]]:
    segmenter, output = Segmenter(), scratch / "mask.png"
    dataset = pydicom.dcmread(max((data / "siim_dicom").glob("*.dcm"), key=lambda path: path.stat().st_size))
    jpeg, dicom = scratch / "photograph.jpg", scratch / "photograph.dcm"
    Image.fromarray(read_image(dataset.filename).pixels[0]).resize((6000, 4000)).save(jpeg, quality=95)
    stream = jpeg.read_bytes()
    dataset.Columns, dataset.Rows, dataset.PixelData = 6000, 4000, encapsulate([stream])
    dataset.save_as(dicom)
    bitmap = find_images(data / "ph2" / "PH2Dataset").sources[0].files[0]
    for kind, path, picture in (("JPEG", jpeg, stream), ("DICOM", dicom, stream), ("BMP", bitmap, bitmap.read_bytes())):
        width, height = Image.open(io.BytesIO(picture)).size
        yield [f"{kind}, {width} x {height}", *costs(path, picture, segmenter, output)]


def main() -> None:
    data = argument_parser(__doc__).parse_args().data
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        times = ["Pillow's decode, ms", "read at 224 px, ms", "write PNG, ms", "file to mask file, ms"]
        print_table(["file", *times, "read and write / Pillow", "file to mask file / Pillow"], rows(data, scratch))
        for number in range(10_000):
            (scratch / f"{number}.jpg").touch()
        print(f"Listing 10,000 pictures takes {1000 * median_seconds(lambda: find_images(scratch), repeats=3):.0f} ms.")


if __name__ == "__main__":
    main()
