"""The pixels of one DICOM file, in every common transfer syntax."""

import io
from collections.abc import Iterator

import numpy as np
from pydicom import Dataset, uid
from pydicom.encaps import generate_frames
from pydicom.pixels import apply_color_lut, convert_color_space, iter_pixels

from monai_fss.data.dicom_header import frame_count, text
from monai_fss.data.frames import Extent
from monai_fss.data.guards import UnusableError
from monai_fss.data.pictures import draft, open_picture

_LOSSY_JPEG = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
# pydicom's own plugins for lossless and 12-bit JPEG are under the GPL, or (GDCM) refuse 12 bits.
_CODECS = {
    **dict.fromkeys(uid.JPEGTransferSyntaxes, "jpeg8_decode"),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode"),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k_decode"),
}


def decode_frames(dataset: Dataset, size: int | None = None) -> Iterator[tuple[np.ndarray, Extent | None]]:
    """Each frame's stored values (rows, columns, 1 or 3), colour as RGB, and its extent if `size` reduced it."""
    if not any(keyword in dataset for keyword in ("PixelData", "FloatPixelData", "DoubleFloatPixelData")):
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
        dataset.add_new("NumberOfFrames", "IS", frame_count(dataset))  # It may be malformed, or in quotes.
        frames = ((frame, None) for frame in iter_pixels(dataset))
    else:
        raise UnusableError(f"has a transfer syntax that is not read ({syntax.name[:64]})")
    palette = _palette(dataset) if text(dataset, "PhotometricInterpretation") == "PALETTE COLOR" else None
    for index in range(frame_count(dataset)):
        frame, extent = next(frames, (None, None))
        if frame is None:
            raise UnusableError(f"is cut off after {index} of its {frame_count(dataset)} frames")
        yield np.atleast_3d(frame if palette is None else palette[frame]), extent


def _palette(dataset: Dataset) -> np.ndarray:
    """The 8-bit colour of each stored value. Some files keep 8-bit colours in 16-bit entries."""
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
            is_unmarked_rgb = photometric == "RGB" and not {"jfif", "adobe_transform"} & image.info.keys()
            extent = draft(image, size, "YCbCr" if is_unmarked_rgb else None)
            return np.array(image), extent

    import imagecodecs

    if b"\xff\xd9" not in stream[-64:] and not stream.rstrip(b"\0\xff").endswith(b"\xff\xd9"):
        raise UnusableError("has a compressed frame that is cut off")  # libjpeg would fill the rest in.
    is_lossless_jpeg = syntax in (uid.JPEGLossless, uid.JPEGLosslessSV1)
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


def _check_matches_header(dataset: Dataset, rows: int, columns: int) -> None:
    if (rows, columns) != (dataset.Rows, dataset.Columns):
        raise UnusableError(f"holds {columns} x {rows} pixels where its header says {dataset.Columns} x {dataset.Rows}")
