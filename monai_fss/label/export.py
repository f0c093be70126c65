"""The submitted labels, with their images, as a support folder."""

import logging
import shutil
import tempfile
from pathlib import Path

from monai_fss.errors import InputError, printable
from monai_fss.io.annotations.decathlon import DESCRIPTION
from monai_fss.io.channels import unnamed
from monai_fss.io.folders.sources import PathLike, Source
from monai_fss.io.formats import stem
from monai_fss.io.images.reading import read_geometry
from monai_fss.label.grid import Grid
from monai_fss.label.incoming import read_drawn
from monai_fss.label.outgoing import write_file
from monai_fss.label.store import LabelStore
from monai_fss.label.ties import write_json

logger = logging.getLogger(__name__)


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
    for label in store.unmatched:
        logger.warning("%s: is left out, since its image is no longer in %s", printable(str(label)), store.studies)
    if not names:
        raise InputError(f"{store.folder}: no image has a submitted label")
    for name in names:
        source, image, label = store.sources[name], folder / "images" / name, store.final[name]
        if len(files := source.files) == 1:
            for file in (*source.parts, *source.data_files):
                _copy(file, image.parent / file.relative_to(files[0].parent))
        else:  # A series gets a folder to itself, which gives it the same name there.
            for number, file in enumerate(files):
                _copy(file, image / f"{number:05d}.dcm")
        if len(channels := source.channel_names or unnamed(len(source.channel_files))) > 1:
            write_json(image.with_name(DESCRIPTION), {"channel_names": dict(enumerate(channels))})
        _copy_label(label, source, folder / "masks")
        if not store.fingerprint(name).is_current():
            raise InputError(f"{source}: changed while it was copied")
    return len(names)


def _copy_label(label: Path, image: Source, masks: Path) -> None:
    if not image.is_volume and (geometry := read_geometry(image)).exif_orientation != 1:
        # Older labels do not say that they are upright, which `segment` must be told.
        write_file(read_drawn(label, Grid.of_view(geometry))[0], geometry, masks / f"{image.name}.png")
    else:
        _copy(label, masks / (image.name + label.name.removeprefix(stem(label.name))))


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
