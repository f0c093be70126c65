"""Copying the bundle out of the package."""

import json
import shutil
from pathlib import Path

from monai_fss.errors import InputError
from monai_fss.inference.bundle import bundle_root


def export_bundle(folder: str | Path) -> Path:
    """Copy the bundle into ``folder``, which must be new or empty."""
    folder = Path(folder).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is not an empty folder")
    shutil.copytree(bundle_root(), folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    config = folder / "configs/inference.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"exported_to": str(folder)}, indent=4) + "\n")
    return folder
