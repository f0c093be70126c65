"""What a box or a click does to one picture or slice.

SAM outlines the object that the prompt is about. A click then takes only the connected part of the difference that
it lies in, and only towards its own side. Lengths are in cells of a window's grid.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from monai_fss.inference.drawn.drawing import bounding_box
from monai_fss.io.sampling import nearest
from monai_fss.networks.sam import BOTTOM_RIGHT, FOREGROUND, TOP_LEFT
from monai_fss.prompts.views import Point, Views, Window, grid_of, resized, shape_of

PROPOSAL, MOST_PROPOSAL = 0.5, 6.0  # the weight of the proposal's logits beside SAM's, and their limit
ELLIPSE = 15.0  # logits for the middle of a box over its rim, times what SAM expects its IoU to fall short of 1
MOST_IN_BOX = 6.0  # the limit of SAM's logits beside that
UNSURE = 0.6  # an expected IoU under which SAM is also given the middle of the box
APART = 0.7  # of an object's radius: a foreground click further from it than that is on another object
CORE = 0.75  # of its greatest depth: a background click deeper in a proposed object than that rejects all of it,
ALIKE = 1.5  # unless its colour lies more spreads than this from the object's, as a hole's does
MOST_POINTS = 16  # earlier clicks that SAM is reminded of
MOST_ZOOMS = 2


class Weights(NamedTuple):
    """In logits. People click in the middle of a mistake, which so reaches about as far as the outline is from them."""

    most: float  # the limit of SAM's own
    disc: float  # within that reach
    around: float  # and round it


ON_PROPOSAL, ON_OUTLINE = Weights(4.0, 8.0, 2.0), Weights(8.0, 4.0, 0.0)


class Outline(NamedTuple):
    """SAM's last logits for an object that prompts began, from which it goes on better than from a mask."""

    window: Window
    logits: np.ndarray
    corners: tuple[Point, ...] = ()


class Mark(NamedTuple):
    """A click on this plane, and the distance in pixels round it that later clicks leave on its side."""

    row: int
    column: int
    side: bool
    reach: float = 0.0


