"""Which image a table's cell names."""

from collections import defaultdict
from collections.abc import Iterable

from monai_fss.io.folders.pairing import bare_name
from monai_fss.io.formats import stem
from monai_fss.io.tables import column_key


class NameFinder:
    """Finds relative paths by a cell that holds an image's or a mask's name, with or without its suffix and folders."""

    def __init__(self, names: Iterable[str]) -> None:
        self._index: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for name in names:
            parts = column_key(name).split("/")
            self._index[_key(parts[-1])][name] = parts

    def find(self, cell: str) -> list[str]:
        """Return the names that fit best, of those whose folders do not contradict the cell's."""
        *folders, file = column_key(cell).replace("\\", "/").removeprefix("./").split("/")

        def fit(name: str, parts: list[str]) -> tuple[int, ...]:
            shared_folders = len(parts) if len(parts) <= 1 + len(folders) else 0
            return cell in (name, stem(name)), shared_folders, parts[-1] == file, stem(parts[-1]) == stem(file)

        fits = {
            name: fit(name, parts)
            for name, parts in self._index.get(_key(file), {}).items()
            if all(one == other for one, other in zip(folders[::-1], parts[-2::-1], strict=False))
        }
        best = max(fits.values(), default=None)
        return [name for name in fits if fits[name] == best]


def _key(file: str) -> str:
    """A spreadsheet takes 007 for a number, and saves 7."""
    bare = bare_name(file)
    return bare.lstrip("0") or "0" if bare.isdecimal() else bare
