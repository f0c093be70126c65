"""One label of one image, after any prompts."""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from monai_fss.inference.drawn.drawing import Box, Drawing
from monai_fss.prompts.plane import Mark, Outline, Plane
from monai_fss.prompts.prompts import Click, Prompts, Voxel
from monai_fss.prompts.views import Views
from monai_fss.prompts.volume import Complete, carry

FITS = 0.85  # the DSC on a box's slice from which the proposal's object is kept, and not completed anew


class Start(NamedTuple):
    """What prompts start from.

    Attributes:
        mask: (D, H, W) boolean.
        logits: (D, h, w) of a support's proposal, if there is one.
        tile: as for `Plane`.
    """

    mask: np.ndarray
    logits: np.ndarray | None = None
    tile: float = 0.0


class State(NamedTuple):
    """The mask after some prompts, as bits, and what later ones need to know of those."""

    bits: np.ndarray
    marks: Mapping[int, tuple[Mark, ...]]  # by their slice. A box's slice has an entry too
    outlines: Mapping[int, Outline | None]
    quality: float = 0.0

    def at(self, voxel: Voxel) -> bool:
        """Whether the mask holds a voxel."""
        return bool(self.bits[voxel[0], voxel[1], voxel[2] // 8] & (128 >> voxel[2] % 8))


class Correction:
    """Applies prompts one by one. Clients send all of them with each new one, so the steps of the last call are kept.

    Args:
        scan: the image at its own size; its mask is not read.
        views: gives a slice's `Views`, which all labels share.
    """

    def __init__(self, scan: Drawing, views: Callable[[int], Views], start: Start, complete: Complete) -> None:
        self._scan, self._views, self._start, self._complete = scan, views, start, complete
        self._known: dict[tuple, State] = {}

    def __call__(self, prompts: Prompts) -> tuple[np.ndarray, float]:
        """Return the (D, H, W) boolean mask, and SAM's expected IoU of its last outline."""
        steps: tuple = (prompts.box,)
        path = {steps: (state := self._known.get(steps) or self._boxed(prompts.box))}
        on, off = list(prompts.foreground), list(prompts.background)
        while on or off:
            # Clients do not say in which order the two kinds came, but a click is made where the mask is wrong.
            side = bool(on) and (not off or not state.at(on[0]) or not state.at(off[0]))
            steps += (click := Click((on if side else off).pop(0), side),)
            path[steps] = state = self._known.get(steps) or self._clicked(state, click)
        self._known = path
        return self._unpacked(state), state.quality

    def _boxed(self, box: Box | None) -> State:
        mask = self._start.mask
        if box is None:
            return State(np.packbits(mask, axis=2), {}, {})
        thin = [axis for axis, span in enumerate(box) if span.stop - span.start == 1]
        axis = thin[0] if thin and len(mask) > 1 else 0
        index, sides = (box[axis].start + box[axis].stop) // 2, box[:axis] + box[axis + 1 :]
        proposed = mask.take(index, axis)
        if axis:
            plane = Plane(Views(self._scan.pixels.take(index, axis), self._views(0).device), proposed.copy())
        else:
            plane = self._plane(proposed.copy(), index, {}, {})
        plane.fill_box(sides, is_tight=len(mask) == 1)  # a box in a volume may be round all of the organ
        boxed = np.zeros_like(mask)
        np.moveaxis(boxed, axis, 0)[index] = plane.mask
        if len(mask) > 1:
            boxed = self._through(boxed, axis, index, sides)
            if not thin:
                boxed, inside = np.zeros_like(mask), boxed[box]
                boxed[box] = inside
        drawn = {} if axis else {index: plane.outline}
        return State(np.packbits(boxed, axis=2), dict.fromkeys(drawn, ()), drawn, plane.quality)

    def _through(self, section: np.ndarray, axis: int, index: int, sides: Box) -> np.ndarray:
        """The whole object that has this one ``section``."""
        proposal, outlined = self._start.mask, section.take(index, axis)
        proposed = proposal.take(index, axis)[sides]
        if 2 * (proposed & outlined[sides]).sum() < FITS * (proposed.sum() + outlined.sum()):
            return self._complete(section.astype(np.uint16))
        components = ndimage.label(proposal)[0]
        whole = proposal & np.isin(components, components[section])
        np.moveaxis(whole, axis, 0)[index] = outlined
        return whole

    def _clicked(self, state: State, click: Click) -> State:
        index, row, column = click.voxel
        if state.at(click.voxel) == click.side:
            marks = *state.marks.get(index, ()), Mark(row, column, click.side)
            return state._replace(marks={**state.marks, index: marks})
        mask = self._unpacked(state)
        before, plane = mask[index].copy(), self._plane(mask[index], index, state.marks, state.outlines)
        plane.click(row, column, click.side)
        if len(mask) > 1 and (changed := mask[index] != before).any():
            drawn = [each for each in state.outlines if each != index]
            carry(mask, index, changed, drawn, self._complete, self._scan.spacing)
            for each, marks in state.marks.items():
                for mark in marks if each != index else ():
                    mask[each, mark.row, mark.column] = mark.side
        marks_now, outlines = {**state.marks, index: tuple(plane.marks)}, {**state.outlines, index: plane.outline}
        return State(np.packbits(mask, axis=2), marks_now, outlines, plane.quality or state.quality)

    def _plane(
        self,
        mask: np.ndarray,
        index: int,
        marks: Mapping[int, tuple[Mark, ...]],
        outlines: Mapping[int, Outline | None],
    ) -> Plane:
        _, logits, tile = self._start
        proposal = None if logits is None else logits[index]
        return Plane(self._views(index), mask, proposal, tile, marks.get(index, ()), outlines.get(index))

    def _unpacked(self, state: State) -> np.ndarray:
        return np.unpackbits(state.bits, axis=2, count=self._start.mask.shape[2]).view(bool)


def slice_views(pixels: np.ndarray, device: torch.device) -> Callable[[int], Views]:
    """Return a function that gives the `Views` of each of (D, H, W, C) slices, and keeps those of the last few."""
    return lru_cache(maxsize=8)(lambda index: Views(pixels[index], device))
