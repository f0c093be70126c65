"""Telling annotations that are not read, so that their images are not taken for unlabelled ones."""

import re
from pathlib import Path

from monai_fss.io.formats import Format

_BY_SUFFIX = {
    ".roi": "an ImageJ ROI",
    ".geojson": "GeoJSON",
    ".ndpa": "an NDP.view annotation",
    ".qpdata": "QuPath's data",
    ".mrb": "a Slicer scene",
    ".fcsv": "Slicer's markups",
}
_SHAPE_KEYS = rb"shapes?|annotations?|regions|polygons?|points|vertices|segmentation|bbox|boxes|rle|contours?|markups"
# The first pattern that is found in a file with the suffix tells what it is.
_BY_CONTENT = {
    ".json": {
        "GeoJSON": rb'"coordinates"\s*:\s*\[',
        "a VIA annotation": rb'"(?:shape_attributes|_via_\w+)"\s*:',
        "a JSON file of shapes, damaged or in another layout": rb'(?i)"(?:%b)"\s*:\s*[\[{]' % _SHAPE_KEYS,
    },
    ".xml": {
        "an ASAP annotation": rb"<ASAP_Annotations",
        "an XML annotation": rb"(?i)<(?:annotations?|polygon|bndbox|vertex|roi|contour)[\s>]|<key>ROIs<",
    },
    ".txt": {"a YOLO annotation": rb"\A(?:\xef\xbb\xbf)?\s*\d+(?:[ \t]+[01](?:\.\d*)?(?:e-\d+)?){4,}\s*?(?:\n|\Z)"},
    ".csv": {"a table of outlines": rb"(?i)\A[^\n]*(?:encoded_?pixels|region_shape_attributes|\brle|_rle\b|polygon)"},
    ".zip": {"a set of ImageJ ROIs": rb"(?s)\APK\x03\x04.{26}[ -~]{1,255}\.roi"},
}
_BY_DICOM_CLASS = {
    "1.2.840.10008.5.1.4.1.1.66.5": "a DICOM surface segmentation",
    "1.2.840.10008.5.1.4.1.1.91.1": "a DICOM microscopy annotation",
    "1.2.840.10008.5.1.4.1.1.481.3": "a damaged RTSTRUCT",
}
_HEAD_BYTES = 2**16


def unread_kind(path: Path, format: Format | None) -> str | None:
    """What a file that is no image is, if it looks like an annotation."""
    if format is Format.DICOM:
        from monai_fss.io.dicom.header import read_header, sop_class

        dataset = read_header(path, ["SOPClassUID", "GraphicAnnotationSequence"])
        is_drawing = dataset.get("GraphicAnnotationSequence")
        return "a drawing in a DICOM presentation state" if is_drawing else _BY_DICOM_CLASS.get(sop_class(dataset))
    suffix = path.suffix.lower()
    if suffix not in _BY_CONTENT:
        return _BY_SUFFIX.get(suffix)
    with path.open("rb") as file:
        content = file.read(-1 if suffix == ".json" else _HEAD_BYTES)
    return next((kind for kind, pattern in _BY_CONTENT[suffix].items() if re.search(pattern, content)), None)
