"""The pixels of one DICOM file, in every common transfer syntax."""

import io
import re
import struct
from collections.abc import Iterator
from typing import Any

import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.pixels import apply_color_lut, convert_color_space, iter_pixels

from monai_fss.io.dicom.header import PIXEL_KEYWORDS, SEGMENTATION_CLASSES, frame_count, sop_class, text
from monai_fss.io.guards import UnusableError
from monai_fss.io.images.frames import Extent
from monai_fss.io.images.pictures import draft, open_picture

_LOSSY_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
# pydicom's own plugins for lossless and 12-bit JPEG are under the GPL, or (GDCM) refuse 12 bits.
_CODECS = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "jpeg8_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k_decode"),
}
_JPEG_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])")  # Those that start a segment.
_JPEG_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_RLE_BEST_RATIO = 64


def decode_frames(dataset: Dataset, size: int | None = None) -> Iterator[tuple[np.ndarray, Extent | None]]:
    """Each frame's stored values (rows, columns, 1 or 3), colour as RGB, and its extent if `size` reduced it."""
    if not any(keyword in dataset for keyword in PIXEL_KEYWORDS):
        raise UnusableError("is cut off before the end of its pixel data")
    syntax = _transfer_syntax(dataset)
    frames: Iterator[tuple[np.ndarray, Extent | None]]
    if syntax in _CODECS:
        streams = generate_frames(dataset.PixelData, number_of_frames=frame_count(dataset))
        frames = (_decode_stream(stream, dataset, syntax, size) for stream in streams)
    elif dataset.BitsAllocated == 1 and syntax in uid.UncompressedTransferSyntaxes:  # Frames can start inside a byte.
        shape = (frame_count(dataset), dataset.Rows, dataset.Columns)
        bits = np.unpackbits(np.frombuffer(dataset.PixelData, np.uint8), bitorder="little")
        frames = ((frame, None) for frame in bits[: np.prod(shape)].reshape(shape))
    elif syntax in (*uid.UncompressedTransferSyntaxes, uid.RLELossless):
        if syntax == uid.RLELossless:
            _check_long_enough(dataset, 8 * _RLE_BEST_RATIO * len(dataset.PixelData) // dataset.BitsAllocated)
        dataset.add_new("NumberOfFrames", "IS", frame_count(dataset))  # It may be malformed, or in quotes.
        frames = ((frame, None) for frame in iter_pixels(dataset))
    else:
        raise UnusableError(f"has a transfer syntax that is not read ({syntax.name[:64]})")
    has_palette = text(dataset, "PhotometricInterpretation") == "PALETTE COLOR"
    # A segmentation's values are its labels, whatever colours it suggests for them.
    palette = _palette(dataset) if has_palette and sop_class(dataset) not in SEGMENTATION_CLASSES else None
    for index in range(frame_count(dataset)):
        frame, extent = next(frames, (None, None))
        if frame is None:
            raise UnusableError(f"is cut off after {index} of its {frame_count(dataset)} frames")
        yield np.atleast_3d(frame if palette is None else palette[frame]), extent


def _palette(dataset: Dataset) -> np.ndarray:
    """The 8-bit colour of each stored value. Some files keep 8-bit colours in 16-bit entries."""
    entries = dataset.RedPaletteColorLookupTableDescriptor[0] or 2**16
    for keyword in (f"{colour}PaletteColorLookupTableData" for colour in ("Red", "Green", "Blue", "Alpha")):
        # pydicom cannot read 8-bit entries that were padded to an even length, or more than 256 of them.
        if 0 < len(table := dataset.get(keyword) or b"") < 2 * entries:
            dataset[keyword].value = np.frombuffer(table, np.uint8)[:entries].astype(np.uint16).tobytes()
    values = np.arange(256, dtype=np.uint8) if dataset.BitsAllocated == 8 else np.arange(2**16, dtype=np.uint16)
    colours = apply_color_lut(values, dataset)[:, :3]
    return (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)


def _transfer_syntax(dataset: Dataset) -> uid.UID:
    if not dataset.file_meta.get("TransferSyntaxUID"):  # A bare data set: pydicom has worked out its encoding.
        implicit, little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    return dataset.file_meta.TransferSyntaxUID


def _decode_stream(
    stream: bytes, dataset: Dataset, syntax: uid.UID, size: int | None
) -> tuple[np.ndarray, Extent | None]:
    photometric = text(dataset, "PhotometricInterpretation")
    if syntax in _LOSSY_JPEG and dataset.BitsAllocated == 8:
        with open_picture(io.BytesIO(stream)) as image:
            _check_matches_header(dataset, image.height, image.width)
            # The stream's markers tell its colour space better than the header does. With none, libjpeg assumes YCbCr.
            if photometric != "RGB" or {"jfif", "adobe_transform"} & image.info.keys():
                extent = draft(image, size)
                return np.array(image), extent
            return _decode_unmarked(image, size)

    import imagecodecs

    if b"\xff\xd9" not in stream[-64:] and not stream.rstrip(b"\0\xff").endswith(b"\xff\xd9"):
        raise UnusableError("has a compressed frame that is cut off")  # libjpeg would fill the rest in.
    rows, columns, samples = _declared_shape(stream, syntax)
    _check_matches_header(dataset, rows, columns)
    if samples > 4:
        raise UnusableError(f"holds {samples} samples for each pixel")
    is_lossless_jpeg = syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1)
    if is_lossless_jpeg:  # It takes at least a bit for each sample.
        _check_long_enough(dataset, 8 * len(stream))
    unconverted = (
        {"colorspace": "RGB", "outcolorspace": "RGB"} if is_lossless_jpeg and dataset.SamplesPerPixel == 3 else {}
    )
    frame = getattr(imagecodecs, _CODECS[syntax])(stream, **unconverted)
    _check_matches_header(dataset, *frame.shape[:2])
    if photometric.startswith("YBR_FULL") and syntax not in _LOSSY_JPEG:
        frame = convert_color_space(frame, "YBR_FULL", "RGB")
    # Only the header knows the sign: JPEG has none, and JPEG 2000 encoders get it wrong.
    spare_bits = max(0, 8 * frame.itemsize - dataset.BitsStored)
    typed = frame.view(f"{'i' if dataset.PixelRepresentation else 'u'}{frame.itemsize}")
    return typed << spare_bits >> spare_bits, None


