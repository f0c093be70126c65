"""Whether a picture's form changes its mask: each PH² image saved in many ways, against the mask of the original."""

import io
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import imagecodecs
import numpy as np
from PIL import ExifTags, Image
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.encaps import encapsulate

from benchmarks.common import argument_parser, print_table
from benchmarks.few_shot_runner import dsc
from monai_fss import Segmenter
from monai_fss.data import find_images

Form = Callable[[np.ndarray], bytes]


def picture(format: str, mode: str = "RGB", turned: bool = False, **options: Any) -> Form:
    def encode(pixels: np.ndarray) -> bytes:
        content, tags = io.BytesIO(), Image.Exif()
        if turned:
            pixels, tags[ExifTags.Base.Orientation] = np.rot90(pixels), 6
        image = Image.fromarray(pixels)
        (image.quantize() if mode == "P" else image.convert(mode)).save(content, format, exif=tags, **options)
        return content.getvalue()

    return encode


def dicom(syntax: str = uid.ExplicitVRLittleEndian, codec: Form | None = None, photometric: str = "RGB") -> Form:
    def encode(pixels: np.ndarray) -> bytes:
        content, dataset = io.BytesIO(), Dataset()
        dataset.file_meta = FileMetaDataset()
        dataset.SOPClassUID = uid.VLPhotographicImageStorage
        dataset.set_pixel_data(pixels, "RGB", 8)
        dataset.file_meta.TransferSyntaxUID, dataset.PhotometricInterpretation = syntax, photometric
        if codec:
            dataset.add_new("PixelData", "OB", encapsulate([codec(pixels)]))
        dataset.save_as(content, enforce_file_format=True)
        return content.getvalue()

    return encode


LOSSLESS: dict[str, Form] = {
    "PNG with alpha and EXIF rotation": picture("PNG", "RGBA", turned=True, compress_level=1),
    "PNG, 16 bits": lambda pixels: imagecodecs.png_encode(pixels * np.uint16(257), level=1),
    "TIFF, CMYK": picture("TIFF", "CMYK"),
    "WebP, lossless": picture("WEBP", lossless=True, method=0, quality=0),
    "DICOM, uncompressed": dicom(),
    "DICOM, JPEG-LS": dicom(uid.JPEGLSLossless, imagecodecs.jpegls_encode),
}
LOSSY: dict[str, Form] = {
    "JPEG, quality 95": picture("JPEG", quality=95),
    "JPEG, quality 75, EXIF rotation": picture("JPEG", turned=True, quality=75),
    "JPEG, quality 75, CMYK": picture("JPEG", "CMYK", quality=75),
    "WebP, quality 80": picture("WEBP", quality=80, method=2),
    "PNG, 256 colours": picture("PNG", "P", compress_level=1),
    "DICOM, JPEG quality 90": dicom(uid.JPEGBaseline8Bit, picture("JPEG", quality=90), "YBR_FULL_422"),
}


def main() -> None:
    data = argument_parser(__doc__).parse_args().data
    segmenter, forms = Segmenter(), LOSSLESS | LOSSY
    scores: dict[str, list[float]] = {name: [] for name in forms}
    with TemporaryDirectory() as folder:
        path = Path(folder, "picture")
        for place, source in enumerate(find_images(data / "ph2" / "PH2Dataset").sources):
            pixels = np.array(Image.open(source.files[0]))
            original = segmenter(source.files[0]).mask
            for name, encode in (LOSSY if place % 10 else forms).items():  # Lossless forms give the same pixels.
                path.write_bytes(encode(pixels))
                scores[name].append(dsc(segmenter(path).mask, original))
    print_table(
        ["form", "lossless", "mean DSC", "lowest DSC", "identical masks"],
        (
            [name, "yes" if name in LOSSLESS else "no", np.mean(each), min(each), f"{each.count(1)} of {len(each)}"]
            for name, each in scores.items()
        ),
    )


if __name__ == "__main__":
    main()
