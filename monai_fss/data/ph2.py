"""The PH² dermoscopy data set (Mendonça et al., EMBC 2013)."""

from collections.abc import Callable
from pathlib import Path

from monai.data import Dataset

from monai_fss.data.ph2_cases import ph2_cases
from monai_fss.errors import InputError
from monai_fss.io.folders.sources import PathLike


class PH2Dataset(Dataset):
    """The cases in a copy of PH², whole or partial, in any layout in which it circulates.

    Each item has ``case`` (such as "IMD002"), the paths ``image`` and ``label``, and ``diagnosis``: "common nevus",
    "atypical nevus", "melanoma", or "unknown" where the copy lacks the publisher's ``PH2_dataset.txt``.

    Args:
        root: the publisher's folder, or one with ``trainx`` and ``trainy``, or with ``X_img_0`` and ``Y_img_0`` files.
        transform: applied to each item. Load the paths with `ScanReader` and `MaskReader`.

    Raises:
        InputError: `root` holds no case, or a case has no lesion mask.
    """

    def __init__(self, root: PathLike, transform: Callable | None = None) -> None:
        cases = ph2_cases(root)
        if not cases:
            raise InputError(f"{Path(root)}: holds no PH² image, such as IMD002.bmp or X_img_0.bmp")
        items = [
            {"case": case.name, "image": str(case.image), "label": str(case.mask), "diagnosis": case.diagnosis}
            for case in cases
        ]
        super().__init__(items, transform)
