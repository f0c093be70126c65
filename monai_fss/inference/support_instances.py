"""Supports whose masks number their objects teach one label."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np

from monai_fss.errors import InputError
from monai_fss.inference.support_files import Listed
from monai_fss.inference.support_labels import OBJECT
from monai_fss.inference.support_sample import Sample
from monai_fss.io.masks.instances import Layout, are_instances

_NOTE = "The masks number their objects, so all values are one label; --labels picks values."


def merge_instances(listed: Listed) -> Listed:
    """Read every mask once and, if they number objects of one class, have each loaded as object and background."""
    if listed.names or not are_instances(_layouts(listed.loaders.values())):
        return listed
    loaders = {key: partial(_as_one_object, load) for key, load in listed.loaders.items()}
    return replace(listed, loaders=dict(loaders), notes=[*listed.notes, _NOTE])


def _layouts(loaders: Iterable[Callable[[], Sample]]) -> list[Layout]:
    layouts = []
    for load in loaders:
        with suppress(InputError):  # It is reported when the support is added.
            if (masks := load().masks) is not None:
                layouts.append(Layout.of(masks))
    return layouts


def _as_one_object(load: Callable[[], Sample]) -> Sample:
    sample = load()
    if sample.masks is None or not sample.values:
        return sample
    whole = None if sample.whole is None else (sample.whole > 0) * np.uint16(OBJECT)
    return replace(sample, masks=(sample.masks > 0) * np.uint16(OBJECT), whole=whole, values=(OBJECT,))
