"""Units of length, as files name them.

A volume's spacing with no unit is in millimetres. Dots per inch are not a spacing.
"""

import re

_MILLIMETRES = {
    r"m|met(er|re)s?": 1000.0,
    r"cm|centimet(er|re)s?": 10.0,
    r"mm|millimet(er|re)s?": 1.0,
    # The micro sign comes as either of two letters, escaped by ImageJ, or in an encoding that was not UTF-8.
    r"(u|\u00b5|\u03bc|\\u00b5|\ufffd)m|microns?|micromet(er|re)s?": 1e-3,
    r"nm|nanomet(er|re)s?": 1e-6,
    r"\u00e5|angstroms?": 1e-7,
}


def millimetres(unit: str) -> float:
    """The length of a unit; 0 for any other word, such as "pixel"."""
    return next((length for names, length in _MILLIMETRES.items() if re.fullmatch(names, unit.strip().lower())), 0.0)
