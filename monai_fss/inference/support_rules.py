"""Which supports count, and whether they add to the built-in prototype or replace it."""

from collections.abc import Collection, Mapping
from statistics import mean, median

from monai_fss.inference.support_labels import UNNAMED, is_binary
from monai_fss.inference.support_lesson import Facts

# People correct the hardest images, which say little of the usual ones, so the built-in prototype must not give way.
BUILT_IN_WEIGHT = 200  # in supports
FOUND_WEIGHT = 0.05  # of a spectral mask beside the built-in prototype, which outlines skin better than that does
SKIN_DISTANCE = 0.96  # some blood cells lie at 1
ODD_SKIN_DISTANCE = 1.5  # dermoscopy of a nail or a lip lies at up to 1.35
MIN_CONTRAST = 0.6
MAX_OMITTED = 0.3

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


def adds_to_built_in(facts: Collection[Facts]) -> bool:
    """Whether these supports are dermoscopy, and their masks mark its lesions."""
    return _is_skin(facts) and _marks_lesions(facts)


def defers_to_built_in(facts: Collection[Facts]) -> bool:
    """Whether these supports could be lesions in unusual dermoscopy. Only each query can then tell."""
    return _is_skin(facts, ODD_SKIN_DISTANCE) and not _is_skin(facts) and _marks_lesions(facts)


def _marks_lesions(facts: Collection[Facts]) -> bool:
    """A correction may overlap the built-in prototype's mask hardly at all, but it keeps a lesion that is clear."""
    objects = [fact for fact in facts if fact.values]
    if not objects:
        return True
    # One image is little evidence of another object, so the count starts with a clear lesion that was marked whole.
    omitted = sum(fact.clarity * fact.omitted for fact in objects) / (1 + sum(fact.clarity for fact in objects))
    return omitted < MAX_OMITTED and mean(fact.contrast for fact in objects) >= MIN_CONTRAST


def _is_skin(facts: Collection[Facts], within: float = SKIN_DISTANCE) -> bool:
    return bool(facts) and median(fact.distance for fact in facts) <= within
