"""The one place that finds annotations, among the files of a folder or in a single one."""

import json
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from os.path import abspath
from pathlib import Path
from typing import Any, NamedTuple

from monai_fss.errors import InputError
from monai_fss.io.annotations import coco, labelme, layouts
from monai_fss.io.annotations.annotation import Annotation
from monai_fss.io.annotations.appearance import are_images
from monai_fss.io.annotations.class_files import open_classes
from monai_fss.io.annotations.decathlon import DESCRIPTION, describe
from monai_fss.io.annotations.label_table import open_label_table
from monai_fss.io.annotations.layouts import Files
from monai_fss.io.annotations.runs import recorded_labels
from monai_fss.io.annotations.slicer import open_segmentation
from monai_fss.io.annotations.unread import unread_kind
from monai_fss.io.annotations.voc import Classes, class_list
from monai_fss.io.formats import Format, format_by_content, stem
from monai_fss.io.guards import UnusableError, naming


class Found(NamedTuple):
    """One image's annotation: the name to pair it by, and its files."""

    name: str
    files: tuple[str, ...]
    annotation: Annotation


def open_annotation(path: Path) -> Annotation | None:
    """What one file says of its labels by itself, or None if it is a plain mask. Call it inside `naming`."""
    format = format_by_content(path)
    if format is Format.DICOM:
        from monai_fss.io.dicom.seg.reading import open_dicom_annotation

        return open_dicom_annotation(path)
    if format is Format.NRRD:
        return open_segmentation(path)
    if format is Format.NIFTI:
        return open_label_table(path)
    if format is None and path.suffix.lower() == ".json":
        if not labelme.is_labelme(content := json.loads(path.read_bytes())):
            raise UnusableError("is not LabelMe's JSON, the only kind that holds the mask of one image")
        return labelme.open_shapes(path, labelme.shape_names(content))
    return None


def find_annotations(base: Path, files: Files) -> tuple[list[Found], dict[str, str]]:
    """The annotations among `files`, and the kind of each other file that is therefore no mask.

    Raises:
        InputError: a file looks like an annotation, and cannot be read.
    """
    found: list[Found] = []
    taken: set[str] = set()
    for finder in (_in_json, _in_class_folders, _in_voc_folders, _in_single_files):
        more = list(finder(base, {name: format for name, format in files.items() if name not in taken}))
        found += more
        taken.update(file for each in more for file in each.files)
    rest = {name: format for name, format in files.items() if name not in taken}
    _refuse_unread(base, rest, found)

    # Annotations that lie with their images show that the folder is not one of masks.
    has_images = any(rest.get(each.name) for each in found) or any(_is_in_data_set(each.files[0]) for each in found)
    unmarked = [name for name, format in rest.items() if format and not layouts.is_marked(name)]
    has_images = has_images or bool(found and are_images([base / name for name in unmarked]))
    has_series = any(each.annotation.needs_grid or each.annotation.per_class for each in found)
    others = {
        name: "image"
        for name, format in rest.items()
        if (format is Format.DICOM and has_series) or (format and has_images and not layouts.is_marked(name))
    }
    crowds = Counter(map(posixpath.dirname, unmarked))
    cases = {folder for each in found if rest.get(each.name) and crowds[folder := posixpath.dirname(each.name)] == 1}
    spares = (name for name in rest if rest[name] and name not in others and posixpath.dirname(name) in cases)
    others |= dict.fromkeys(spares, "second mask of a case")
    return found, others | {name: "other VOC mask" for name in rest if layouts.VOC_FOLDER.search(name)}


def _is_in_data_set(name: str) -> bool:
    return bool(layouts.LABEL_FOLDER.search(name) or layouts.VOC_FOLDER.search(name))


def _in_json(base: Path, files: Files) -> Iterator[Found]:
    """LabelMe and COCO."""
    with_stem, with_name = {}, defaultdict(list)
    documents = [name for name in files if name.lower().endswith(".json")]
    for name in filter(files.get, files if documents else ()):
        with_stem[name] = with_stem[stem(name)] = name
        with_name[posixpath.basename(name)].append(name)
    images, names = {}, set()
    for name in documents:
        content = _load(base / name)
        with naming(base / name):
            if labelme.is_labelme(content):  # Files get renamed, so the image that it names comes second.
                stated = _resolve(name, str(content["imagePath"]))
                images[name] = with_stem.get(name[:-5]) or (stated if stated in files else name[:-5])
                names |= labelme.shape_names(content)
            elif coco.is_coco(content) and not _is_beside_instances(name, files):
                for file, annotation in coco.open_images(content):
                    image = _nearest(name, file, with_name[posixpath.basename(file)])
                    yield Found(image, (name,), annotation)
    yield from (Found(image, (name,), labelme.open_shapes(base / name, names)) for name, image in images.items())


def _load(path: Path) -> Any:
    """A damaged file that looks like an annotation is refused with those that are not read."""
    with naming(path), suppress(ValueError):
        return json.loads(path.read_bytes())
    return None


def _resolve(document: str, file: str) -> str:
    return posixpath.normpath(posixpath.join(posixpath.dirname(document), file.replace("\\", "/")))


def _is_beside_instances(name: str, files: Files) -> bool:
    """COCO's key points and captions describe the objects of its instances once more."""
    return any(
        kind in name and name.replace(kind, "instances_") in files for kind in ("person_keypoints_", "captions_")
    )


