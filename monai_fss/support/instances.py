"""Supports whose masks number their objects have one label."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from monai_fss.errors import InputError
from monai_fss.io.masks.instances import Layout, are_instances
from monai_fss.support.files import Listed
from monai_fss.support.labels import OBJECT
from monai_fss.support.support import Support

_NOTE = "The masks number their objects, so all values are one label; --labels picks values."


def merge_instances(listed: Listed) -> Listed:
    """Read every mask once and, if they number objects of one class, have each loaded as object and background."""
    if listed.names or not are_instances(_layouts(listed.loaders.values())):
        return listed
    loaders = {key: partial(_as_one_object, load) for key, load in listed.loaders.items()}
    return replace(listed, loaders=dict(loaders), notes=[*listed.notes, _NOTE])


def _layouts(loaders: Iterable[Callable[[], Support]]) -> list[Layout]:
    layouts = []
    for load in loaders:
        with suppress(InputError):  # It is reported when the support is added.
            if (masks := load().masks) is not None:
                layouts.append(Layout.of(masks))
    return layouts


def _as_one_object(load: Callable[[], Support]) -> Support:
    support = load()
    if support.masks is None or not support.values:
        return support
    whole = None if support.whole is None else (support.whole > 0) * np.uint16(OBJECT)
    drawing = support.drawing and support.drawing.relabelled(dict.fromkeys(support.drawing.boxes, OBJECT))
    masks = (support.masks > 0) * np.uint16(OBJECT)
    return replace(support, masks=masks, whole=whole, values=(OBJECT,), drawing=drawing)
