"""What a DICOM image's stored values mean, and how the file asks for them to be shown."""

from collections.abc import Callable, Iterable

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_modality_lut, apply_voi

from monai_fss.io.dicom import header
from monai_fss.io.geometry import Geometry
from monai_fss.io.images.frames import Extent, Frames, Range, rescale


def physical(stored: np.ndarray, dataset: Dataset, frame: int) -> np.ndarray:
    """A frame's values (rows, columns, channels) in the modality's units."""
    if stored.shape[-1] > 1:
        return stored
    if dataset.get("ModalityLUTSequence"):
        return apply_modality_lut(stored, dataset)
    group = header.frame_group(dataset, frame, "PixelValueTransformationSequence")
    return rescale(
        stored, header.number(group, "RescaleSlope", 1.0) or 1.0, header.number(group, "RescaleIntercept", 0.0)
    )


def padding_range(dataset: Dataset, frame: int) -> Range | None:
    """The physical values that fill what lies outside a frame's field of view (PS3.3 C.7.5.1.1.2)."""
    for prefix in ("", "Float", "DoubleFloat"):
        value = header.converted(dataset, f"{prefix}PixelPaddingValue")
        if isinstance(value, int | float) and not np.isnan(value):
            limit = header.converted(dataset, f"{prefix}PixelPaddingRangeLimit")
            stored = np.array([[value], [limit if isinstance(limit, int | float) else value]])
            if not prefix:  # Writers mix up US and SS.
                stored = stored.astype(np.int16 if dataset.PixelRepresentation else np.uint16)
            ends = physical(stored, dataset, frame)
            return float(ends.min()), float(ends.max())
    return None


def as_frames(
    values: np.ndarray,
    geometry: Geometry,
    dataset: Dataset,
    paddings: Iterable[Range | None],
    extent: Extent | None = None,
) -> Frames:
    """Physical `values`, with what their first file says about showing them."""
    photometric, is_grey = header.text(dataset, "PhotometricInterpretation"), values.shape[-1] == 1
    return Frames(
        values,
        geometry,
        bits=8 if photometric == "PALETTE COLOR" else dataset.get("BitsStored") or 16,
        window=_window(dataset) if is_grey else None,
        inverted=photometric == "MONOCHROME1",
        extent=extent,
        padding=tuple(sorted(set(filter(None, paddings)))) if is_grey else (),
        is_hounsfield=is_grey and _is_hounsfield(dataset, values),
    )


def _is_hounsfield(dataset: Dataset, values: np.ndarray) -> bool:
    """True of CT, but not of its localisers and screenshots, nor of a scanner that was never calibrated."""
    group = header.frame_group(dataset, 0, "PixelValueTransformationSequence")
    return (
        header.text(dataset, "Modality") == "CT"
        and "LOCALIZER" not in header.image_type(dataset)
        and header.text(group, "RescaleType") in ("", "HU", "US")
        and bool(header.number(group, "RescaleIntercept", 0) <= -1000 or values.min() < 0)
    )


def _window(dataset: Dataset) -> Callable[[np.ndarray], np.ndarray] | None:
    """The file's first window, or else its lookup table (PS3.3 C.11.2)."""
    group = header.frame_group(dataset, 0, "FrameVOILUTSequence")
    centre, width = header.number(group, "WindowCenter", 0), header.number(group, "WindowWidth", 0)
    function = header.text(group, "VOILUTFunction")
    if width > 0 and function == "SIGMOID":
        return lambda values: 127.5 + 127.5 * np.tanh(2 * (values - centre) / width)
    if width > 0:
        top = centre + width / 2 - (function != "LINEAR_EXACT" and width > 1)
        return lambda values: np.interp(values, (centre - width / 2, top), (0, 255))
    if group.get("VOILUTSequence"):
        _, first, bits = group.VOILUTSequence[0].LUTDescriptor
        entries = np.arange(first, first + (group.VOILUTSequence[0].LUTDescriptor[0] or 2**16))
        levels = apply_voi(entries, group) * (255 / (2**bits - 1))
        return lambda values: np.interp(values, entries, levels.clip(0, 255))
    return None