def _nearest(document: str, file: str, namesakes: list[str]) -> str:
    """The image that a COCO file means: the one beside it, or in a folder that its own path names."""
    if not namesakes or _resolve(document, file) in namesakes:
        return _resolve(document, file) if namesakes else posixpath.normpath(file).lstrip("./")

    def fit(name: str) -> tuple[bool, int]:
        return f"/{name}".endswith(f"/{file}"), sum(folder in document for folder in name.split("/")[:-1])

    best, *others = sorted([name for name in namesakes if not layouts.is_marked(name)] or namesakes, key=fit)[::-1]
    if others and fit(others[0]) == fit(best):
        raise UnusableError(f"its image {file} could be {best} or {others[0]}")
    return best


def _in_class_folders(base: Path, files: Files) -> Iterator[Found]:
    folders = layouts.class_folders(base, files).values()
    data_set = {posixpath.basename(name) for names, _ in folders for name in names}
    return (Found(case, tuple(names), open_classes(names, data_set)) for names, case in folders)


def _in_voc_folders(base: Path, files: Files) -> Iterator[Found]:
    """Of a picture's masks, that of its classes is the one to read."""
    here, classes = _absolute(base), cache(Classes)
    ranked: dict[tuple[str, str], tuple[tuple[bool, int], str]] = {}
    for name in filter(files.get, files):
        path = f"{here.name}/{name}"
        if (match := layouts.VOC_FOLDER.search(path)) and not match[1].endswith("Visualization"):
            root, rank = path[: match.start()], ("Object" in match[1], len(match[1]))
            key = root, stem(path[match.end() :])
            ranked[key] = min(ranked.get(key, (rank, name)), (rank, name))
    for (root, _), ((has_instances, _), name) in ranked.items():
        yield Found(name, (name,), classes(here.parent / root).open_mask(base / name, has_instances))


def _in_single_files(base: Path, files: Files) -> Iterator[Found]:
    """Files that name their own labels, and label maps whose names are in a ``dataset.json`` or a run's ledger."""
    here, described = _absolute(base), cache(describe)
    beside, listed, recorded = layouts.masks_beside(files), layouts.listed_masks(base, files), recorded_labels(here)

    @cache
    def of_folder(folder: str) -> Annotation | None:
        if match := layouts.LABEL_FOLDER.search(path := f"{here.name}/{folder}/"):
            return described(here.parent / path[: match.start()]).annotation
        place = here / folder  # nnU-Net copies the file to its predictions.
        annotation = described(place.parent if layouts.is_marked(place.name) else place).annotation
        annotation = annotation if annotation.names else described(place).annotation
        return annotation if annotation.names else None

    @cache
    def classes_of(folder: str) -> Classes | None:
        place = here / folder
        roots = (place, place.parent) if layouts.is_marked(f"{place.name}/") else (place,)
        return next((Classes(root) for root in roots if class_list(root)), None)

    for name, format in files.items():
        annotation = None
        if format is Format.PICTURE and layouts.is_marked(f"{here.name}/{name}") and name.lower().endswith(".png"):
            classes = classes_of(name.rpartition("/")[0])
            annotation = classes and replace(classes.open_mask(base / name), lists_images=False)
        if format in (Format.DICOM, Format.NRRD, Format.NIFTI):
            with suppress(InputError), naming(base / name):  # It stays a mask, and reading it reports the cause.
                annotation = open_annotation(base / name)
        if format and format is not Format.DICOM and not annotation:
            annotation = described(base / listed[name][1]).annotation if name in listed else None
            annotation = annotation or recorded.get(name) or of_folder(name.rpartition("/")[0])
            annotation = annotation or (Annotation({}) if name in beside or layouts.is_slicers(name) else None)
        if annotation:
            annotation = replace(annotation, is_run=name in recorded)
            yield Found(listed[name][0] if name in listed else beside.get(name, name), (name,), annotation)


def _absolute(folder: Path) -> Path:
    return Path(abspath(folder))  # noqa: PTH100 (a link keeps its own name)


def _refuse_unread(base: Path, files: Files, found: list[Found]) -> None:
    """Data sets often hold the same labels twice, so an annotation beside one that is read is let be."""
    read = {stem(posixpath.basename(each.name)) for each in found}
    paths = [file for each in found for file in each.files] + [name for name in files if files[name]]
    roots = {path[: match.start()] for path in paths if (match := layouts.VOC_FOLDER.search(path))}
    roots = {root and f"{root}/" for root in roots}
    roots |= {path[:place] for path in paths if (place := f"/{path}".find("/masks/")) >= 0}
    documents = {each.files[0]: None for each in found}
    for name, format in files.items():
        own = posixpath.basename(name)
        if format not in (None, Format.DICOM) or own == DESCRIPTION or _is_beside_instances(name, documents):
            continue
        kind = None
        with suppress(InputError), naming(base / name):
            kind = unread_kind(base / name, format)
        is_spare = "/masks/" not in f"/{name}" and any(map(name.startswith, roots))
        if kind and not is_spare and posixpath.splitext(own)[0] not in read:
            raise InputError(
                f"{base / name}: is {kind}, which is not read: export it as mask images, COCO or LabelMe, "
                "or move it away"
            )
