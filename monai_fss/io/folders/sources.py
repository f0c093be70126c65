"""Finding the images, or the masks, in a folder."""

import hashlib
import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from monai_fss.digests import file_digest
from monai_fss.errors import InputError
from monai_fss.io.annotations import layouts
from monai_fss.io.annotations.annotation import Annotation
from monai_fss.io.annotations.decathlon import DESCRIPTION, FIRST_CHANNEL
from monai_fss.io.annotations.finding import find_annotations
from monai_fss.io.channels import Channels
from monai_fss.io.folders import ph2_layout
from monai_fss.io.folders.channel_files import channel_files, channel_names
from monai_fss.io.formats import Format, data_files, format_by_content, format_by_name, stem
from monai_fss.io.guards import naming
from monai_fss.io.images.pictures import count_pages, open_picture
from monai_fss.io.own_folders import FINAL, LEDGER_FOLDER, MASKS, PROBABILITIES, REPORT_FILES

PathLike = str | os.PathLike[str]

_ISIC_IMAGE = re.compile(r"ISIC_\d+\.jpg$")
_ISIC_ANNOTATION = re.compile(r"ISIC_\d+_(?:[Ss]egmentation|superpixels)\.png$")
_SYSTEM_FILES = {
    "thumbs.db",
    "desktop.ini",
    "__macosx",
    "@eadir",
    "$recycle.bin",
    "system volume information",
    "lost+found",
}


@dataclass(frozen=True, slots=True)
class Source:
    """One image: a file, or the files of a DICOM series in the order of their names.

    `name` is its POSIX path from the folder that was searched. `is_volume` tells that its mask is not a picture.
    `is_regular` is false for DICOM slices that are tilted or unevenly spaced, which NIfTI cannot hold.
    A mask that has an `annotation` may be named after its image, and share its file with others.
    An image with a file for each channel goes by the first. `channel_files` has them all, even one that is missing, and
    `channel_names` what its data set calls them.
    """

    name: str
    files: tuple[Path, ...]
    is_volume: bool = False
    is_regular: bool = True
    annotation: Annotation | None = field(default=None, compare=False, repr=False)
    channel_files: tuple[Path, ...] = ()
    channel_names: Channels = ()

    @property
    def parts(self) -> tuple[Path, ...]:
        """Its `files`, or the `channel_files` that exist."""
        return tuple(filter(Path.exists, self.channel_files)) or self.files

    @property
    def data_files(self) -> tuple[Path, ...]:
        """The files of voxels that its headers name."""
        return tuple(
            file for part in (self.parts if self.channel_files else self.files[:1]) for file in data_files(part)
        )

    def digest(self) -> str:
        """A digest of its bytes: a file's size and date can stay the same when it changes."""
        digests = "".join(map(file_digest, (*self.parts, *self.data_files)))
        return hashlib.sha256(digests.encode()).hexdigest()

    def __str__(self) -> str:
        """Its place on the disk, for messages."""
        if len(self.files) == 1:
            return str(self.files[0])
        if self.annotation:
            return str(self.files[0].parent)
        return f"{self.files[0]} and {len(self.files) - 1} more slices"


@dataclass(frozen=True)
class Listing:
    """What a folder holds: `sources` in order of name, and how many files of each other kind were `passed_over`."""

    sources: list[Source]
    passed_over: Counter[str]


def find_images(root: PathLike, exclude: Iterable[PathLike] = ()) -> Listing:
    """List the images in a file, a folder (in depth) or a PH² root, leaving out the paths in `exclude`.

    A data set's masks are left out, and its ``dataset.json`` stands for its folder.
    Files with a picture's or a volume's suffix are listed unopened, so a damaged one fails when it is read.

    Raises:
        InputError: `root` is missing, cannot be searched, or holds no image.
    """
    return _find(data_set_folder(Path(root)), exclude, masks=False)


def find_masks(root: PathLike, exclude: Iterable[PathLike] = ()) -> Listing:
    """List masks as `find_images` lists images. Annotations count, and of a PH² root only the lesion masks.

    Of a folder that has ``masks/`` in it, such as a support or a run's output, only that is searched.

    Raises:
        InputError: as `find_images`, or a file looks like an annotation and is not read.
    """
    root = data_set_folder(Path(root))
    return _find(root / MASKS if (root / MASKS).is_dir() else root, exclude, masks=True)


def data_set_folder(path: Path) -> Path:
    """A ``dataset.json`` stands for its folder."""
    return path.parent if path.name == DESCRIPTION and path.is_file() else path


def as_source(source: Source | PathLike) -> Source:
    """The one image at a path: a file, the first of a file for each channel, or the folder of a DICOM series."""
    if isinstance(source, Source):
        return source
    path = Path(source)
    if not path.is_dir():
        return _with_channels([Source(path.name, (path,))], is_alone=True)[0]
    sources = find_images(path).sources
    if len(sources) > 1:
        raise InputError(f"{path}: holds {len(sources)} images where one is expected")
    return sources[0]


