"""The ``dataset.json`` of the Medical Segmentation Decathlon and of nnU-Net."""

import json
import posixpath
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from monai_fss.io.annotations.annotation import VOID, Annotation
from monai_fss.io.channels import Channels
from monai_fss.io.formats import natural_order
from monai_fss.io.guards import naming

DESCRIPTION = "dataset.json"
FIRST_CHANNEL = "_0000"  # nnU-Net adds it to an image's name, and not to its mask's.
_NORMALISATIONS = ("zscore", "nonorm", "nonct", "rescale_to_0_1", "rgb_to_0_1")  # nnU-Net takes these for a name.


@dataclass(frozen=True)
class Description:
    """What a ``dataset.json`` says: how to read its masks, each listed mask's image, and its images' channels."""

    annotation: Annotation = field(default_factory=lambda: Annotation({}))
    image_of: dict[str, str] = field(default_factory=dict)
    channels: Channels = ()


def describe(folder: Path) -> Description:
    """Read the ``dataset.json`` in `folder`, if there is one."""
    if not (path := folder / DESCRIPTION).is_file():
        return Description()
    with naming(path):
        content = json.loads(path.read_bytes())
        if not isinstance(content, dict):
            return Description()
        lists = (content[key] for key in ("training", "validation") if isinstance(content.get(key), list))
        cases = [case for cases in lists for case in cases if isinstance(case, dict)]
        image_of = {
            posixpath.normpath(case["label"]): posixpath.normpath(case["image"])
            for case in cases
            if isinstance(case.get("label"), str) and isinstance(case.get("image"), str)
        }
        if isinstance(listed := content.get("dataset"), dict):  # nnU-Net's, for files that lie elsewhere
            image_of |= {posixpath.normpath(c["label"]): posixpath.normpath(c["images"][0]) for c in listed.values()}
        channels = _channels(content.get("channel_names") or content.get("modality"))
        return Description(Annotation(_names(content.get("labels")), is_numbered=True), image_of, channels)


def _channels(named: Any) -> Channels:
    if isinstance(named, dict):
        named = [named[key] for key in sorted(named, key=natural_order)]
    names = map(str, named) if isinstance(named, list) else ()
    return tuple("" if name.lower() in _NORMALISATIONS else name for name in names)


def _names(labels: Any) -> dict[int, str]:
    """The Decathlon maps values to names. nnU-Net maps names to values, or to regions of several values."""
    if not isinstance(labels, dict):
        return {}
    if all(key.isdecimal() and isinstance(name, str) for key, name in labels.items()):
        return {int(key): name for key, name in labels.items() if int(key)}
    regions = {name: [*map(int, each)] if isinstance(each, list) else [int(each)] for name, each in labels.items()}
    names = {value: f"label_{value}" for region in regions.values() for value in region}
    names |= {region[0]: VOID if name == "ignore" else name for name, region in regions.items() if len(region) == 1}
    return {value: name for value, name in sorted(names.items()) if value}
