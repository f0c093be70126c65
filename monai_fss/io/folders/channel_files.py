"""nnU-Net keeps an image's channels in ``x_0000``, ``x_0001`` and so on. Other data sets number their cases so.

They are cases if ``x_0001`` has a mask of its own. Otherwise they are channels if ``dataset.json`` names several, or if
``x`` has a mask. With neither, volumes are channels if their numbers start with 0000 and 0001 and end by 0003, unless
they lie outside nnU-Net's folders and have a name such as ``case_0000``. The first file stands for the image.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from monai_fss.errors import InputError
from monai_fss.io.annotations.decathlon import DESCRIPTION, describe
from monai_fss.io.channels import MAX_CHANNELS, Channels
from monai_fss.io.formats import Format, format_by_name, stem

_NUMBERED = re.compile(r"(.+)_(\d{4})")
_OWN_MASK = re.compile(r"(.+)_(?!0000)\d{4}(?:[ _.-][^\d]+)?")
_IMAGE_FOLDER = re.compile(r"images(Tr|Ts|Va)?")
_MASK_FOLDERS = ("labelsTr", "labelsTs", "labelsVa", "labels", "masks")
_WORD_FOR_A_CASE = re.compile(r"case|patient|sub(ject)?|sample|image|img|scan|vol(ume)?|frame", re.IGNORECASE)


def channel_names(folder: Path) -> Channels:
    """What the ``dataset.json`` of the images in `folder` calls their channels, even if there is only one."""
    images = _image_folder(folder)
    root = images.parent if images and not (folder / DESCRIPTION).is_file() else folder
    with suppress(InputError):  # Segmenting needs no labels.
        return describe(root).channels
    return ()


def channel_files(folder: Path, names: Iterable[str], count: int) -> dict[str, tuple[Path, ...]]:
    """For each of the files in `folder` that is a channel, all that its image should have, whether they exist or not.

    `count` is how many channels the data set declares, or 0.
    """
    cases: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for name in names:
        if format_by_name(name) not in (None, Format.DICOM) and (match := _NUMBERED.fullmatch(stem(name))):
            cases[match[1], name.removeprefix(match[0])][int(match[2])] = name
    if count < 2 and not any(0 in files and len(files) > 1 for files in cases.values()):
        return {}
    images = _image_folder(folder)
    is_nnunets = bool(images and images.name != "images")
    masks = _mask_stems(images.parent) if images and cases else set()
    numbered = {match[1] for mask in masks if (match := _OWN_MASK.fullmatch(mask))}
    cases = {key: files for key, files in cases.items() if key[0] not in numbered}

    def shows_channels(case: str, suffix: str, files: dict[int, str]) -> bool:
        are_few = max(files) < MAX_CHANNELS
        if case in masks:
            return is_nnunets or are_few
        reads_as_cases = len(cases) == 1 and not is_nnunets and _WORD_FOR_A_CASE.fullmatch(case)
        is_volume = format_by_name(suffix) is not Format.PICTURE
        return count != 1 and is_volume and are_few and {0, 1} <= files.keys() and not reads_as_cases

    shown = {key: max(files) + 1 for key, files in cases.items() if shows_channels(*key, files)}
    count = count or max(shown.values(), default=0)
    found: dict[str, tuple[Path, ...]] = {}
    for (case, suffix), files in cases.items():
        own = max(count, shown.get((case, suffix), 0))
        if own > 1 and max(files) < own:
            paths = tuple(folder / f"{case}_{number:04d}{suffix}" for number in range(own))
            found |= dict.fromkeys(files.values(), paths)
    return found


def _image_folder(folder: Path) -> Path | None:
    """The ``images`` or ``imagesTr`` that `folder` is, or lies directly in."""
    folder = folder.absolute()
    return next((each for each in (folder, folder.parent) if _IMAGE_FOLDER.fullmatch(each.name)), None)


def _mask_stems(root: Path) -> set[str]:
    return {stem(path.name) for name in _MASK_FOLDERS for path in (root / name).rglob("*") if format_by_name(path.name)}
