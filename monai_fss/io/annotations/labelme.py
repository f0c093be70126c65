"""LabelMe's JSON, one file for each picture. Shapes are filled as LabelMe fills them."""

import base64
import io
import json
import math
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from monai_fss.io.annotations.annotation import VOID, Annotation, Drawn, Renumbering, paint
from monai_fss.io.geometry import Geometry
from monai_fss.io.guards import UnusableError, check_size
from monai_fss.io.images.pictures import open_picture

_BACKGROUND, _IGNORE = "_background_", "__ignore__"


def is_labelme(content: Any) -> bool:
    return isinstance(content, dict) and isinstance(content.get("shapes"), list) and "imagePath" in content


def shape_names(content: Mapping[str, Any]) -> set[str]:
    return {_name(shape) for shape in content["shapes"]} - {_BACKGROUND}


def open_shapes(path: Path, names: Iterable[str]) -> Annotation:
    """`names` are those of its whole data set, so that each has the same value in every file."""
    numbered = dict(enumerate(sorted(names, key=lambda name: (name == VOID, name.casefold(), name)), 1))
    return Annotation(numbered, partial(_draw, path, numbered))


def _name(shape: Mapping[str, Any]) -> str:
    return VOID if shape["label"] == _IGNORE else str(shape["label"])


def _draw(path: Path, names: Mapping[int, str], like: Geometry | None, values: Renumbering) -> Drawn:
    content = json.loads(path.read_bytes())
    height, width = content.get("imageHeight"), content.get("imageWidth")
    if not (height and width):
        if like is None:
            raise UnusableError("does not give the size of its image: give the image too")
        _, height, width = like.stored_shape
    check_size(1, height, width)
    value_of = {_BACKGROUND: 0} | {names[own]: value for own, value in values.items()}
    if VOID in names.values():
        value_of.setdefault(VOID, 0)
    shapes = (shape for shape in content["shapes"] if _name(shape) in value_of)
    segments = ((value_of[_name(shape)], _fill(shape, height, width)) for shape in shapes)
    labels = paint((height, width), segments, values, in_order=True)[None]
    # LabelMe shows a photograph upright, so its EXIF rotation leaves no doubt.
    return labels, like if like and like.stored_shape == labels.shape else Geometry((1, height, width))


def _fill(shape: Mapping[str, Any], height: int, width: int) -> np.ndarray:
    kind, points = shape.get("shape_type") or "polygon", np.array(shape["points"], float).reshape(-1, 2)
    if not (np.abs(points) < 10 * max(height, width)).all():
        raise UnusableError(f"has a shape far outside its image of {width} x {height}")
    canvas = Image.new("1", (width, height))
    pen = ImageDraw.Draw(canvas)
    if kind in ("polygon", "rectangle", "rotation", "oriented_rectangle") and len(points) > 2:
        pen.polygon(points.ravel().tolist(), fill=1, outline=1)
    elif kind == "rectangle" and len(points) == 2:
        pen.rectangle(np.sort(points, axis=0).ravel().tolist(), fill=1, outline=1)
    elif kind == "circle" and len(points) == 2:
        radius = math.dist(*points)
        pen.ellipse([*(points[0] - radius), *(points[0] + radius)], fill=1, outline=1)
    elif kind == "mask" and shape.get("mask"):
        with open_picture(io.BytesIO(base64.b64decode(shape["mask"]))) as patch:
            left, top = points.min(axis=0).astype(int).tolist()
            canvas.paste(Image.fromarray(np.array(patch.convert("L")) > 0), (left, top))
    else:
        raise UnusableError(
            f"has a shape with no area ({kind} {shape['label']!r}): draw a polygon, or pick other labels with --labels"
        )
    return np.array(canvas)
