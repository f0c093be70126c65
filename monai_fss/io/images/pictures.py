"""PNG, JPEG, BMP, TIFF, WebP and GIF, as a viewer shows them."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.PngImagePlugin import PngImageFile
from PIL.TiffImagePlugin import TiffImageFile

from monai_fss.io.geometry import Geometry
from monai_fss.io.guards import HUGE_PIXELS, MAX_PIXELS, UnusableError, check_size
from monai_fss.io.images.frames import Extent, Frames
from monai_fss.io.images.tiff_stacks import Stack, read_layout, read_stack
from monai_fss.io.sampling import PIXELS_AT_ONCE, bands

UPRIGHT = "Upright, for a photograph with EXIF orientation "
"""The comment in the mask of a rotated photograph, followed by that number."""
JPEG_FORMATS = ("JPEG", "MPO")
_BLOCK_BYTES = 2**26  # in which Pillow allocates. glibc returns these to the system, and may keep the usual 16 MB ones.
_LSM = 34412  # the tag in which Zeiss's microscopes describe their pages
# For each EXIF orientation: whether rows and columns swap, then whether the new rows and the new columns reverse.
_ROTATIONS = {2: (0, 0, 1), 3: (0, 1, 1), 4: (0, 1, 0), 5: (1, 0, 0), 6: (1, 0, 1), 7: (1, 1, 1), 8: (1, 1, 0)}


def rotate_upright(frames: np.ndarray, exif_orientation: int) -> np.ndarray:
    """View (frames, rows, columns, ...) as an EXIF orientation says to show them."""
    swap, reverse_rows, reverse_columns = _ROTATIONS.get(exif_orientation, (0, 0, 0))
    frames = frames.swapaxes(1, 2) if swap else frames
    return frames[:, :: -1 if reverse_rows else 1, :: -1 if reverse_columns else 1]


@contextmanager
def open_picture(file: Path | io.BytesIO) -> Iterator[Image.Image]:
    """Open a picture whose size is within the limit, without decoding it."""
    try:
        image = Image.open(file, formats=("BMP", "JPEG", "PNG", "TIFF", "WEBP", "GIF"))
    except Image.DecompressionBombError:
        raise UnusableError(f"is past the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        raise UnusableError("is damaged or cut off, or has a pixel layout that Pillow does not read") from None
    with image:
        check_size(1, image.height, image.width)
        yield image


def count_pages(image: Image.Image) -> int:
    """The slices of a TIFF stack. Its channels do not count."""
    return stack.frames if (stack := _stack(image)) else _count_equal_pages(image)


def _stack(image: Image.Image) -> Stack | None:
    description = str(_tiff_tag(image, ExifTags.Base.ImageDescription))
    is_described = description.startswith(("ImageJ=", '{"')) or "OME>" in description[-99:] or _tiff_tag(image, _LSM)
    return read_layout(Path(getattr(image, "filename", ""))) if is_described else None


def _count_equal_pages(image: Image.Image) -> int:
    """Pages of other sizes are previews, as are a JPEG's further pictures."""
    if image.format in JPEG_FORMATS or not getattr(image, "is_animated", False):
        return 1
    if image.format != "TIFF":
        raise UnusableError("is an animation: save its frames as pictures, or as a TIFF stack")
    size, pages = image.size, getattr(image, "n_frames", 1)
    check_size(pages, image.height, image.width)
    for page in range(1, pages):
        image.seek(page)
        if image.size != size:
            pages = page
            break
    image.seek(0)
    return pages


def draft(image: Image.Image, size: int | None, mode: str | None = None) -> Extent | None:
    """Have a JPEG decoded at a half, a quarter or an eighth of its size; return the extent that it then fills.

    Twice `size` is kept, so that the result stays within rounding of resizing the full picture.
    """
    full_size = image.size
    drafted = image.draft(mode, (2 * size, 2 * size) if size else None)
    return drafted[1] if drafted and image.size != full_size else None


def read_picture(path: Path, size: int | None = None, as_mask: bool = False) -> Frames:
    """Decode a picture to grey or RGB, either with alpha. With `as_mask`, a colour palette's indices are kept."""
    with open_picture(path) as image:
        stack, pages = _stack(image), _count_equal_pages(image)
        width, height = image.size
        extent = draft(image, size)
        if image.width * image.height > HUGE_PIXELS:
            Image.core.set_block_size(_BLOCK_BYTES)
        in_tiff = _tiff_tag(image, ExifTags.Base.Orientation)  # Pillow applies it, and then drops the tag.
        if in_tiff in _ROTATIONS and isinstance(image, TiffImageFile):
            image.filename = ""  # Or Pillow maps a grey file into memory at its rotated size, which scrambles it.
        # Pillow honours a TIFF's "white is zero" only up to 8 bits.
        inverted = image.mode.startswith("I") and _tiff_tag(image, ExifTags.Base.PhotometricInterpretation) == 0
        if stack and (stack.channels > 1 or stack.frames != pages):
            values, pages, tag = read_stack(path, stack), stack.frames, in_tiff
        else:
            decoded = []
            for page in range(pages):
                if page:
                    image.seek(page)
                decoded.append(_decode(image, path, page, as_mask))
            values, tag = np.stack(decoded) if pages > 1 else decoded[0][None], _exif_orientation(image)
        dot_size = _dot_size(image) if pages > 1 else None
        # Most TIFF writers put a 1 in the tag unasked.
        says_upright = (tag == 1 and image.format != "TIFF") or str(image.info.get("Comment")).startswith(UPRIGHT)
    orientation = int(tag) if tag in _ROTATIONS else 1
    if not extent:
        height, width = values.shape[1:3]
    swap, reverse_rows, reverse_columns = _ROTATIONS.get(orientation, (0, 0, 0))
    values = rotate_upright(values, orientation)
    if swap:
        height, width = width, height
    if extent:  # A reduced JPEG's last row and column are only partly filled, and rotate with it.
        across, down = (extent[3], extent[2]) if swap else extent[2:]
        left, top = reverse_columns * (values.shape[2] - across), reverse_rows * (values.shape[1] - down)
        extent = (left, top, left + across, top + down)
    geometry = Geometry(
        (pages, height, width),
        pages > 1,
        exif_orientation=in_tiff if in_tiff in _ROTATIONS else orientation,
        pixel_spacing=dot_size,
        voxel_size=(stack.voxel_size if stack else None) or ((0, 0, 0) if dot_size else None),
        says_upright=says_upright,
        file=path,
    )
    return Frames(values, geometry, inverted=inverted, is_lossy=image.format in JPEG_FORMATS, extent=extent)


