"""What every reader shares: the size limits, and one-line errors in place of each library's own."""

import logging
import threading
import traceback
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from monai_fss.errors import InputError

MAX_PIXELS = 160_000_000
"""The most pixels in one picture or slice."""
HUGE_PIXELS = 30_000_000
"""From here on, a picture or slice is handled to save memory rather than time."""
MAX_VOXELS = 2**31
"""The most voxels in a volume: 8,192 slices of 512 x 512."""
MAX_SLICES = 20_000
MAX_LABELS = 32
"""The most labels that are segmented at once: as many as the teeth."""


class UnusableError(Exception):
    """Why the file being read cannot be used. `naming` adds the file's name."""


def check_size(slices: int, height: int, width: int) -> None:
    """Refuse a size that a header declares, before any memory is spent on it."""
    if min(slices, height, width) < 1:
        raise UnusableError("holds no pixels")
    if height * width > MAX_PIXELS:
        raise UnusableError(f"{width} x {height} pixels is past the limit of {MAX_PIXELS // 10**6} megapixels")
    if slices > MAX_SLICES or slices * height * width > MAX_VOXELS:
        raise UnusableError(
            f"{width} x {height} x {slices} voxels is past the limit of {MAX_VOXELS:,} voxels or {MAX_SLICES:,} slices"
        )


def check_resized(slices: int, side: int, channels: int) -> None:
    """Refuse slices that are small in their file, but would pass the limit at the network's size."""
    if slices > (most := MAX_VOXELS // (side * side * channels)):
        kind = "colour slices" if channels > 1 else "slices"
        raise UnusableError(f"{slices:,} slices is past the limit of {most:,} {kind} of {side} x {side} pixels")


class _Quiet:
    """Silences the file libraries while any thread is inside: their warnings quote header values, such as names.

    `warnings.catch_warnings` is not thread-safe, so the first thread in starts it and the last one out ends it.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._undo = ExitStack()

    def filter(self, record: logging.LogRecord) -> bool:
        return False

    def __enter__(self) -> None:
        with self._lock:
            self._inside += 1
            if self._inside == 1:
                self._undo.enter_context(warnings.catch_warnings())
                warnings.filterwarnings("ignore", module=r"PIL|pydicom|highdicom|nibabel|monai_fss\.io")
                for logger in map(logging.getLogger, ("pydicom", "nibabel.global", "PIL.TiffImagePlugin", "tifffile")):
                    logger.addFilter(self)
                    self._undo.callback(logger.removeFilter, self)

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._inside -= 1
            if self._inside == 0:
                self._undo.close()


quiet = _Quiet()


@contextmanager
def naming(name: object) -> Iterator[None]:
    """Turn whatever goes wrong in reading a file into an `InputError` of one line that starts with `name`."""
    try:
        with quiet:
            yield
    except InputError:
        raise
    except UnusableError as error:
        raise InputError(f"{name}: {error}") from None
    except MemoryError:
        raise InputError(f"{name}: does not fit in memory") from None
    except Exception as error:  # Decoders raise every kind of error on a damaged file.
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"{name}: cannot be read ({error.strerror})") from error
        modules = {frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_tb(error.__traceback__)}
        if any(module.startswith(("pydicom", "highdicom")) for module in modules):  # They quote header values.
            raise InputError(f"{name}: is a damaged or cut off DICOM file ({type(error).__name__})") from None
        detail = str(error).strip().partition("\n")[0][:160] or type(error).__name__
        raise InputError(f"{name}: is damaged or cut off ({detail})") from error
