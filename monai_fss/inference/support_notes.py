"""What a run tells the user about its support."""

from collections import Counter
from collections.abc import Mapping, Sequence

from monai_fss.inference.support_lesson import Facts

_ORIGINS = {"mask": "with a mask", "boxes": "with boxes", "found": "cut by the spectral step"}
_MOST_VOLUMES = 10


def some_of(names: Sequence[str], most: int = 5) -> str:
    """Name the first few, and count the rest."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def describe(facts: Mapping[str, Facts], left_out: Mapping[str, str], labels: Mapping[int, str]) -> list[str]:
    """Say what was read, how each volume's mask was understood, and which supports were left out."""
    kept = {name: fact for name, fact in facts.items() if name not in left_out}
    kinds = Counter(
        _ORIGINS.get(fact.origin, "doubtful") if fact.values else "with no object" for fact in kept.values()
    )
    notes = [f"Supports: {', '.join(f'{count} {kind}' for kind, count in kinds.items())}."] if kept else []
    if len(labels) > 1:
        notes.append(f"Labels: {', '.join(f'{value}={name}' for value, name in labels.items())}.")
    volumes = [f"{name}: {fact.note}." for name, fact in kept.items() if fact.note]
    notes += volumes[:_MOST_VOLUMES]
    if len(volumes) > _MOST_VOLUMES:
        notes.append(f"{len(volumes) - _MOST_VOLUMES} more volumes were read by the same rule.")
    for reason in dict.fromkeys(left_out.values()):
        names = [name for name in left_out if left_out[name] == reason]
        notes.append(f"Left out, because {reason}: {some_of(names, 50)}.")
    if "doubtful" in kinds:
        notes.append(
            "Every spectral mask is doubtful, so those serve. Check them in the report; boxes or masks do better."
        )
    return notes
