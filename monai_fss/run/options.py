"""The options that the bundle, the command and ``Segmenter`` share, checked in one place."""

import os
from pathlib import Path
from typing import Any

from monai_fss.errors import InputError, one_of
from monai_fss.io.formats import MASK_SUFFIXES


def as_path(value: Any) -> Any:
    """Undo what MONAI's command line does to a path; pass on None, a ``Path`` or a list of pairs as it is.

    It reads ``2024`` as a number and ``a,b`` as a tuple, and turns every ``#`` into ``::``.
    """
    if isinstance(value, tuple) and all(isinstance(part, str | int) for part in value):
        value = ",".join(map(str, value))
    if isinstance(value, bool) or value == "":
        raise InputError("an option that takes a file or folder was given none")
    if isinstance(value, str | int | float):
        text = os.path.expanduser(str(value))  # noqa: PTH111, as pathlib's refuses a name such as ~copy.jpg
        return Path(text if Path(text).exists() else text.replace("::", "#"))
    return value


def required_path(key: str, value: Any) -> Path:
    """Return the path that a bundle key must be given."""
    if value is None:
        raise InputError(f"--{key} is required")
    return as_path(value)


def as_flag(key: str, value: Any) -> bool:
    """Read a yes or no. MONAI's command line passes ``false`` on as text, which Python takes for true."""
    return one_of(key, str(value).lower(), ("true", "false")) == "true"


def as_format(value: Any) -> str | None:
    """Return a format's name, or None for each input's own."""
    return None if value is None else one_of("format", value, MASK_SUFFIXES)


def as_count(key: str, value: Any) -> int:
    """Return ``value`` if it is a whole number above 0."""
    if not isinstance(value, int) or value < 1:
        raise InputError(f"{key} must be a whole number above 0, not {value!r}")
    return value
