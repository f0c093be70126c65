"""Reading a mask into the frame of its image."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from monai_fss.errors import InputError
from monai_fss.io.annotations.annotation import VOID, Annotation, Drawn, Renumbering, paint, renumber
from monai_fss.io.annotations.finding import open_annotation
from monai_fss.io.annotations.matching import Numbering, fold_label, listed, real_names
from monai_fss.io.folders.pairing import bare_name
from monai_fss.io.folders.sources import PathLike, Source, as_source
from monai_fss.io.formats import Format
from monai_fss.io.geometry import Geometry
from monai_fss.io.guards import UnusableError, naming
from monai_fss.io.images.pictures import read_picture
from monai_fss.io.images.reading import format_of, read_frames
from monai_fss.io.masks.alignment import align
from monai_fss.io.masks.ramps import has_one_value
from monai_fss.io.masks.values import label_values


def read_mask(
    source: Source | PathLike, like: Geometry | None = None, labels: Mapping[int, str] | None = None
) -> np.ndarray:
    """Read a mask as label values (D, H, W), 0 for background, in the frame of its image's `Scan.pixels`.

    Args:
        source: a mask or an annotation in any format that is read, or a source from `pair_masks`.
        like: the geometry of its image. A volume's mask may be stored in another orientation.
        labels: the value to give each name, where the file names its labels. By default, its own.

    Raises:
        InputError: it cannot be read, does not fit the image, or names something that is not one of several `labels`.
            Nothing is resized.
    """
    if not labels:
        return read_mask_with_geometry(source, like)[0]
    source = as_mask(source)
    numbering = Numbering(value_of={fold_label(name): value for value, name in labels.items()})
    names = real_names(source.annotation).values()
    if unknown := [name for name in names if fold_label(name) not in numbering.value_of]:
        if len(labels) > 1:
            raise InputError(f"{source}: names {listed(unknown)}, and the labels are {listed(labels.values())}")
        if len(names) == 1:  # The only label was renamed.
            numbering = Numbering(value_of={fold_label(unknown[0]): next(iter(labels))})
    return read_mask_with_geometry(source, like, numbering)[0]


def read_named_mask(source: Source | PathLike, like: Geometry | None = None) -> tuple[np.ndarray, dict[int, str]]:
    """`read_mask`, with the name of each value that the file could hold. A plain mask has none."""
    source = as_mask(source)
    names = source.annotation.names if source.annotation else {}
    return read_mask(source, like), {value: name for value, name in names.items() if name != VOID}


def as_mask(source: Source | PathLike) -> Source:
    """The one mask at a path, with what its file says of its labels."""
    source = as_source(source)
    if source.annotation or len(source.files) > 1:
        return source
    with naming(source):
        return replace(source, annotation=open_annotation(source.files[0]))


def read_mask_with_geometry(
    source: Source | PathLike, like: Geometry | None = None, numbering: Numbering | None = None, void: int = 0
) -> tuple[np.ndarray, Geometry]:
    """`read_mask`, with the geometry of the result: `like`, or else the mask's own, to read a second mask like it.

    Named labels take their values from `numbering`, and those that it lacks are left out. Unlabelled pixels get `void`.
    """
    source = as_mask(source)
    with naming(source):
        if (annotation := source.annotation) and (annotation.names or annotation.draw):
            own_values = {value: value for value, name in annotation.names.items() if name != VOID}
            values = numbering.renumbering(annotation, void) if numbering else own_values
            labels, own = _read_annotation(source, annotation, like, values)
        elif format_of(source) is Format.PICTURE and (len(source.files) > 1 or (like and like.slices_by_name)):
            labels, own = _read_slices(source, like)
        else:
            labels, own = _read_stored(source)
        if like is None or like is own:
            return np.ascontiguousarray(own.upright(labels)), own
        return np.ascontiguousarray(like.upright(align(labels, own, like))), like


def _read_stored(source: Source, are_labels: bool = False) -> Drawn:
    is_picture = format_of(source) is Format.PICTURE
    frames = read_picture(source.files[0], as_mask=True) if is_picture else read_frames(source)
    if count := len(frames.geometry.channels):
        raise UnusableError(f"holds {count} volumes, and a mask is one: save its labels as the values of one volume")
    return label_values(frames.values, frames.is_lossy, are_labels=are_labels), frames.geometry


def _read_annotation(source: Source, annotation: Annotation, like: Geometry | None, values: Renumbering) -> Drawn:
    if annotation.draw:
        return annotation.draw(like, values)
    if annotation.per_class:
        files = dict(zip(annotation.names, source.files, strict=True))
        like = like or read_mask_with_geometry(source.files[0])[1]
        segments = ((values[own], _read_class(file, like)) for own, file in files.items() if own in values)
        return paint(like.stored_shape, segments, values), like
    labels, own = _read_stored(source, are_labels=len(annotation.names) > 1)
    if len(annotation.names) == 1 and has_one_value(labels):  # A picture of one label has 255, whatever its value.
        labels = (labels != 0) * np.uint16(next(iter(annotation.names)))
    return renumber(labels, annotation.names, values), own


def _read_class(file: Path, like: Geometry) -> np.ndarray:
    """Where one class is, in the order of the image's file."""
    mask = read_mask(file, like)
    if not has_one_value(mask):
        raise InputError(f"{file}: holds several labels, but its folder has a file for each class")
    return like.to_source(mask).T != 0


def _read_slices(source: Source, like: Geometry | None) -> Drawn:
    """Stack the pictures of a series' slices: by their names where those are the slices', or else in name order."""
    if like is None or not like.slices_by_name:
        raise UnusableError("are masks of single slices, whose order only their DICOM series can tell")
    frame_named = {bare_name(file.name): frame for frame, file in enumerate(like.dicom_files)}
    stems = [bare_name(file.name) for file in source.files]
    if all(name in frame_named for name in stems):
        frames = [frame_named[name] for name in stems]
    elif len(stems) == len(like.slices_by_name):
        frames = list(like.slices_by_name)
    else:
        raise UnusableError(
            f"cannot be matched to the {len(like.slices_by_name)} slices of the series, by name or count"
        )
    one_slice = Geometry((1, *like.stored_shape[1:]))
    masks = [read_mask(file, one_slice)[0] for file in source.files]
    labels = np.zeros(like.stored_shape, np.result_type(*{mask.dtype for mask in masks}))
    labels[frames] = masks
    return labels, like
