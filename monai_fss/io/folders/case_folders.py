"""Whether two folders can hold the same case: `p1/images` and `p1/masks` can, `lesion_1` and `lesion_2` cannot."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from operator import eq
from typing import NamedTuple

# Words that say what kind of file a folder holds, and not whose.
_KIND = (
    r"(?:image|img|photo|input|data(?:set)?|dicom|anon|raw|original|jpe?g|png|nifti"
    r"|mask|label(?:map)?|seg(?:ment(?:ation|ed)?)?|lesion|ground|truth|gt|pred(?:ict(?:ion|ed))?|annot(?:ation|ated)?"
    r"|class|object|binary|manual)s?"
)
_KIND_AT_AN_END = re.compile(rf"^(?:{_KIND})+|(?:{_KIND})+$")  # imagesTr, JPEGImages, LiverMasks
_X_OR_Y = re.compile(r"^(train|test|val|)_?[xy]$")
_SPLITS = {"tr": "train", "training": "train", "ts": "test", "va": "val", "validation": "val"}


class Folder(NamedTuple):
    """A folder's name in two parts: the words that say whose files it holds, and those that say of what kind."""

    owner: tuple[str, ...]
    kind: str


def fold_name(text: str) -> str:
    """macOS stores accents apart from their letters, and it and Windows ignore case."""
    return unicodedata.normalize("NFC", text).casefold()


@lru_cache(maxsize=2**16)
def _folder(name: str) -> Folder:
    if name in ("lesion", "lesions"):  # as beside `normal`
        return Folder((name,), "")
    words = re.findall(r"\d+|[^\d\s_.-]+", _X_OR_Y.sub(r"\1", name))
    rest = [_KIND_AT_AN_END.sub("", word) for word in words]
    kind = "".join(part for word in words for part in _KIND_AT_AN_END.findall(word))
    return Folder(tuple(_SPLITS.get(word, word) for word in rest if word), kind)


def _owned(path: str) -> list[Folder]:
    return [folder for folder in map(_folder, fold_name(path).split("/")) if folder.owner]


def owner_of(path: str) -> tuple[tuple[str, ...], ...]:
    """What a relative path of folders says of whose files it holds: the same for `p1/images` and `masks/p1_gt`."""
    return tuple(folder.owner for folder in _owned(path))


def _within[T](few: Sequence[T], many: Sequence[T], fits: Callable[[T, T], bool] = eq) -> bool:
    """Whether `few` is `many` with some left out."""
    rest = iter(many)
    return all(any(fits(one, other) for other in rest) for one in few)


def _same_owner(one: Folder, other: Folder) -> bool:
    """A folder of another kind may say more: `IMD002_Dermoscopic_Image` beside `IMD002_lesion`."""
    short, long = sorted((one, other), key=lambda folder: len(folder.owner))
    return short.owner == long.owner or (long.kind not in ("", short.kind) and _within(short.owner, long.owner))


def _words(folders: Iterable[Folder]) -> set[str]:
    return {word for folder in folders for word in folder.owner}


class FolderIndex[T]:
    """Finds the items whose folders do not contradict a given one, without comparing it with each of them."""

    def __init__(self, items: Iterable[tuple[str, T]]) -> None:
        self._items = [(_owned(path), item) for path, item in items]
        self._with_word: dict[str, list[int]] = defaultdict(list)
        self._with_rarest_word: dict[str, list[int]] = defaultdict(list)
        for place, (folders, _) in enumerate(self._items):
            for word in {"", *_words(folders)}:
                self._with_word[word].append(place)
        for place, (folders, _) in enumerate(self._items):
            self._with_rarest_word[self._rarest(_words(folders))].append(place)

    def _rarest(self, words: set[str]) -> str:
        return min(sorted(words), key=lambda word: len(self._with_word.get(word, ())), default="")

    def agreeing(self, path: str) -> list[T]:
        """The items whose folders are those of `path`, but for some that one of the two leaves out."""
        folders = _owned(path)
        words = _words(folders)
        # One of two paths that agree has all the words of the other, and so the rarest.
        places = set(self._with_word.get(self._rarest(words), ()))
        places.update(*(self._with_rarest_word.get(word, ()) for word in {"", *words}))
        return [
            item
            for own, item in map(self._items.__getitem__, sorted(places))
            if _within(own, folders, _same_owner) or _within(folders, own, _same_owner)
        ]
