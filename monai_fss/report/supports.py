"""The supports as cards of the report."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from monai_fss.errors import InputError
from monai_fss.inference.drawn.drawing import EMPTY
from monai_fss.io.geometry import Geometry
from monai_fss.io.sampling import nearest
from monai_fss.report.overlays import save_overlay
from monai_fss.report.page import Card
from monai_fss.report.pictures import Backdrop, fiedler_colours
from monai_fss.support.labels import is_binary

if TYPE_CHECKING:
    from monai_fss.support.notes import Example
    from monai_fss.support.support import Support

Load = Callable[[str], "Support"]


def support_cards(
    output: Path, examples: Iterable[Example], labels: Mapping[int, str], load: Load | None
) -> Iterator[Card]:
    """Save each support's overlay, and yield its card. A Fiedler map follows its support as a card of its own."""
    for example in examples:
        pixels, mask, geometry = _in_full(example, load)
        if len(labels) == 1 and not is_binary(tuple(np.unique(mask[mask != 0]).tolist())):
            mask = np.isin(mask, list(labels))  # `--labels` picked one value of several
        shown = [(f"/support/{example.name}", example.name, pixels)]
        if example.fiedler is not None:
            colours = nearest(fiedler_colours(example.fiedler), mask.shape[1:])[None]
            shown.append((f"/fiedler/{example.name}", f"{example.name}, Fiedler map", colours))
        for key, name, picture in shown:  # No image's name starts with a slash, so the keys are no result's.
            save_overlay(output, key, Backdrop(picture), [mask], labels, geometry)
            yield Card(name, key, "used" if example.kept else "left out", example.note)


def _in_full(example: Example, load: Load | None) -> tuple[np.ndarray, np.ndarray, Geometry]:
    """One that came with a mask is too large to keep, so it is read again. If it has changed, its example shows."""
    with suppress(InputError, OSError):
        if load and example.digest and (support := load(example.name)).digest == example.digest:
            if drawing := support.drawing:
                return drawing.pixels, drawing.mask * (drawing.mask != EMPTY), drawing.geometry
            if support.masks is not None:
                return support.pixels, support.masks, _flat(support.masks[0])
    return example.thumbnail[None], example.mask[None], _flat(example.mask)


def _flat(mask: np.ndarray) -> Geometry:
    height, width = mask.shape
    return Geometry((1, height, width))
