"""FSS-1000, and any other set in its layout."""

from collections.abc import Callable, Sequence
from pathlib import Path

from monai.data import CacheDataset

from monai_fss.errors import InputError

ClassList = str | Path | Sequence[str]


class FSS1000Dataset(CacheDataset):
    """The images of ``root_dir/<class>/<n>.jpg``, each with its mask ``<n>.png``.

    An item has the paths ``image`` and ``label``, ``class_name``, and ``class_id``, which counts the classes in use.

    Args:
        root_dir: the folder of classes; the publisher calls it ``fewshot_data``.
        classes: the classes to use, as names or as a file with one on each line. The default is all but ``held_out``.
        held_out: classes that must not be used, given likewise. To train, give the publisher's list of test classes.
        transform: applied to each item, for instance :class:`~monai_fss.data.LoadSampled`.
        cache_rate: the share of items that are kept in memory once transformed.

    Raises:
        InputError: a listed class is missing or is in both lists, or an image has no mask.
    """

    def __init__(
        self,
        root_dir: str | Path,
        classes: ClassList | None = None,
        held_out: ClassList = (),
        transform: Callable | None = None,
        cache_rate: float = 0.0,
    ) -> None:
        root = Path(root_dir)
        present = {image.parent.name for image in root.glob("*/[!.]*.jpg")}
        if not present:
            raise InputError(f"{root}: holds no <class>/<n>.jpg; give the folder that holds FSS-1000's class folders")
        unused = _class_names(held_out)
        used = present - unused if classes is None else _class_names(classes)
        # A held-out name that matches no folder may be a misspelt test class, which would then be trained on.
        if missing := (used | unused) - present:
            raise InputError(f"{root}: lacks {len(missing)} of the listed classes, such as {min(missing)!r}")
        if shared := used & unused:
            raise InputError(f"{len(shared)} classes, such as {min(shared)!r}, are both used and held out")
        if not used:
            raise InputError(f"{root}: no class is left to use")
        self.classes = sorted(used)
        items = [
            {"image": str(image), "label": str(_mask_of(image)), "class_name": name, "class_id": class_id}
            for class_id, name in enumerate(self.classes)
            for image in sorted((root / name).glob("[!.]*.jpg"))
        ]
        super().__init__(items, transform, cache_rate=cache_rate, num_workers=None, progress=False, copy_cache=False)


def _class_names(classes: ClassList) -> set[str]:
    if not isinstance(classes, str | Path):
        return set(classes)
    try:
        lines = Path(classes).read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeError) as error:
        raise InputError(f"{classes}: cannot be read as a list of classes ({error})") from error
    if not (names := {line.strip() for line in lines} - {""}):
        raise InputError(f"{classes}: lists no class")
    return names


def _mask_of(image: Path) -> Path:
    mask = image.with_suffix(".png")
    if not mask.is_file():
        raise InputError(f"{image}: has no mask {mask.name} beside it")
    return mask