def _dot_size(image: Image.Image) -> tuple[float, float] | None:
    """ITK takes a TIFF's dots per inch for its spacing. They measure nothing, but a stack's mask must match them."""
    across, down = map(float, image.info.get("dpi", (0, 0)))
    is_stated = _tiff_tag(image, ExifTags.Base.XResolution) and across > 0 and down > 0
    return (25.4 / down, 25.4 / across) if is_stated else None


def _exif_orientation(image: Image.Image) -> Any:
    """The tag of a decoded picture, if it has one. Like viewers, ignore a damaged one."""
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except SyntaxError, ValueError, struct.error:
        return None


def _decode(image: Image.Image, path: Path, page: int, as_mask: bool) -> np.ndarray:
    """(rows, columns, channels)"""
    if image.mode in ("RGB", "RGBA") and _is_16_bit(image):
        return _decode_deep_colour(image, path, page)
    if image.mode == "P" and as_mask and _indices_are_labels(image):
        pass
    elif image.mode == "CMYK" and image.info.get("icc_profile"):
        from PIL import ImageCms

        profile = io.BytesIO(image.info["icc_profile"])
        image = ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB") or image
    elif image.mode == "1":
        image = image.convert("L")
    elif image.mode not in ("L", "LA", "RGB", "RGBA", "F") and not image.mode.startswith("I"):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    return np.atleast_3d(_to_array(image))


def _to_array(image: Image.Image) -> np.ndarray:
    """``np.array(image)``, which would hold two more copies on its way."""
    is_waiting = bool(getattr(image, "tile", None)) and _tiff_tag(image, ExifTags.Base.Orientation) not in _ROTATIONS
    is_huge = (
        image.mode == "RGB" and image.height * image.width > HUGE_PIXELS and not getattr(image, "is_animated", False)
    )
    if is_huge and is_waiting and (decoded := _decode_in_place(image)) is not None:
        return decoded
    image.load()  # a TIFF's orientation may change its size
    if image.height * image.width <= PIXELS_AT_ONCE:
        return np.array(image)
    pixel = np.asarray(image.crop((0, 0, 1, 1)))
    array = np.empty((image.height, image.width, *pixel.shape[2:]), pixel.dtype)
    for rows in bands(image.height, image.width):
        array[rows] = image.crop((0, rows.start, image.width, rows.stop))
    return array


def _decode_in_place(image: Image.Image) -> np.ndarray | None:
    """Lend Pillow the memory for its four bytes a pixel, and close those up to three. None if it takes its own."""
    width, height = image.size
    memory = np.zeros(height * width * 4, np.uint8)
    image.im = lent = Image.frombuffer("RGBX", image.size, memory, "raw", "RGBX", 0, 1).im
    image.load()
    if image.im is not lent:
        return None
    image.im = lent = Image.new("RGB", (1, 1)).im  # nothing may point into the memory once it shrinks
    for rows in bands(height, width):
        start, stop = rows.start * width, rows.stop * width
        memory[3 * start : 3 * stop] = memory[4 * start : 4 * stop].reshape(-1, 4)[:, :3].ravel()
    memory.resize((height, width, 3), refcheck=False)
    return memory


def _tiff_tag(image: Image.Image, tag: int) -> Any:
    return image.tag_v2.get(tag) if isinstance(image, TiffImageFile) else None


def _is_16_bit(image: Image.Image) -> bool:
    if isinstance(image, PngImageFile):
        return ";16" in str(image.tile[0].args)
    return 16 in (_tiff_tag(image, ExifTags.Base.BitsPerSample) or ())


def _decode_deep_colour(image: Image.Image, path: Path, page: int) -> np.ndarray:
    """Pillow keeps only the high byte of 16-bit colour, which leaves 16 levels of a 12-bit camera's picture."""
    import imagecodecs

    if image.format == "PNG":
        return imagecodecs.png_decode(path.read_bytes())
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        directory = tiff.pages[page]
        return np.moveaxis(directory.asarray(), directory.axes.index("S"), -1)


def _indices_are_labels(image: Image.Image) -> bool:
    """True of the palettes that annotation tools write; false where a grey or colour mask was merely quantised."""
    palette = np.zeros((256, 3), int)
    colours = np.reshape(image.getpalette() or (), (-1, 3))
    palette[: len(colours)] = colours
    used = np.flatnonzero(image.histogram())
    if image.has_transparency_data and not np.array(image.convert("RGBA"))[..., 3][np.array(image) > 0].all():
        return False
    if len(np.unique(palette[used], axis=0)) < len(used):
        return not palette[used].any() or len(used) < 16
    is_grey = (palette[used] == palette[used, :1]).all()
    return not is_grey and len(used) <= 64 and bool(palette[used[used > 0]].any(axis=1).all())
