"""The pictures behind the outlines: reading them sharp enough to judge by, and encoding them for a browser.

A copy is a JPEG in the grey levels that the network saw, with at most `COPY_SIDE` pixels along a side, or
`LARGEST_SIDE` for images in tiles. A volume's is shrunk to `MOST_VOXELS`, and past about 780 large slices to the
network's size. Masks are exact up to `LARGEST_SIDE`.

Where an image's own file is linked, the viewer looks where the run found it, and then at the same place relative to the
page. If it is in neither, the viewer shows the copy and says so.
"""

import base64
import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from imagecodecs import jpeg8_encode
from PIL import ExifTags, Image

from monai_fss.io.folders.sources import Source
from monai_fss.io.geometry import Geometry
from monai_fss.io.guards import UnusableError, naming
from monai_fss.io.images.pictures import JPEG_FORMATS, open_picture
from monai_fss.io.images.reading import Scan, read_frames, read_image, to_scan

THUMBNAIL_SIDE, COPY_SIDE, LARGEST_SIDE = 224, 1536, 4096
MOST_VOXELS = 100_000_000  # of a volume's copy
_WORTH_READING = 1.6 * THUMBNAIL_SIDE  # a copy's side, under which it is hardly sharper than what the network saw
_BROWSERS_FORMATS = (*JPEG_FORMATS, "PNG", "BMP", "WEBP")


@dataclass(frozen=True, eq=False)
class Backdrop:
    """An image as the report keeps it.

    Attributes:
        pixels: uint8 (D, h, w, C), squashed to any size.
        side: the longest that a slice's copy may have. With 0, only the thumbnail is kept.
        is_linked: whether the viewer is to show the image's own file, where it finds that.
        small: the same slices at about a thumbnail's size, if they are at hand.
    """

    pixels: np.ndarray
    side: int = COPY_SIDE
    is_linked: bool = False
    small: np.ndarray | None = None

    def thumbnail(self, index: int) -> str:
        """One slice, small, as a data URL."""
        return _data_url(
            (self.pixels if self.small is None else self.small)[index], THUMBNAIL_SIDE * 3 // 2, quality=75
        )

    @cached_property
    def copies(self) -> Sequence[str | None]:
        """Each slice as a data URL."""
        return [_data_url(plane, self.side, quality=85) if self.side else None for plane in self.pixels]


def source_backdrop(source: Source, scan: Scan, side: int = COPY_SIDE, small: np.ndarray | None = None) -> Backdrop:
    """Keep a copy of what `read_sharp` gave. Where that is smaller than the image, also link the image's own file."""
    is_reduced = max(scan.geometry.shape[1:]) > min(side, max(scan.pixels.shape[1:3]))
    return Backdrop(scan.pixels, side, is_reduced and browser_shows(source, scan.geometry), small)


def result_backdrop(source: Source, seen: Scan, side: int, *, is_quick: bool, is_ok: bool) -> Backdrop:
    """Choose what the report keeps of an image that was segmented.

    Args:
        seen: the image as the network got it.
        is_quick: whether the run is so quick, as dermoscopy is, that reading every image again would slow it.
        is_ok: whether the result needs no review.
    """
    geometry, is_long = seen.geometry, math.prod(seen.geometry.shape) > MOST_VOXELS
    slice_pixels = MOST_VOXELS // geometry.shape[0]
    if is_quick and is_ok and browser_shows(source, geometry):
        return Backdrop(seen.pixels, side=0, is_linked=True)
    if is_quick and seen.draft is not None:
        scan = Scan(seen.draft, geometry)
    elif is_long and slice_pixels < _WORTH_READING**2:  # a second reading would be the run's peak of memory
        scan = seen
    elif is_long and (source.is_volume or source.channel_files):
        scan = read_image(source, math.isqrt(slice_pixels))
    else:
        scan = read_sharp(source, side)
    return source_backdrop(source, scan, side, seen.pixels)


def read_sharp(source: Source, side: int = COPY_SIDE) -> Scan:
    """Read an image for a copy of at most ``side`` pixels. A large JPEG is decoded at a fraction of its size."""
    if source.is_volume or source.channel_files:
        return read_image(source)
    with naming(source):
        return to_scan(read_frames(source, side // 6), None)  # which keeps a third of `side` along the shorter edge


def browser_shows(source: Source, geometry: Geometry) -> bool:
    """Say whether a browser would show an image's file as it was read: in 8 bits, and the same way up."""
    if geometry.is_volume or geometry.channels or geometry.dicom_files or not source.name.isprintable():
        return False
    with suppress(UnusableError, OSError, SyntaxError), open_picture(source.files[0]) as image:
        exif = Image.Exif()  # Pillow's own would add XMP's orientation, which browsers ignore.
        exif.load(image.info.get("exif", b""))
        orientation = exif.get(ExifTags.Base.Orientation, 1)
        is_deep = ";16" in str(getattr(image, "tile", ""))  # Pillow calls 16-bit colour RGB too.
        is_plain = image.format in _BROWSERS_FORMATS and image.mode in ("L", "RGB") and not is_deep
        is_upright = orientation == geometry.exif_orientation and (orientation == 1 or image.format in JPEG_FORMATS)
        return is_plain and is_upright
    return False


def fiedler_colours(fiedler: np.ndarray) -> np.ndarray:
    """A Fiedler map as (h, w, 3) pixels: red over zero, blue under it, white at zero."""
    # A small object takes nearly all of the vector's length; the root keeps the sign of the rest in sight.
    scaled = np.cbrt(fiedler / max(float(np.abs(fiedler).max()), 1e-12))
    channels = zip((33, 102, 172), (247, 247, 247), (178, 24, 43), strict=True)
    return np.stack([np.interp(scaled, (-1, 0, 1), stops) for stops in channels], axis=-1).astype(np.uint8)


def every_nth(plane: np.ndarray, step: int) -> np.ndarray:
    """View the middle pixel of each ``step`` x ``step`` block."""
    top, left = (min(step, length) // 2 for length in plane.shape[:2])
    return plane[top::step, left::step]


def _data_url(plane: np.ndarray, side: int, quality: int) -> str:
    plane = plane[..., 0] if plane.shape[2:] == (1,) else plane
    if max(plane.shape[:2]) > side:
        plane = every_nth(plane, max(max(plane.shape[:2]) // (2 * side), 1))  # spares a whole slide a copy
        image = Image.fromarray(plane)
        plane = np.asarray(image.reduce(math.ceil(max(image.size) / side)))
    jpeg = jpeg8_encode(np.ascontiguousarray(plane), level=quality)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"
