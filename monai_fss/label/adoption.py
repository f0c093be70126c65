"""Which image a label that was stored under a name alone was drawn on."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from monai_fss.errors import InputError
from monai_fss.io.folders.sources import Source
from monai_fss.io.images.reading import read_geometry
from monai_fss.io.masks.reading import read_mask


def image_of(label: Path, name: str, named: Source | None, sources: Iterable[Source]) -> Source | None:
    """The image called ``name``, unless the label does not lie on it.

    A series is named after its folder or its number, as its neighbours allow. So a label may also belong to the one
    series there on which it lies, or else to the one of those that was there before it.
    """
    if named and (_fits(label, named) or not _fits(label, None)):
        return named
    folders = {PurePosixPath(name), PurePosixPath(name).parent}
    series = (source for source in sources if len(source.files) > 1 and source is not named)
    near = (one for one in series if PurePosixPath(one.name).parent in folders or PurePosixPath(one.name) in folders)
    fitting = [source for source in near if _fits(label, source)]
    if len(fitting) > 1:
        fitting = [source for source in fitting if source.files[0].stat().st_mtime <= label.stat().st_mtime]
    return fitting[0] if len(fitting) == 1 else None


def _fits(label: Path, source: Source | None) -> bool:
    """With no source, whether the label can be read at all."""
    try:
        if source and not source.is_volume:  # either way up, since other programs ignore EXIF rotation
            return sorted(read_mask(label).shape) == sorted(read_geometry(source).shape)
        read_mask(label, read_geometry(source) if source else None)
    except InputError:
        return False
    return True
