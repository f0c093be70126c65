"""The files that a browser may fetch: the page's own, and those of the report on the rest."""

import os
from importlib.resources import files
from pathlib import Path, PurePosixPath

from monai_fss.io.own_folders import MASKS, OBJECTS, REPORT_FILES, RESULTS
from monai_fss.label.store import LabelStore, NotFoundError
from monai_fss.report.page import REPORT

POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' blob:; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
# By our own table, since Windows may call a script plain text, and a browser then refuses it as a module.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_PICTURES = {
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".png": "image/png",
    ".bmp": "image/bmp",
    ".webp": "image/webp",
}
_DOWNLOAD = "application/octet-stream"


def page_file(name: str) -> tuple[bytes, str]:
    """The content and media type of one of the page's files."""
    own = {file.name: file for file in (files("monai_fss.label") / "web").iterdir()}
    if not (file := {**own, "viewer.js": files("monai_fss.report") / "web" / "viewer.js"}.get(name)):
        raise NotFoundError("Not Found")
    return file.read_bytes(), _TYPES.get(PurePosixPath(name).suffix, _DOWNLOAD)


class ReportFiles:
    """Addresses that lie as the output folder and the images do on the disk, since the report links them so."""

    def __init__(self, store: LabelStore, output: Path) -> None:
        self._store, self._output = store, output
        is_one_drive = store.studies.anchor == output.anchor
        self._root = Path(os.path.commonpath([store.studies, output])) if is_one_drive else output

    def address(self, name: str) -> str | None:
        """That of a file in the output folder, if it exists."""
        path = self._output / name
        return path.relative_to(self._root).as_posix() if path.is_file() else None

    def find(self, address: str) -> tuple[Path, str]:
        """The file at an address, and its media type."""
        path = Path(os.path.normpath(self._root / address))
        if path.is_relative_to(self._output):
            if (kind := _output_type(path.relative_to(self._output))) and path.is_file():
                return path, kind
        elif path.is_relative_to(self._store.studies):
            source = self._store.sources.get(path.relative_to(self._store.studies).as_posix())
            if source and (kind := _PICTURES.get(path.suffix.lower())):
                return source.files[0], kind
        raise NotFoundError("Not Found")


def _output_type(name: Path) -> str | None:
    if name == Path(REPORT) or (name.parent == Path(REPORT_FILES) and name.suffix == ".js"):
        return _TYPES[name.suffix]
    return _DOWNLOAD if str(name) in (RESULTS, OBJECTS) or name.is_relative_to(MASKS) else None
