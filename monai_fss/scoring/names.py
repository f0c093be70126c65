"""Matching the labels of the truth and of each method by name, where their files name them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from monai_fss.errors import InputError
from monai_fss.io.annotations.annotation import Annotation
from monai_fss.io.annotations.matching import Numbering, fold_label, listed, number_labels, real_names
from monai_fss.io.masks.instances import Layout
from monai_fss.scoring.cases import Case
from monai_fss.scoring.labels import LabelPlan, plan_labels
from monai_fss.support.labels import default_name


class NameMatch:
    """How to number the labels of the truth and then of each method, so that equal names get equal values.

    Raises:
        InputError: a method's labels, or those in `picked`, are not the truth's.
    """

    def __init__(self, cases: Sequence[Case], methods: Sequence[str], picked: Mapping[int, str] | None) -> None:
        self._methods, self._picked = methods, picked
        truths = [case.truth.annotation for case in cases]
        sides = [
            [mask.annotation for mask in side if mask] for side in zip(*(c.predictions for c in cases), strict=True)
        ]
        self._true_names, self._names = _names(truths), [_names(side) for side in sides]
        self._warnings: list[str] = []
        if not self._true_names:  # The predictions' own values are all that there is to go by.
            self.numberings = [Numbering(), *(number_labels([*side, None], picked) for side in sides)]
            return
        truth = number_labels(truths, picked)
        predicted = [self._like(truth, method, names) for method, names in zip(methods, self._names, strict=True)]
        if not picked and all(self._names) and all(each and each.is_run for side in sides for each in side):
            truth = self._shown_by_support(truth, predicted)
        self.numberings = [truth, *predicted]

    def plan(self, seen: Sequence[Collection[Layout]]) -> tuple[LabelPlan, list[str]]:
        """`plan_labels`, with the truth's names. Named labels are never taken for one object."""
        names = self.numberings[0].names
        true, *held = [{value for mask in side for value in mask.values} for side in seen]
        values = list(self._picked or sorted(true))
        given = {value: (self._picked or {}).get(value) or names.get(value) for value in values}
        unnamed = [each for each in zip(self._methods, held, self._names, strict=True) if each[1] and not each[2]]
        goes_by_name = bool(true) and true <= names.keys()
        goes_by_name &= all(len(true) > 1 and true & values for _, values, _ in unnamed)
        labels = {value: name or default_name(value, values) for value, name in given.items()}
        plan, warnings = plan_labels(seen, self._methods, labels if self._picked or goes_by_name else None)

        if goes_by_name and len(true) == 1:
            plan = replace(plan, merged=tuple(side <= true for side in (true, *held)))
            warnings += [
                f"{method} predicts only other labels, so all of {listed(plan.labels.values())} counts as missed."
                for method, side in zip(self._methods, held, strict=True)
                if len(side) == 1 and side != true
            ]
        elif len(true) == len(plan.labels) == 1 and names and not self._picked:
            plan = replace(plan, labels={value: names.get(value, name) for value, name in labels.items()})
        elif len(plan.labels) > 1:
            plan = replace(plan, labels=labels)
        if names and len(plan.labels) > 1 and not self._picked:
            read_as = listed(f"{value}={name}" for value, name in plan.labels.items())
            warnings += [
                f"{method} does not name its labels, so its values were taken as {read_as}; --labels sets others."
                for method, _, _ in unnamed
            ]
        notes = [note for numbering in self.numberings for note in numbering.notes]
        return plan, [*dict.fromkeys(notes), *self._warnings, *warnings]

    def _like(self, truth: Numbering, method: str, names: Mapping[str, str]) -> Numbering:
        known = self._true_names.keys() | truth.value_of.keys()
        if names and known.isdisjoint(names):
            own, true = listed(names.values()), listed(self._true_names.values())
            if len(names) > 1 or len(self._true_names) > 1:
                raise InputError(f"{method}: its labels ({own}) are not the truth's ({true}); rename them to match")
            self._warnings.append(f"The truth's only label is {true} and that of {method} is {own}: taken as the same.")
            return Numbering(value_of=dict.fromkeys(names, next(iter(truth.names))))
        if not self._picked and (others := [name for key, name in names.items() if key not in known]):
            self._warnings.append(f"The truth has no label {listed(others)}, so that of {method} was not scored.")
        return truth

    def _shown_by_support(self, truth: Numbering, predicted: Sequence[Numbering]) -> Numbering:
        """A run cannot find what its support did not show."""
        shown = {each.value_of.get(key) for each, names in zip(predicted, self._names, strict=True) for key in names}
        if others := [name for value, name in truth.names.items() if value not in shown]:
            self._warnings.append(f"Not scored, since the support did not show them: {listed(others)}.")
        return replace(truth, value_of={key: value for key, value in truth.value_of.items() if value in shown})


def _names(annotations: Sequence[Annotation | None]) -> dict[str, str]:
    shared = {id(each.names): each for each in annotations if each}
    return {fold_label(name): name for each in shared.values() for name in real_names(each).values()}
