"""``python -m monai_fss.label.install``: add MONAI Label to this environment, and downgrade nothing."""

import subprocess
import sys
import tempfile
from importlib.metadata import distributions
from pathlib import Path

from monai_fss.label.compat import DEPENDENCIES, WITHOUT_DEPENDENCIES


def installed_as_floors() -> str:
    """A pip constraints file that lets each installed package stay or rise."""
    return "\n".join(f"{package.name}>={package.version.partition('+')[0]}" for package in distributions())


def main() -> int:
    """Run pip, and return its exit status."""
    pip = [sys.executable, "-m", "pip", "install", "--no-warn-conflicts"]
    with tempfile.TemporaryDirectory() as folder:
        floors = Path(folder, "constraints.txt")
        floors.write_text(installed_as_floors())
        status = subprocess.call([*pip, "--constraint", floors, *DEPENDENCIES])
    return status or subprocess.call([*pip, "--no-deps", *WITHOUT_DEPENDENCIES])


if __name__ == "__main__":
    sys.exit(main())
