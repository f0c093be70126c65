"""Copying the bundle out of the package."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from monai_fss.errors import InputError
from monai_fss.inference.bundle import build, bundle_root, open_bundle
from monai_fss.inference.left_out import check_supports
from monai_fss.support.labels import Labels
from monai_fss.support.support_set import Supports, SupportSet

PROTOTYPE = "models/support.prototype"


def export_bundle(folder: str | Path, support: Supports = None, labels: Labels = None, **keys: Any) -> Path:
    """Copy the bundle into ``folder``, which must be new or empty.

    Args:
        support: what the copy follows unless it is given another. It keeps the prototype, and no image.
        labels: the support's mask values to segment, and their names.
        keys: other keys to read the support with, such as ``device``.
    """
    folder = Path(folder).resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder} already exists and is not an empty folder")
    if support is None and labels is not None:
        raise InputError("--labels needs --support, whose mask values it picks")
    supports = None if support is None else build(open_bundle(support=support, labels=labels, **keys), "support_set")
    shutil.copytree(bundle_root(), folder, dirs_exist_ok=True, copy_function=shutil.copyfile)
    with _edited(folder / "configs/inference.json") as config:
        config["exported_to"] = str(folder)
        if supports is not None:
            config["support_dir"] = f"$Path(@bundle_root, {PROTOTYPE!r}) if @support is None else @support"
    if supports is not None:
        supports.checker = check_supports
        supports.save(folder / PROTOTYPE)
        _describe_labels(folder / "configs/metadata.json", supports)
    return folder


def _describe_labels(path: Path, supports: SupportSet) -> None:
    """MONAI Label takes each label's value and name from here. A space keeps MONAI from evaluating a name."""
    names = {str(value): f" {name}" if name[:1] in "$@%" else name for value, name in supports.labels.items()}
    with _edited(path) as metadata:
        prediction = metadata["network_data_format"]["outputs"]["pred"]
        prediction.update(num_channels=len(names), channel_def={"0": "background", **names})


@contextmanager
def _edited(path: Path) -> Iterator[dict[str, Any]]:
    content = json.loads(path.read_bytes())
    yield content
    path.write_text(json.dumps(content, indent=4) + "\n")
