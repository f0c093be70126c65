"""A folder with one mask file for each class, named after it, as TotalSegmentator writes."""

import re
from collections.abc import Iterable, Sequence

from monai_fss.io.annotations.annotation import Annotation
from monai_fss.io.formats import natural_order, stem

MASK_WORD = r"masks?|seg|segmentations?|labels?|label_?map|gt|ground[ _-]?truth|truth|annotations?"
"""What people call a mask, or a folder of masks, whatever it shows."""


def class_name(file: str) -> str:
    return stem(file.rpartition("/")[2])


def says_only_mask(file: str) -> bool:
    return bool(re.fullmatch(MASK_WORD, class_name(file), re.IGNORECASE))


def are_class_names(files: Sequence[str]) -> bool:
    """Cases and slices are numbered. Of classes only some are, and briefly: ribs and vertebrae."""
    names = [class_name(file) for file in files]
    words = {re.sub(r"\d+", "", name) for name in names}
    is_numbered = any(re.search(r"\d{3}", name) for name in names) or all(re.search(r"\d", name) for name in names)
    return len(set(names)) == len(names) and (not is_numbered or len(words) > 2)


def open_classes(files: Sequence[str], data_set: Iterable[str]) -> Annotation:
    """Number the classes by their place among the files of the whole data set, so that each case agrees."""
    if len(files) == 1 and says_only_mask(files[0]):
        return Annotation({})
    value_of = {name: value for value, name in enumerate(sorted({*map(class_name, data_set)}, key=natural_order), 1)}
    return Annotation({value_of[class_name(file)]: class_name(file) for file in files}, per_class=True)
