"""The cases in a copy of PH², with their diagnoses."""

import re
from dataclasses import dataclass
from pathlib import Path

from monai_fss.errors import InputError
from monai_fss.io.folders.pairing import pair_masks
from monai_fss.io.folders.ph2_layout import image_case
from monai_fss.io.folders.sources import PathLike, Source, find_images
from monai_fss.io.formats import natural_order

DIAGNOSES = ("common nevus", "atypical nevus", "melanoma")
# || Name || Histological Diagnosis || Clinical Diagnosis || ...
_TABLE_ROW = re.compile(r"\|\|\s*(IMD\d{3})\s*\|\|[^|]*\|\|\s*([012])\s*\|\|")


@dataclass(frozen=True)
class PH2Case:
    name: str
    image: Source
    mask: Source
    diagnosis: str


def ph2_diagnoses(root: PathLike) -> dict[str, str]:
    """The clinical diagnosis of each case, such as "IMD002", from the publisher's table in or next to `root`."""
    root = Path(root).absolute()
    name = "[Pp][Hh]2_[Dd]ataset.txt"
    tables = [*root.glob(name), *root.glob(f"*/{name}"), *root.parent.glob(name)]
    rows = _TABLE_ROW.findall(tables[0].read_text(encoding="latin-1")) if tables else []
    return {case: DIAGNOSES[int(code)] for case, code in rows}


def ph2_cases(root: PathLike) -> list[PH2Case]:
    """The cases under `root`, in order of name; none if its images are not PH²'s.

    Raises:
        InputError: a case has no lesion mask.
    """
    names = {image: case for image in find_images(root).sources if (case := image_case(image.name))}
    if not names:
        return []
    pairing = pair_masks(list(names), root)
    if unmasked := [image for image in names if pairing.pairs.get(image, image).files == image.files]:
        raise InputError(f"{unmasked[0]}: has no lesion mask ({len(unmasked)} of {len(names)} cases have none)")
    diagnoses = ph2_diagnoses(root)
    cases = (
        PH2Case(name, image, pairing.pairs[image], diagnoses.get(name.upper(), "unknown"))
        for image, name in names.items()
    )
    return sorted(cases, key=lambda case: natural_order(case.name))
