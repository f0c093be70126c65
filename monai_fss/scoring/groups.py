"""Ways to sort the cases into groups. Each gives one group's name for each case.

In a table, the column of images is found by its content, and names may lack their suffix, folders and leading zeros.
Images with no row form the group "(not listed)".
"""

import bisect
import re
from collections.abc import Sequence
from pathlib import Path

from monai_fss.data.ph2_cases import ph2_diagnoses
from monai_fss.errors import InputError
from monai_fss.io.folders.names import NameFinder
from monai_fss.io.folders.pairing import fold_name
from monai_fss.io.folders.ph2_layout import lesion_case
from monai_fss.io.formats import natural_order
from monai_fss.io.tables import column_key, read_table
from monai_fss.scoring.cases import Case

NOT_LISTED, BLANK = "(not listed)", "(blank)"
_SHARE_LIMITS = (0.01, 0.05, 0.2, 0.5)
_SIZES = ("empty", "under 1% of the image", "1% to 5%", "5% to 20%", "20% to 50%", "50% and over")
_NAMES_IMAGES = re.compile(r"image|file|name|case|\bid\b|_id")


def by_size(true_share: float) -> str:
    """The group of an object that covers this share of its image."""
    return _SIZES[1 + bisect.bisect(_SHARE_LIMITS, true_share) if true_share else 0]


def group_order(group: str) -> tuple[bool, int, list[str | int]]:
    """A sort key: sizes from small to large, other names as people count, and cases with no group last."""
    return group in (NOT_LISTED, BLANK), _SIZES.index(group) if group in _SIZES else 0, natural_order(group.casefold())


def by_diagnosis(cases: Sequence[Case], truth: Path) -> dict[str, str]:
    """Each case's PH² diagnosis by its name; empty unless the truth is PH² with the publisher's table."""
    identifiers = {case.name: lesion_case(case.truth.name) for case in cases}
    diagnoses = ph2_diagnoses(truth) if any(identifiers.values()) else {}
    return {name: diagnoses.get((case or "").upper(), NOT_LISTED) for name, case in identifiers.items() if diagnoses}


def by_column(cases: Sequence[Case], table: Path, column: str | None) -> tuple[str, dict[str, str]]:
    """Read each case's group from a user's table, where any one column names the images.

    Returns:
        The name of the groups' column, which may be left out if the table has only two, and each case's group.
    """
    rows = read_table(table, [column] if column else [])
    finder = NameFinder(case.name for case in cases)
    key = _image_column(rows, finder, table, column and column_key(column))
    others = [name for name in rows[0] if name and name != key]
    if column is None and len(others) != 1:
        raise InputError(f"{table}: choose a column with --group-by, from {', '.join(others)[:200]}")
    column = column_key(column or others[0])

    groups: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for row in rows:
        named = finder.find(row[key])
        if len(named) > 1:
            raise InputError(f"{table}: {row[key]!r} could be {named[0]} or {named[1]}; write its folder and suffix")
        group = spellings.setdefault(fold_name(column_key(row[column])), row[column] or BLANK)
        if named and groups.setdefault(named[0], group) != group:
            raise InputError(f"{table}: {row[key]!r} is listed as both {groups[named[0]]!r} and {group!r}")
    return column, {case.name: groups.get(case.name, NOT_LISTED) for case in cases}


def _image_column(rows: Sequence[dict[str, str]], finder: NameFinder, table: Path, group_column: str | None) -> str:
    """The column that names the most cases. Row numbers can pass for numbered images, so its heading counts first."""
    found = {name: [finder.find(row[name]) for row in rows] for name in (rows[0] if rows else ())}
    ranks = {
        name: (name != group_column, bool(_NAMES_IMAGES.search(name)), len({case for cell in cells for case in cell}))
        for name, cells in found.items()
        if any(cells)
    }
    if not ranks:
        raise InputError(f"{table}: no column holds the names of the images")
    best, *rivals = sorted(ranks, key=ranks.__getitem__, reverse=True)
    for rival in rivals:
        if ranks[rival] == ranks[best] and found[rival] != found[best]:
            raise InputError(f"{table}: {best!r} and {rival!r} could each name the images; keep one")
    return best
