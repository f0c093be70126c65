"""Which values of the true and the predicted masks are compared with each other.

Object is scored against background if the truth has one value or numbered objects, or shares no value with the
predictions. Otherwise each of the truth's values is a label, and one that both masks lack counts as two empty masks.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from monai_fss.errors import InputError
from monai_fss.io.annotations.matching import listed
from monai_fss.io.masks.instances import Layout, are_instances, may_be_instances
from monai_fss.support.labels import default_name, is_binary

MAX_SCORED_LABELS = 255


@dataclass(frozen=True)
class LabelPlan:
    """The labels to score.

    Attributes:
        labels: mask value to name.
        merged: for the truth and then each method, whether every value but 0 stands for the one label.
    """

    labels: Mapping[int, str]
    merged: tuple[bool, ...]

    @classmethod
    def one_object(cls, methods: int) -> LabelPlan:
        """Compare object with background, whatever their values."""
        return cls({1: default_name(1, [1])}, (True,) * (1 + methods))

    def select(self, mask: np.ndarray, side: int) -> np.ndarray:
        """Keep the scored labels of the truth (side 0) or of a prediction. One label comes back as a bool mask."""
        if len(self.labels) > 1:
            return np.where(np.isin(mask, list(self.labels)), mask, 0)
        return mask != 0 if self.merged[side] else mask == next(iter(self.labels))


def plan_labels(
    seen: Sequence[Collection[Layout]], methods: Sequence[str], picked: Mapping[int, str] | None
) -> tuple[LabelPlan, list[str]]:
    """Decide from whole folders, since one mask cannot tell a lone object from the only label that it shows.

    Args:
        seen: for the truth and then each method, the values of each of its masks.
        methods: their names.
        picked: the labels that the user asked for.

    Returns:
        The plan, and warnings on what was assumed.
    """
    values = [sorted({value for mask in side for value in mask.values}) for side in seen]
    binary = [all(is_binary(mask.values) for mask in side) for side in seen]
    lone = tuple(len(held) <= 1 or only_object for held, only_object in zip(values, binary, strict=True))
    true, predicted = values[0], list(zip(methods, values[1:], lone[1:], strict=True))

    if picked:
        absent = set(picked) - set(true)
        if absent and not (len(picked) == 1 and binary[0]):
            raise InputError(f"labels: no true mask has the value {min(absent)}; they have {_listed(true)}")
        plan = LabelPlan(picked, lone if len(picked) == 1 else (False,) * len(lone))
        return plan, [
            f"{method} never predicts the value {value}, so all of {name} counts as missed."
            for (method, held, _), merged in zip(predicted, plan.merged[1:], strict=True)
            for value, name in picked.items()
            if not held or (not merged and value not in held)
        ]

    def mismatch(method: str, held: Sequence[int], outcome: str) -> str:
        return f"The truth has the values {_listed(true)} and {method} has {_listed(held)}: {outcome}."

    together = "every value but 0 was scored as one object; --labels picks a value"
    # Where the truth alone cannot tell, predictions can: a binary one, or one that counts further than the truth.
    if are_instances(seen[0]) or (
        may_be_instances(seen[0])
        and any(
            held and (is_lone or (may_be_instances(side) and held[-1] > true[-1]))
            for (_, held, is_lone), side in zip(predicted, seen[1:], strict=True)
        )
    ):
        return LabelPlan.one_object(len(methods)), [f"The true masks number their objects, so {together}."]
    if lone[0]:
        unlike = [(method, held) for method, held, is_lone in predicted if not is_lone]
    else:
        unlike = [(method, held) for method, held, _ in predicted if held and set(held).isdisjoint(true)]
    if lone[0] or unlike:
        return LabelPlan.one_object(len(methods)), [mismatch(*each, together) for each in unlike]
    if len(true) > MAX_SCORED_LABELS:
        raise InputError(f"the true masks have {len(true)} values, past the limit of {MAX_SCORED_LABELS} labels")
    plan = LabelPlan({value: default_name(value, true) for value in true}, (False,) * len(lone))
    apart = "each true value was scored against the same predicted one; --labels picks a value"
    return plan, [mismatch(method, held, apart) for method, held, _ in predicted if held != true]


def _listed(values: Sequence[int]) -> str:
    return listed(map(str, values)) or "only 0"
