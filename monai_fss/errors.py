"""The error that users can mend themselves, and how it is told to them."""

import sys
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any


class InputError(ValueError):
    """A file, folder or option cannot be used. The message is one line that names it and the cause."""


def one_of(key: str, value: Any, choices: Collection[str]) -> str:
    """Return ``value`` if it is among ``choices``."""
    if value not in list(choices):
        raise InputError(f"{key} must be one of {', '.join(choices)}, not {value!r}")
    return value


def some_of(names: Sequence[str], most: int = 5) -> str:
    """Name the first few, and count the rest."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, then the one that caused it, and so on."""
    while error is not None:
        yield error
        error = error.__cause__


def mendable_cause(error: BaseException) -> InputError | OSError | None:
    """Find the user's or the system's error inside those that MONAI wraps around it."""
    return next((cause for cause in causes(error) if isinstance(cause, InputError | OSError)), None)


@contextmanager
def unwrapped_errors() -> Iterator[None]:
    """Raise such an error itself, so that callers can catch it by its type."""
    try:
        yield
    except RuntimeError as error:
        if cause := mendable_cause(error):
            raise cause from cause.__cause__
        raise


def report_failure(error: BaseException) -> bool:
    """Print one line for an error that users can mend, and say whether it was one."""
    if isinstance(error, KeyboardInterrupt):
        print("monai-fss: interrupted", file=sys.stderr)
    elif mendable_cause(error):
        print(f"monai-fss: error: {one_line(error)}", file=sys.stderr)
    else:
        return False
    return True


def one_line(error: BaseException) -> str:
    """Say what went wrong in one printable line. An error that users cannot mend keeps its type's name."""
    cause = mendable_cause(error)
    if cause is None:
        *_, first = causes(error)
        text = f"{type(first).__name__}: {first}"
    elif isinstance(cause, OSError) and cause.strerror:
        text = f"{cause.filename}: {cause.strerror}" if cause.filename else cause.strerror
    else:
        text = str(cause)
    return printable(text)


def printable(text: str) -> str:
    """Escape the line breaks and terminal controls that a file's name may hold."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)
