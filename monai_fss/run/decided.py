"""People's decisions against the rows of one run: which still hold, and what to say of the rest.

A decision holds until the mask's pixels or the image's bytes change. Its card then still shows it, with its note.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from monai_fss.errors import some_of
from monai_fss.io.decisions import ACCEPTED, REJECTED, Decision, Decisions


class DecidedRows:
    """Matches the decisions with the masks that a run ended with.

    Attributes:
        rows: those given, with the ``decision`` and the ``note`` of each mask that has them.
        decisions: all that are on these images, on earlier masks too, under the images' present names.
        notes: lines for the summary.
    """

    def __init__(self, decisions: Decisions, rows: Sequence[Mapping[str, Any]]) -> None:
        found = {row["image"]: decisions.on(row["image"], row.get("mask_digest")) for row in rows}
        holding = {image: each for image, each in found.items() if each}
        others = sorted(set(decisions.all()) - set(holding.values()), key=lambda each: each.moment)
        self.rows = [{**row, **_cells(found[row["image"]])} for row in rows]
        self.decisions = [replace(each, image=image) for image, each in holding.items()]
        self.decisions += [each for each in others if each.image in found]

        counts, digests = Counter(each.decision for each in holding.values()), {row.get("mask_digest") for row in rows}
        unused = {each.image for each in others if (each.decision or each.note) and each.mask_digest not in digests}
        unused -= holding.keys()
        reasons = {
            "their masks have changed": unused & found.keys(),
            "their images are not in this run": unused - found.keys(),
        }
        self.notes = [f"Decisions: {counts[ACCEPTED]} accepted, {counts[REJECTED]} rejected."] * bool(holding)
        self.notes += [
            f"Decisions that do not apply, because {reason}: {some_of(sorted(images))}."
            for reason, images in reasons.items()
            if images
        ]


def _cells(decision: Decision | None) -> dict[str, str]:
    return {"decision": decision.decision, "note": decision.note} if decision else {}