class Plane:
    """One label's (H, W) boolean ``mask``, which is changed in place.

    Args:
        proposal: logits of any size for all of the plane, if a support gave some.
        tile: the side in pixels at which a support has its objects viewed, or 0 for the whole plane.

    Attributes:
        quality: SAM's expected IoU of its last outline, or 0.
    """

    def __init__(
        self,
        views: Views,
        mask: np.ndarray,
        proposal: np.ndarray | None = None,
        tile: float = 0.0,
        marks: Sequence[Mark] = (),
        outline: Outline | None = None,
    ) -> None:
        self.views, self.mask, self.marks, self.outline = views, mask, list(marks), outline
        self.quality = 0.0
        self._proposal, self._tile = proposal, tile

    def fill_box(self, box: Window, is_tight: bool = True) -> None:
        """Make the mask the object in a box. Where SAM is unsure, one that ``is_tight`` leans to its ellipse."""
        window = self.views.around(box)
        corners: tuple[Point, ...] = (box[0].start, box[1].start, TOP_LEFT), (box[0].stop, box[1].stop, BOTTOM_RIGHT)
        logits = self._ask(window, corners)
        if self.quality < UNSURE:  # in a loose box it may have outlined the margin
            corners += (((box[0].start + box[0].stop) / 2, (box[1].start + box[1].stop) / 2, FOREGROUND),)
            logits = self._ask(window, corners)
        logits = self._ask(window, corners, logits)
        rows, columns = (
            (own.start + (np.arange(cells) + 0.5) * length / cells - span.start) * 2 / (span.stop - span.start) - 1
            for own, span, cells, length in zip(window, box, logits.shape, shape_of(window), strict=True)
        )
        ellipse = 0.97 - np.hypot(rows[:, None], columns)
        field = logits.clip(-MOST_IN_BOX, MOST_IN_BOX) + is_tight * ELLIPSE * (1 - self.quality) * ellipse
        is_proposed = self.mask[box].any()  # a proposal that missed the object altogether says nothing of its outline
        inside = _enlarged(field + is_proposed * self._proposed(window), window, box) > 0
        self.mask[:] = False
        self.mask[box] = inside if inside.any() else _enlarged(ellipse, window, box) > 0
        self.outline = None if is_proposed else Outline(window, logits, corners)

    def click(self, row: int, column: int, side: bool) -> None:
        """Put a pixel on its side, with what belongs to it."""
        mark = Mark(row, column, side)
        if self.mask[row, column] != side:
            mark = self._correct(mark)
        self.marks.append(mark)
        for each in self.marks:  # cells may be larger than pixels
            self.mask[each.row, each.column] = each.side

    def _correct(self, mark: Mark) -> Mark:
        pixel = slice(mark.row, mark.row + 1), slice(mark.column, mark.column + 1)
        window = self.views.around(pixel, self._tile) if self._tile else self.views.whole
        outline = self.outline if self.outline and _covers(self.outline.window, mark) else None
        window = outline.window if outline else window
        shown: np.ndarray | None
        if outline and self._proposal is None:  # all that is there came from prompts, and may be parts of one object
            shown = self._cells(window, mark)
        else:
            shown = self._object_at(window, mark)
            if not (outline and shown is not None and (outline.logits[shown] > 0).any()):
                self.outline = None
        if shown is None or not shown.any():
            window, field, depth = *self._begin(window, mark), 2.0
        else:
            closer = self.views.around(_union(_in_pixels(bounding_box(shown), window), pixel))
            is_closer = not self.outline and max(shape_of(closer)) < max(shape_of(window))
            if is_closer and (own := self._object_at(closer, mark)) is not None:
                window, shown = closer, own
            field, depth = self._amend(window, shown, mark)
        self._take(window, field, mark, depth)
        return mark._replace(reach=depth / 3 * max(shape_of(window)) / max(field.shape))

    def _cells(self, window: Window, mark: Mark) -> np.ndarray:
        """The mask on a window's grid, with the click's cell on the wrong side, as its pixel is."""
        mask = nearest(self.mask[window], grid_of(window))
        mask[_cell(window, mark)] = not mark.side
        return mask

    def _object_at(self, window: Window, mark: Mark) -> np.ndarray | None:
        """The connected component that a click is about, on the window's grid; None if it is on a new object."""
        if not (mask := self._cells(window, mark)).any():
            return None
        components, distances = ndimage.label(mask, np.ones((3, 3)))[0], _distances(window, mark)
        closest = np.where(mask, distances, np.inf).argmin()
        shown = components == components.flat[closest]
        return shown if distances.flat[closest] <= APART * np.sqrt(shown.sum() / np.pi) + 2 else None

    def _begin(self, window: Window, mark: Mark) -> tuple[Window, np.ndarray]:
        """Outline a new object: of SAM's three guesses, a good one that has the click near its middle."""
        pixel = slice(mark.row, mark.row + 1), slice(mark.column, mark.column + 1)
        for zoom in range(MOST_ZOOMS + 1):
            guesses, qualities = self.views.outline(window, [_point(mark)], several=True)
            depths = [ndimage.distance_transform_edt(np.pad(guess > 0, 1))[1:-1, 1:-1] for guess in guesses]
            centrality = np.array([depth[_cell(window, mark)] / max(depth.max(), 1) for depth in depths])
            best = int(np.argmax((qualities + 0.1) * centrality**2))
            found = _part_at(guesses[best] > 0, _cell(window, mark))
            closer = self.views.around(_in_pixels(bounding_box(found), window) if found.any() else pixel, margin=4)
            if zoom == MOST_ZOOMS or max(shape_of(closer)) >= max(shape_of(window)):
                break
            window = closer
        self.outline, self.quality = Outline(window, guesses[best]), float(qualities[best])
        return window, guesses[best]

    def _amend(self, window: Window, shown: np.ndarray, mark: Mark) -> tuple[np.ndarray, float]:
        """Return logits for the object that is ``shown``, and how deep the click lies on the wrong side of it."""
        inside, distances, sign = ndimage.distance_transform_edt(shown), _distances(window, mark), 2 * mark.side - 1
        signed = inside - ndimage.distance_transform_edt(~shown)
        depth = float(abs(signed[_cell(window, mark)]))
        marks = [each for each in self.marks if _covers(window, each) and (shown[_cell(window, each)] or not each.side)]
        if not mark.side:
            own_depth = _depth_by_colour(self.views.colours(window), distances, depth, shown)
            is_core = own_depth is None and depth >= CORE * inside.max()
            if is_core and not (self.outline or any(each.side for each in marks)):
                return np.full(shown.shape, -1.0), depth
            depth = own_depth or depth
        points = [*map(_point, marks[-MOST_POINTS:]), _point(mark)]
        if self.outline:
            logits = self._ask(window, [*self.outline.corners, *points], self.outline.logits.clip(-32, 32))
            self.outline, weights, field = self.outline._replace(logits=logits), ON_OUTLINE, np.zeros_like(logits)
        else:
            rest = np.minimum(inside, distances - depth)
            if rest.max() > 1 and all(kind != FOREGROUND for *_, kind in points):  # or SAM would drop all of it
                place = np.unravel_index(rest.argmax(), rest.shape)
                row, column = (span.start for span in _in_pixels(tuple(slice(at, at) for at in place), window))
                points.append((row, column, FOREGROUND))
            before = np.where(distances < depth, sign * (depth - distances), signed).clip(-3, 3)
            logits, weights, field = self._ask(window, points, before), ON_PROPOSAL, self._proposed(window)
        field = field + logits.clip(-weights.most, weights.most)
        field += sign * weights.disc * np.clip(2 - 2 * distances / (depth + 1), 0, 1)
        return field + sign * weights.around * _bump(distances, 8 * depth), depth

    def _take(self, window: Window, field: np.ndarray, mark: Mark, depth: float) -> None:
        """Change the part of the mask at the click that ``field`` puts on the click's side."""
        field, cell = field * (2 * mark.side - 1), _cell(window, mark)
        field = field + max(0.5 - field[cell], 0) * _bump(_distances(window, mark), 1.5 * depth)
        for other in self.marks:
            if other.side != mark.side and _covers(window, other) and field[_cell(window, other)] > 0:
                reach = max(other.reach * max(field.shape) / max(shape_of(window)), 1.5)
                field = np.minimum(field, _distances(window, other) - reach)
        wrong = nearest(self.mask[window], field.shape) != mark.side
        if not (part := _part_at((field > 0) & wrong, cell)).any():
            return
        if field.shape != shape_of(window):  # or the pixels between the part's cells and the old outline would stay
            part = ndimage.binary_dilation(part, np.ones((3, 3)), 2)
        box = _in_pixels(bounding_box(part), window)
        self.mask[box][_enlarged(np.where(part, field, -np.abs(field)), window, box) > 0] = mark.side

    def _ask(self, window: Window, points: Sequence[Point], before: np.ndarray | None = None) -> np.ndarray:
        (logits,), (quality,) = self.views.outline(window, points, before)
        self.quality = float(quality)
        return logits

    def _proposed(self, window: Window) -> np.ndarray:
        if self._proposal is None:
            return np.zeros(grid_of(window), np.float32)
        logits = _enlarged(self._proposal, self.views.whole, window, grid_of(window))
        return PROPOSAL * logits.clip(-MOST_PROPOSAL, MOST_PROPOSAL)


