"""Images that clients upload. Slicer uploads whatever was opened by hand, under its node's name, before it submits."""

import re
import shutil
from pathlib import Path

import numpy as np

from monai_fss.errors import InputError
from monai_fss.io.atomic import atomic_write
from monai_fss.io.formats import data_files, format_by_name, stem
from monai_fss.io.geometry import Geometry
from monai_fss.io.guards import naming
from monai_fss.io.images.reading import read_values
from monai_fss.label.grid import Grid
from monai_fss.label.store import LabelStore

_OPENED = ".opened"  # in the place of a tag, among the store's notes


def add_image(store: LabelStore, image_id: str, upload: Path) -> str:
    """Copy an upload into the studies folder, unless the image of that id is the same, and return the image's name."""
    try:
        with naming(upload):
            if data_files(upload):
                raise InputError(f"{upload}: keeps its voxels in another file; upload it as one .nii.gz or .nrrd")
        copy = read_values(upload)
    except InputError as error:  # a temporary file's name means nothing to the annotator
        raise InputError(str(error).replace(f"{upload}:", "The image")) from error
    store.refresh()
    if name := store.name_of(image_id) or store.name_of(file_name(image_id)):
        values, geometry = read_values(store.sources[name])
        is_one_channel = geometry.channels and not copy[1].channels  # as when x_0000 is opened without x_0001
        grid = Grid.of_copy((values[..., :1] if is_one_channel else values, geometry), copy)
        if grid is None:
            raise InputError(f"There is already another image called {image_id!r}: rename this one")
    else:
        name, grid = _copy_in(store, image_id, upload), Grid.of_file(copy[1])
    if image_id != name:  # by which other clients ask for the image that the server offers
        opened = {"digest": store.fingerprint(name).digest, "affine": grid.affine.tolist(), "turn": grid.turn.tolist()}
        store.update_info(name, _OPENED, {image_id: opened})
    return name


def opened_grid(store: LabelStore, image_id: str, name: str, geometry: Geometry) -> Grid | None:
    """The grid of the copy that was uploaded as ``image_id``, on which its client goes on clicking and drawing."""
    opened = store.info(name, _OPENED).get(image_id)
    if not opened or opened["digest"] != store.fingerprint(name).digest:
        return None
    return Grid(geometry, np.array(opened["affine"]), np.array(opened["turn"]), is_clients_own=True)


def file_name(image_id: str) -> str:
    """An id as a name that every file system takes: Slicer calls a series ``3: T2 w/o contrast``."""
    return re.sub(
        r'[\x00-\x1f<>:"/\\|?*]', "_", image_id.encode(errors="replace")[:200].decode(errors="ignore")
    ).strip()


def _copy_in(store: LabelStore, image_id: str, upload: Path) -> str:
    # Slicer gives an image the suffix that is set for labels.
    suffix = upload.name.removeprefix(stem(upload.name)).replace(".seg.nrrd", ".nrrd")
    path = store.studies / (name := stem(file_name(image_id)) + suffix)
    if name.startswith(".") or not format_by_name(name) or path.exists():
        raise InputError(f"{name!r} must be a new file name with an image's suffix, and no dot in front")
    with atomic_write(path) as temporary:
        shutil.copyfile(upload, temporary)
    store.refresh()
    if name not in store.sources:
        path.unlink()
        raise InputError(f"{name!r} would be taken for a mask: rename the image")
    return name
