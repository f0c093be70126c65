"""The submitted labels, with their images, as a support folder."""

import shutil
import tempfile
from pathlib import Path

from monai_fss.data.formats import stem
from monai_fss.data.sources import PathLike
from monai_fss.errors import InputError
from monai_fss.label.store import LabelStore


def export_labels(studies: PathLike, folder: PathLike, output: PathLike | None = None) -> int:
    """Copy the labelled images of ``studies`` to ``folder/images`` and their labels to ``folder/masks``.

    Args:
        studies: the folder that was annotated.
        folder: a new or empty folder.
        output: where the server kept the labels, if not in ``studies/labels``.

    Returns:
        How many images were copied.
    """
    store, folder = LabelStore(studies, output), Path(folder).resolve()
    if folder.is_relative_to(store.studies):
        raise InputError(f"{folder}: is inside {store.studies}, where its files would be listed as images")
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder}: is not empty; name a new folder")
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as staging:
        count = copy_support(store, Path(staging, "support"))
        Path(staging, "support").replace(folder)
    return count


def copy_support(store: LabelStore, folder: Path, limit: int | None = None) -> int:
    """Fill ``folder`` with the first ``limit`` labelled images, or all, and return their number."""
    names = sorted(store.final)[:limit]
    if not names:
        raise InputError(f"{store.folder}: no label has been submitted yet")
    for name in names:
        files, image, label = store.sources[name].files, folder / "images" / name, store.final[name]
        if len(files) == 1:
            _copy(files[0], image)
        else:  # A series gets a folder to itself, which gives it the same name there.
            for number, file in enumerate(files):
                _copy(file, image / f"{number:05d}.dcm")
        _copy(label, folder / "masks" / (name + label.name.removeprefix(stem(label.name))))
    return len(names)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