def _find(root: Path, exclude: Iterable[PathLike], masks: bool) -> Listing:
    passed_over: Counter[str] = Counter()
    is_folder = root.is_dir()
    if is_folder:
        barred = {Path(path).resolve() for path in exclude}
        base, names = root, list(_walk(root, root.resolve(), "", barred, masks, passed_over))
    elif root.exists():
        base, names = root.parent, [root.name]
    else:
        raise InputError(f"{root}: no such file or folder")

    others = ph2_layout.other_files(names, masks) if is_folder else {}
    others |= layouts.byproducts(names)
    if not masks and any(map(_ISIC_IMAGE.search, names)):
        others |= dict.fromkeys(filter(_ISIC_ANNOTATION.search, names), "ISIC mask or superpixel map")
    formats = {name: format_by_name(name) or _sniff(base / name) for name in names if name not in others}
    sources, sorter = [], None
    if masks:
        annotations, images = find_annotations(base, formats)
        others |= images
        for name, parts, annotation in annotations:
            paths, format = tuple(base / part for part in parts), formats.get(parts[0])
            sources.append(Source(name, paths, _is_volume(paths[0], format), annotation=annotation))
        taken = {part for each in annotations for part in each.files}
        formats = {name: format for name, format in formats.items() if name not in taken}
    elif is_folder:
        others |= layouts.mask_files(base, formats)
    passed_over.update(others.values())
    for name, format in formats.items():
        if name in others:
            continue
        path = base / name
        if format is Format.DICOM:
            from monai_fss.io.dicom.series import DicomSorter

            sorter = sorter or DicomSorter(passed_over, keep_segmentations=masks)
            sorter.add(name, path)
        elif format or not is_folder:
            sources.append(Source(name, (path,), _is_volume(path, format)))
        else:
            suffix = path.suffix.lower()
            passed_over[f"{suffix} file" if suffix[1:2].isalpha() and len(suffix) <= 6 else "other file"] += 1
    sources = sources if masks else _with_channels(sources, is_alone=not is_folder)
    for name, files, is_volume, is_regular in sorter.images() if sorter else ():
        sources.append(Source(name, tuple(base / file for file in files), is_volume, is_regular))

    if not sources:
        found = ", ".join(f"{kind}: {count}" for kind, count in passed_over.most_common(5))
        raise InputError(f"{root}: holds no {'masks' if masks else 'images'}" + (f" ({found})" if found else ""))
    return Listing(sorted(sources, key=lambda source: source.name), passed_over)


def _with_channels(sources: list[Source], is_alone: bool) -> list[Source]:
    """Make one image of the files of its channels. A first channel that `is_alone` finds the others beside it."""
    folders: dict[Path, dict[str, Source]] = defaultdict(dict)
    for source in sources:
        folders[source.files[0].parent][source.files[0].name] = source
    images = []
    for folder, named in folders.items():
        declared, names = channel_names(folder), list(named)
        if is_alone:
            is_first = stem(names[0]).endswith(FIRST_CHANNEL) and (folder / names[0]).exists()
            names = [path.name for path in folder.iterdir()] if is_first else []
        files = channel_files(folder, names, len(declared))
        for name, source in named.items():
            paths = files.get(name, ())
            if name == next((path.name for path in paths if path.name in named), name):
                images.append(replace(source, channel_files=paths, channel_names=declared))
    return images


def _walk(
    folder: Path, here: Path, prefix: str, barred: set[Path], masks: bool, passed_over: Counter[str]
) -> Iterator[str]:
    """Relative names of the files below `folder`, which really is `here`. Links are followed, except in a circle."""
    try:
        with os.scandir(folder) as scan:
            entries = sorted((entry.name, entry.is_dir(), entry.is_file(), entry.is_symlink()) for entry in scan)
    except OSError as error:
        raise InputError(f"{folder}: cannot be searched ({error.strerror})") from error
    barred_here = {path.name for path in barred if path.parent == here}
    if (folder / LEDGER_FOLDER).is_dir():  # What a run wrote here is no input, but the user's own files still are.
        barred_here |= {MASKS, PROBABILITIES, REPORT_FILES}
    elif not masks and {"images", "masks"} <= {name for name, is_folder, *_ in entries if is_folder} - barred_here:
        passed_over["masks folder beside images"] += 1
        barred_here.add("masks")
    for name, is_folder, is_file, is_link in entries:
        if name in barred_here or name == LEDGER_FOLDER:
            continue
        if name.startswith(".") or name.lower() in _SYSTEM_FILES:
            passed_over["hidden or system file"] += 1
        elif is_folder:
            if name == "labels" and any((folder / name / tag).is_dir() for tag in (FINAL, "original")):
                passed_over["folder of MONAI Label's masks"] += 1
            elif (there := (here / name).resolve() if is_link else here / name) not in barred | {here}:
                yield from _walk(folder / name, there, f"{prefix}{name}/", barred | {here}, masks, passed_over)
        elif is_file or not (folder / name).exists():  # A broken link stays an input, so that it is reported.
            yield prefix + name


def _sniff(path: Path) -> Format | None:
    try:
        return format_by_content(path)
    except OSError:  # It may be a slice of a series, so it stays an input, and reading it reports the cause.
        return None if path.suffix[1:2].isalpha() else Format.DICOM


def _is_volume(path: Path, format: Format | None) -> bool:
    if not path.name.lower().endswith((".tif", ".tiff")):
        return format not in (Format.PICTURE, None)
    try:
        with naming(path), open_picture(path) as image:
            return count_pages(image) > 1
    except InputError:
        return False
