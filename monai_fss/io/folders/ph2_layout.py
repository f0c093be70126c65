"""How PH² names its files, in each layout in which it circulates."""

import re
from collections.abc import Iterable

_IMAGE = re.compile(r"(?:^|/)(IMD\d{3}|X_img_\d+)\.\w+$", re.IGNORECASE)
_LESION = re.compile(r"(?:^|/)(?:(IMD\d{3})_lesion|Y(_img_\d+))\.\w+$", re.IGNORECASE)
_COLOUR_REGION = re.compile(r"(?:^|/)IMD\d{3}_(?:roi/[^/]+|R\d+_Label\d+\.\w+)$", re.IGNORECASE)


def image_case(name: str) -> str | None:
    """The case whose photograph is at the relative path `name`."""
    match = _IMAGE.search(name)
    return match[1] if match else None


def lesion_case(name: str) -> str | None:
    """The case whose lesion mask is at the relative path `name`."""
    match = _LESION.search(name)
    return (match[1] or f"X{match[2]}") if match else None


def other_files(names: Iterable[str], masks: bool) -> dict[str, str]:
    """The files of a PH² tree that are not its photographs (or, with `masks`, not its lesion masks), and their kind."""
    names = list(names)
    images, lesions = set(filter(image_case, names)), set(filter(lesion_case, names))
    others = dict.fromkeys(filter(_COLOUR_REGION.search, names), "PH² colour region")
    if not masks:
        return others | dict.fromkeys(lesions, "PH² lesion mask") if images else {}
    bitmaps = {name[:-4] for name in lesions if name.lower().endswith(".bmp")}
    strays = [name for name in lesions if name.lower().endswith(".jpg") and name[:-4] in bitmaps]
    # With no lesion masks beside them, files with the photographs' names are predictions.
    return others | dict.fromkeys(strays, "stray PH² file") | dict.fromkeys(images if lesions else (), "PH² image")