def _enlarged(field: np.ndarray, window: Window, box: Window, shape: Sequence[int] | None = None) -> np.ndarray:
    """The part of a window's ``field`` that lies in a box of pixels, at their size or at ``shape``."""
    (top, bottom), (left, right) = (
        [min(max(end - own.start, 0) * cells / (own.stop - own.start), cells) for end in (span.start, span.stop)]
        for own, span, cells in zip(window, box, field.shape, strict=True)
    )
    return resized(field, shape or shape_of(box), (left, top, right, bottom))


def _in_pixels(cells: Window, window: Window) -> Window:
    return tuple(
        slice(own.start + span.start * length // count, own.start - (-span.stop * length // count))
        for span, own, length, count in zip(cells, window, shape_of(window), grid_of(window), strict=True)
    )


def _cell(window: Window, mark: Mark) -> tuple[int, ...]:
    spans = zip(mark[:2], window, shape_of(window), grid_of(window), strict=True)
    return tuple(int((at + 0.5 - span.start) * count / length) for at, span, length, count in spans)


def _distances(window: Window, mark: Mark) -> np.ndarray:
    rows, columns = (np.arange(count, dtype=np.float32) for count in grid_of(window))
    row, column = _cell(window, mark)
    return np.hypot(rows[:, None] - row, columns - column)


def _bump(distances: np.ndarray, width: float) -> np.ndarray:
    return np.exp(-((distances / (width + 2)) ** 2) / 2)


def _part_at(mask: np.ndarray, cell: tuple[int, ...]) -> np.ndarray:
    components = ndimage.label(mask, np.ones((3, 3)))[0]
    return mask & (components == components[cell])


def _depth_by_colour(colours: np.ndarray, distances: np.ndarray, depth: float, shown: np.ndarray) -> float | None:
    """How far a click's own colour reaches in an object, if it has one: a hole ends long before the outline does."""
    colours = ndimage.gaussian_filter(colours, 1.5, axes=(0, 1))[shown]
    usual, own = np.median(colours, axis=0), np.median(colours[distances[shown] <= max(depth / 4, 1.5)], axis=0)
    from_usual, from_own = (np.linalg.norm(colours - each, axis=1) for each in (usual, own))
    if np.linalg.norm(own - usual) <= ALIKE * np.median(from_usual) + 4:
        return None
    return max(float(distances[shown][from_usual < from_own].min(initial=depth)), 1.0)


def _point(mark: Mark) -> Point:
    return mark.row + 0.5, mark.column + 0.5, int(mark.side)


def _covers(window: Window, mark: Mark) -> bool:
    return all(span.start <= at < span.stop for span, at in zip(window, mark[:2], strict=True))


def _union(one: Window, other: Window) -> Window:
    return tuple(slice(min(a.start, b.start), max(a.stop, b.stop)) for a, b in zip(one, other, strict=True))
