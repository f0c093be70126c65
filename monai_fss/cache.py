"""A per-user cache of bytes that are slow to make. Deleting it loses nothing."""

import hashlib
import logging
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from monai_fss.data.atomic import atomic_write
from monai_fss.errors import InputError

logger = logging.getLogger(__name__)


def cache_folder() -> Path:
    """``$XDG_CACHE_HOME/monai-fss``, by default under ``~/.cache``."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "monai-fss"


def cached_bytes(key: str, make: Callable[[], bytes]) -> bytes:
    """Return what is stored under ``key``, or ``make()`` and store it.

    An entry appears whole or not at all, so processes may race for it. A damaged one is made again.
    """
    path = cache_folder() / hashlib.sha256(key.encode()).hexdigest()
    with suppress(OSError), path.open("rb") as file:
        checksum, content = file.read(4), file.read()
        if checksum == _checksum(content):
            return content
    content = make()
    try:
        with atomic_write(path) as temporary:
            temporary.write_bytes(_checksum(content) + content)
    except InputError as error:
        logger.warning("%s. Every start is slow until XDG_CACHE_HOME names a folder that can be written.", error)
    return content


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content, 1).to_bytes(4)
