"""Which supports count, and whether they add to the built-in prototype or replace it."""

from collections.abc import Collection, Mapping
from statistics import mean, median

from monai_fss.inference.support_labels import UNNAMED, is_binary
from monai_fss.inference.support_lesson import Facts
from monai_fss.networks.prototype import MANY_SUPPORTS

BUILT_IN_WEIGHT = MANY_SUPPORTS  # in images; the decoder is trained on the built-in prototype at that weight too
FOUND_WEIGHT = 0.05  # of a spectral mask beside the built-in prototype, which outlines skin better than that does
MIN_LIKENESS = 0.7  # some blood cells pass for skin at 0.5
MIN_CONTRAST = 0.6
MIN_DICE = 0.4

_DOUBTFUL = "its spectral mask is ragged or runs off the image"
_BLANK = "the spectral step found no object"
_UNNAMED = "without a mask it is not known which label its object has"


def group_of(facts: Facts) -> str:
    """Supports are summed in a few groups, because whether one counts, and under which label, depends on the others."""
    if facts.origin in ("found", "doubtful", "blank"):
        return facts.origin
    return f"only {facts.values[0]}" if facts.values and is_binary(facts.values) else "labelled"


def left_out(facts: Mapping[str, Facts], one_object: bool, has_prototype: bool) -> dict[str, str]:
    """Return the reason for each support that stays out.

    Args:
        one_object: whether all masks show the same single object, which an object with no label can be taken for.
        has_prototype: whether there is a saved prototype to fall back on.
    """
    trusted = any(fact.values and fact.origin not in ("doubtful", "blank") for fact in facts.values())
    doubtful_serve = not (trusted or has_prototype or _is_skin(facts.values()))
    reasons = {}
    for name, fact in facts.items():
        if fact.origin == "blank":
            reasons[name] = _BLANK
        elif fact.values == (UNNAMED,) and not one_object:
            reasons[name] = _UNNAMED
        elif fact.origin == "doubtful" and not doubtful_serve:
            reasons[name] = _DOUBTFUL
    return reasons


def built_in_explains(facts: Collection[Facts]) -> bool:
    """Whether these supports look like skin, and their masks show what the built-in prototype finds there."""
    objects = [fact for fact in facts if fact.values]
    if not objects:
        return _is_skin(facts)
    # One hard lesion is no evidence of another object, so the count starts with one that was found well.
    dice = mean([0.8, *(fact.dice for fact in objects)])
    return _is_skin(facts) and dice >= MIN_DICE and mean(fact.contrast for fact in objects) >= MIN_CONTRAST


def _is_skin(facts: Collection[Facts]) -> bool:
    return bool(facts) and median(fact.likeness for fact in facts) >= MIN_LIKENESS