def _decode_unmarked(image: Any, size: int | None) -> tuple[np.ndarray, Extent | None]:
    """A JPEG that names no colour space, under a header that says RGB, as some also say of YCbCr."""
    names, across, down, tables = zip(*image.layer, strict=True)
    # libjpeg is right where the components are named R, G and B, and where they are subsampled, as RGB never is.
    is_clear = bytes(names) == b"RGB" or len(set(zip(across, down, strict=True))) > 1
    extent = draft(image, size, None if is_clear else "YCbCr")
    frame = np.array(image)
    if not is_clear and len(set(tables)) > 1:  # Tables for luminance and chrominance, and the detail is in the first.
        first, *others = np.abs(np.diff(frame[::8].astype(np.int16), axis=1)).sum(axis=(0, 1))
        if max(others) < 0.6 * first:
            frame = np.array(image.convert("RGB"))
    return frame, extent


def _declared_shape(stream: bytes, syntax: uid.UID) -> tuple[int, int, int]:
    """The rows, columns and samples that a decoder would set memory aside for."""
    if syntax in uid.JPEG2000TransferSyntaxes:
        boxes = b"jp2c" if stream[4:8] == b"jP  " else b""
        if (start := stream.find(boxes + b"\xff\x4f\xff\x51")) >= 0:
            right, bottom, left, top, samples = struct.unpack_from(">8x4I16xH", stream, start + len(boxes))
            return bottom - top, right - left, samples
    else:
        start = 0
        while marker := _JPEG_MARKER.search(stream, start):
            if ord(marker[1]) in _JPEG_FRAME_MARKERS:
                return struct.unpack_from(">3xHHB", stream, marker.end())
            start = marker.end() + int.from_bytes(stream[marker.end() : marker.end() + 2])
    raise UnusableError("has a compressed frame that is damaged")


def _check_long_enough(dataset: Dataset, most_pixels: int) -> None:
    if most_pixels < dataset.Rows * dataset.Columns:
        raise UnusableError(
            f"is cut off, or too short for the {dataset.Columns} x {dataset.Rows} pixels that it declares"
        )


def _check_matches_header(dataset: Dataset, rows: int, columns: int) -> None:
    if (rows, columns) != (dataset.Rows, dataset.Columns):
        raise UnusableError(
            f"is damaged: it holds {columns} x {rows} pixels where its header says {dataset.Columns} x {dataset.Rows}"
        )
