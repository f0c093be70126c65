"""A per-user cache of bytes that are slow to make. Deleting it loses nothing.

It holds compiled graphs and the sums of support folders. Each caller's key names all that its entry depends on, so
processes and machines may share the folder. A damaged entry is made again, and past `MAX_BYTES` the least recently used
go.
"""

import functools
import hashlib
import logging
import os
import re
import zlib
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import distributions, requires
from pathlib import Path

from monai_fss.errors import InputError
from monai_fss.io.atomic import atomic_write

MAX_BYTES = 500_000_000
_SUFFIX = ".bin"

logger = logging.getLogger(__name__)


def cache_folder() -> Path:
    """``$XDG_CACHE_HOME/monai-fss``, by default under ``~/.cache``."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "monai-fss"


@functools.cache
def software_digest() -> str:
    """A digest of this package's code and of its libraries' versions, for any result that is stored to be reused."""
    package = Path(__file__).parent
    digest = hashlib.sha256()
    for path in sorted(package.rglob("*.py")):
        digest.update(os.fsencode(path.relative_to(package).as_posix()) + path.read_bytes())
    for requirement in sorted(requires("monai-fss") or ()):
        if "extra ==" not in requirement:
            name = re.split(r"[^\w.-]", requirement)[0]
            digest.update(f"{name} {[library.version for library in distributions(name=name)]}".encode())
    return digest.hexdigest()


def cached_bytes(key: str, make: Callable[[], bytes]) -> bytes:
    """Return what is stored under ``key``, or ``make()`` and store it."""
    if (content := recall(key)) is None:
        remember(key, content := make())
    return content


def recall(key: str) -> bytes | None:
    """Return what is stored under ``key``, unless it is missing or damaged."""
    with suppress(OSError), (path := _path(key)).open("rb") as file:
        checksum, content = file.read(4), file.read()
        if checksum == _checksum(content):
            with suppress(OSError):
                path.touch()
            return content
    return None


def remember(key: str, content: bytes) -> None:
    """Store ``content`` under ``key``. An entry appears whole or not at all, so processes may race for it."""
    try:
        with atomic_write(_path(key)) as temporary:
            temporary.touch(0o600)  # a support's sums and file names are not for the machine's other users
            temporary.write_bytes(_checksum(content) + content)
    except InputError as error:
        logger.warning("%s. Every start is slow until XDG_CACHE_HOME names a folder that can be written.", error)
    with suppress(OSError):  # another process may be doing the same
        _drop_least_used(cache_folder())


def _path(key: str) -> Path:
    return cache_folder() / (hashlib.sha256(key.encode()).hexdigest() + _SUFFIX)


def _drop_least_used(folder: Path) -> None:
    total = 0
    for entry in sorted(folder.glob(f"*{_SUFFIX}"), key=lambda entry: -entry.stat().st_mtime_ns):
        total += entry.stat().st_size
        if total > MAX_BYTES:
            entry.unlink()


def _checksum(content: bytes) -> bytes:
    return zlib.crc32(content, 1).to_bytes(4)
