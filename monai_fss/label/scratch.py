"""The server's hold on the labels' folder, and its temporary files, which show patients."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from monai_fss.errors import InputError
from monai_fss.io.ledger import make_writable

_CLEANER = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], ignore_errors=True)"


@contextmanager
def claim(labels: Path) -> Iterator[Path]:
    """Keep other servers out of the labels' folder, and yield a private folder in it that does not outlast this one."""
    make_writable(parent := labels / ".scratch")
    try:
        lock = FileLock(labels / ".lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"{labels}: another server keeps its labels here; use that one, or another --output") from None
    with lock:
        for leftover in parent.iterdir():  # after a power cut
            shutil.rmtree(leftover, ignore_errors=True)
        scratch = tempfile.mkdtemp(dir=parent)
        # Its input ends when this process does, even by a kill.
        with subprocess.Popen(
            [sys.executable, "-Ic", _CLEANER, scratch], stdin=subprocess.PIPE, start_new_session=True
        ):
            yield Path(scratch)


def clear_uploads() -> None:
    """MONAI Label deletes a request's temporary files only if it succeeds."""
    for path in Path(tempfile.gettempdir()).glob(f"{tempfile.gettempprefix()}*"):
        with suppress(OSError):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
