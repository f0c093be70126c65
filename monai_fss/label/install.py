"""``python -m monai_fss.label.install``: add MONAI Label and SAM 2.1 to this environment, and downgrade nothing."""

import subprocess
import sys
import tempfile
from importlib.metadata import distributions, requires
from pathlib import Path

from monai_fss.errors import InputError, one_line
from monai_fss.label.compat import DEPENDENCIES, WITHOUT_DEPENDENCIES
from monai_fss.networks.sam import fetch_weights


def installed_as_floors() -> str:
    """A pip constraints file that lets each installed package stay or rise."""
    return "\n".join(f"{package.name}>={package.version.partition('+')[0]}" for package in distributions())


def main() -> int:
    """Run pip, and return its exit status."""
    pip = [sys.executable, "-m", "pip", "install", "--no-warn-conflicts"]
    with tempfile.TemporaryDirectory() as folder:
        floors = Path(folder, "constraints.txt")
        floors.write_text(installed_as_floors())
        status = subprocess.call([*pip, "--constraint", floors, *DEPENDENCIES, *_extra("prompts")])
    status = status or subprocess.call([*pip, "--no-deps", *WITHOUT_DEPENDENCIES])
    try:
        if not status:
            fetch_weights()
    except InputError as error:  # the first click tries again
        print(one_line(error), file=sys.stderr)
    return status


def _extra(name: str) -> list[str]:
    """The requirements of one of this package's extras."""
    lines = (line.partition(";") for line in requires("monai-fss") or ())
    return [requirement for requirement, _, marker in lines if name in marker]


if __name__ == "__main__":
    sys.exit(main())
