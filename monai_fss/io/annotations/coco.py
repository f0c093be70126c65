"""COCO's JSON: the polygons and run lengths of many pictures in one file."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from monai_fss.io.annotations.annotation import Annotation, Drawn, Renumbering, distinct_values, paint
from monai_fss.io.geometry import Geometry
from monai_fss.io.guards import UnusableError, check_size

Item = Mapping[str, Any]


def is_coco(content: Any) -> bool:
    """Whether it is COCO's layout for instances. Captions and panoptic segments have no category of their own."""
    keys = ("images", "categories", "annotations")
    has_lists = isinstance(content, dict) and all(isinstance(content.get(key), list) for key in keys)
    return has_lists and all("category_id" in each for each in content["annotations"])


def open_images(content: Item) -> Iterator[tuple[str, Annotation]]:
    """Each image's file name and annotation. An image with no objects has an empty mask."""
    objects = defaultdict(list)
    for each in content["annotations"]:
        objects[each["image_id"]].append(each)
    used = {each["category_id"] for each in content["annotations"]}
    categories = {each["id"]: str(each["name"]) for each in content["categories"] if each["id"] in used}
    if unknown := used - categories.keys():
        raise UnusableError(f"has objects of the category {unknown.pop()!r}, which it does not list")
    if objects.keys() - {image["id"] for image in content["images"]}:
        raise UnusableError("has objects of an image that it does not list")
    wishes = (number if isinstance(number, int) else 0 for number in categories)
    own = dict(zip(categories, distinct_values(wishes), strict=True))
    names = {own[number]: name for number, name in categories.items()}
    for image in content["images"]:
        draw = partial(_draw, image, [(own[each["category_id"]], each) for each in objects[image["id"]]])
        yield image["file_name"].replace("\\", "/"), Annotation(names, draw, is_numbered=True, lists_images=True)


def _draw(image: Item, objects: Sequence[tuple[int, Item]], like: Geometry | None, values: Renumbering) -> Drawn:
    height, width = int(image["height"]), int(image["width"])
    check_size(1, height, width)
    runs: dict[int, list[Any]] = defaultdict(list)
    try:
        for own, each in objects:
            if own in values:
                runs[values[own]] += _run_lengths(each.get("segmentation"), height, width)
    except UnusableError as error:
        raise UnusableError(f"an object in {image['file_name']} {error}") from None
    from pycocotools import mask as codec

    segments = ((value, codec.decode(codec.merge(parts)) > 0) for value, parts in runs.items())
    return paint((height, width), segments, values)[None], Geometry((1, height, width))


def _run_lengths(outline: Any, height: int, width: int) -> list[Any]:
    """pycocotools trusts its input: it takes four numbers for a box, and makes room for any coordinate."""
    from pycocotools import mask as codec

    if not outline:
        raise UnusableError("has a box but no outline: put boxes in boxes.csv")
    if isinstance(outline, dict):
        is_packed = isinstance(outline["counts"], str)
        run = outline if is_packed else codec.frPyObjects(outline, height, width)
        fits = list(outline["size"]) == [height, width] and (is_packed or sum(outline["counts"]) == height * width)
        if not fits or (is_packed and not _fills_its_size(outline["counts"], height * width)):
            raise UnusableError(f"has run lengths that do not fill its {width} x {height} pixels")
        return [run]
    polygons = [np.array(part, float).ravel() for part in (outline if isinstance(outline[0], list) else [outline])]
    if not all((np.abs(polygon) < 10 * max(height, width)).all() for polygon in polygons):
        raise UnusableError(f"lies far outside its {width} x {height} pixels")
    if not (polygons := [polygon for polygon in polygons if len(polygon) >= 6]):
        raise UnusableError("has an outline with no area")
    return codec.frPyObjects([polygon.tolist() for polygon in polygons], height, width)


def _fills_its_size(counts: str, pixels: int) -> bool:
    """Whether packed runs add up to the picture. On others pycocotools hangs, or returns whatever was in memory."""
    runs: list[int] = []
    run = shift = 0
    for code in (ord(letter) - 48 for letter in counts):
        run, shift = run | (code & 31) << shift, shift + 5
        if not code & 32:
            runs.append(run - ((code & 16) << shift - 4) + (runs[-2] if len(runs) > 2 else 0))
            run = shift = 0
    return not shift and min(runs, default=-1) >= 0 and sum(runs) == pixels
