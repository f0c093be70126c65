"""The support set: the examples that the network follows, and how they become its prototype."""

import copy
import functools
import hashlib
import json
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from monai_fss.cache import software_digest
from monai_fss.errors import InputError
from monai_fss.inference import support_rules as rules
from monai_fss.inference.prototype_file import SavedPrototype
from monai_fss.inference.support_files import Loader, list_folder, list_pairs
from monai_fss.inference.support_instances import merge_instances
from monai_fss.inference.support_labels import (
    OBJECT,
    UNNAMED,
    Labels,
    Values,
    default_name,
    is_binary,
    labels_in,
    parse_labels,
)
from monai_fss.inference.support_lesson import Example, Facts, Lesson
from monai_fss.inference.support_notes import describe, some_of
from monai_fss.inference.support_sample import Sample, make_sample
from monai_fss.inference.support_state import SupportState
from monai_fss.inference.support_sums import LabelledSums
from monai_fss.io.images.reading import Scan
from monai_fss.io.ledger import file_digest
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.networks.weights import weights_digest

Support = str | os.PathLike[str] | Iterable[tuple[Any, Any]] | None

MOST_EXAMPLES = 24  # of the trusted supports, and again of the doubtful ones


class SupportSet:
    """Any number of supports, kept as sums of a fixed size. `add` and `remove` take effect at the next `apply`.

    Args:
        network: its prototype at this moment is taken for the built-in one.
        labels: the mask values to learn and their names. By default, all that the masks hold.

    Attributes:
        labels: the value and name of each of the network's labels, in order.
        left_out: the reason for each support that is not in the prototype.
        with_built_in: whether the built-in prototype is part of the one in use.
        notes: lines for the user on what was read.
        fingerprint: changes whenever the supports would change a result.

    Example:
        >>> support = SupportSet(network)
        >>> support.add("a", scan, mask)
        >>> support.apply()
    """

    def __init__(self, network: FewShotSegNet, labels: Labels = None) -> None:
        self.network = network
        self._built_in = network.prototype
        self._picked = parse_labels(labels)
        self._names: dict[int, str] = {}
        self._read_notes: list[str] = []
        self._saved: LabelledSums | None = None
        self._saved_digest = ""
        self._saved_unannotated = True
        self._saved_built_in_weight = 0.0
        self._saved_defers = False
        self._decoder: dict[str, Tensor] = {}
        self._facts: dict[str, Facts] = {}
        self._loaders: dict[str, Loader] = {}
        self._examples: dict[str, Example] = {}
        self._totals: dict[str, LabelledSums] | None = {}  # by `group_of`; None when they must be summed afresh
        self._describe()

    def __len__(self) -> int:
        return len(self._facts)

    def __bool__(self) -> bool:
        return True

    def __contains__(self, key: str) -> bool:
        return key in self._facts

    @property
    def keys(self) -> list[str]:
        """The names of the supports."""
        return list(self._facts)

    @property
    def has_object(self) -> bool:
        """Whether any support shows one of the labels."""
        return len(self.missing_labels()) < len(self._values())

    @property
    def examples(self) -> list[Example]:
        """The first supports, with the masks used for them."""
        return [
            replace(example, kept=False, note=self.left_out[key]) if key in self.left_out else example
            for key, example in self._examples.items()
        ]

    def add(self, key: str, scan: Scan, mask: np.ndarray | None = None, box: Sequence | None = None) -> None:
        """Add a support, or replace the one called ``key``. For the other arguments see `make_sample`.

        A copy of 0.6 to 1 MB for each slice stays in memory, so that it can be removed. `add_loader` keeps none.
        """
        sample = make_sample(scan, mask, box)
        self.add_loader(key, lambda: sample)

    @torch.no_grad()
    def add_loader(self, key: str, load: Loader) -> None:
        """Add or replace a support that ``load`` reads. It is called again to remove it, and for fine-tuning."""
        lesson = Lesson.of(self.network, load())
        facts, sums = lesson.facts(self.network, self._built_in), lesson.sums(self.network, self._picked)
        if key in self:
            self.remove(key)
        self._facts[key], self._loaders[key] = facts, load
        if self._totals is not None:
            group = rules.group_of(facts)
            self._totals[group] = self._totals[group] + sums if group in self._totals else sums
        shown = (self._facts[other].origin == "doubtful" for other in self._examples)
        if sum(doubtful == (facts.origin == "doubtful") for doubtful in shown) < MOST_EXAMPLES:
            self._examples[key] = lesson.example(key)

    @torch.no_grad()
    def remove(self, key: str) -> None:
        """Take a support out. That costs as much as adding it, unless its files have changed or gone since."""
        if key not in self:
            raise InputError(f"there is no support called {key!r}")
        facts, load = self._facts.pop(key), self._loaders.pop(key)
        self._examples.pop(key, None)
        totals, group, self._totals = self._totals, rules.group_of(facts), None
        if totals is None:
            return
        if all(rules.group_of(other) != group for other in self._facts.values()):
            self._totals = {name: total for name, total in totals.items() if name != group}
            return
        with suppress(InputError, OSError):
            if (sample := load()).digest == facts.digest:
                sums = Lesson.of(self.network, sample).sums(self.network, self._picked)
                self._totals = {**totals, group: totals[group] - sums}

    def read(self, support: Support) -> None:
        """Add a support folder, a saved prototype or ``(image, mask)`` pairs."""
        if support is None:
            return
        if not isinstance(support, str | os.PathLike):
            listed = list_pairs(support, self._picked)
        elif (path := Path(support).expanduser().absolute()).is_dir() or path.suffix.lower() == ".json":
            listed = list_folder(path, self._picked)
        else:
            return self._read_saved(path)
        listed = listed if self._picked else merge_instances(listed)
        self._names |= listed.names
        self._read_notes += listed.notes
        for key, load in tqdm(listed.loaders.items(), "Supports", unit="image", disable=None, delay=1, leave=False):
            try:
                self.add_loader(key, load)
            except InputError as error:
                raise error if key in str(error) else InputError(f"{key}: {error}") from error.__cause__

    def apply(self) -> None:
        """Solve the prototype, and set it on the network."""
        if self._totals is None:
            self._sum_afresh()
        self._describe()
        if len(self.left_out) == len(self) and self._saved is None and len(self.labels) == 1:
            self.network.prototype = self._built_in
            return
        sums = self.sums()
        prototype = Prototype.from_sums(sums.sums, keep_sums=False).to(self._built_in.readout.device)
        prototype.values, prototype.unannotated = list(sums.values), self._is_unannotated()
        if (shape := sums.mean_shape()) is not None:
            prototype.volume_shape = shape
        if self._shows_one_object() and self._built_in.distilled:
            prototype.built_in_share = self._built_in_weight() / sums.sums.images
            prototype.defers = self._defers
        self.network.prototype = prototype

    def sums(self) -> LabelledSums:
        """Return what the prototype is solved from, as of the last `apply`."""
        groups = {rules.group_of(facts) for key, facts in self._facts.items() if key not in self.left_out}
        parts = [
            total * self._weight(group) for group, total in sorted((self._totals or {}).items()) if group in groups
        ]
        if self._saved is not None:
            parts.append(self._saved)
        if self.with_built_in:
            parts.append(self._built_in_sums.renamed(next(iter(self.labels))))
        return functools.reduce(operator.add, map(self._relabelled, parts))

    def share_of(self, lesson: Lesson) -> tuple[LabelledSums, Tensor]:
        """Return one support's part of `sums`, and its (N, L, S, S) masks for the network's labels."""
        masks = (lesson.masks[:, None] > 0).float() if self._shows_one_object() else lesson.targets(self._values())
        return self._relabelled(lesson.sums(self.network, self._picked)) * self._weight("labelled"), masks

    def missing_labels(self) -> list[int]:
        """Return the labels that no support shows."""
        shown = self.shown_values()
        if shown and self._shows_one_object():
            shown += self._values() if UNNAMED in shown else (1, OBJECT)
        return [value for value in self._values() if value not in shown]

    def shown_values(self) -> list[int]:
        """Return the values in the supports' masks, picked or not."""
        return sorted({value for mask in self._masks() for value in mask})

    def samples(self) -> Iterator[tuple[Facts, Loader]]:
        """Yield the supports in the prototype, in an order that does not depend on when they were added."""
        for key in sorted(self._facts.keys() - self.left_out, key=lambda key: self._facts[key].digest):
            yield self._facts[key], self._loaders[key]

    def use_decoder(self, weights: Mapping[str, Tensor]) -> None:
        """Give the network a fine-tuned decoder, which is then saved with the prototype."""
        decoder = copy.deepcopy(self.network.decoder)
        try:
            decoder.load_state_dict(weights)
        except RuntimeError as error:
            raise InputError("the fine-tuned decoder does not fit this network") from error
        self.network.decoder = decoder.eval()
        self._decoder = {name: tensor.cpu().clone() for name, tensor in weights.items()}
        self._describe()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the prototype, to give as a support later or to share."""
        self.apply()
        names, backbone = list(self.labels.values()), self.network.encoder.backbone
        origins = self._is_unannotated(), self._built_in_weight(), self._defers
        SavedPrototype(self.sums(), names, backbone, self._decoder, *origins).write(Path(path))

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Save the running sums and the supports' names, so that `load_state` need not encode them again."""
        if self._totals is None:
            self._sum_afresh()
        SupportState(self._facts, self._totals or {}, self._decoder).write(Path(path), self._basis())

    def load_state(self, path: str | os.PathLike[str], load: Callable[[str], Sample]) -> bool:
        """Replace the supports by those of `save_state`; ``load`` reads one by its key.

        Returns:
            False, with nothing changed, if the file is missing, damaged, or of other weights or labels.
        """
        if (state := SupportState.read(Path(path), self._basis())) is None:
            return False
        self._facts, self._totals = state.facts, state.totals
        self._loaders = {key: self._loaders.get(key, functools.partial(load, key)) for key in self._facts}
        self._examples = {key: example for key, example in self._examples.items() if key in self}
        if state.decoder:
            self.use_decoder(state.decoder)
        return True

    def _read_saved(self, path: Path) -> None:
        if not path.exists():
            raise InputError(f"{path}: no such support folder or saved prototype")
        saved = SavedPrototype.read(path)
        if saved.backbone != self.network.encoder.backbone:
            raise InputError(f"{path}: was made with the encoder {saved.backbone}, not {self.network.encoder.backbone}")
        if saved.decoder:
            self.use_decoder(saved.decoder)
        self._saved = saved.sums if self._saved is None else self._saved + saved.sums
        self._saved_digest += file_digest(path)
        self._saved_unannotated &= saved.unannotated
        self._saved_built_in_weight += saved.built_in_weight
        self._saved_defers |= saved.defers
        self._names |= zip(saved.sums.values, saved.names, strict=True)
        self._read_notes.append(f"Support: a saved prototype{' with a fine-tuned decoder' if saved.decoder else ''}.")

    def _relabelled(self, sums: LabelledSums) -> LabelledSums:
        values = self._values()
        return (sums.renamed(values[0]) if self._shows_one_object() else sums).picked(values)

    def _sum_afresh(self) -> None:
        fresh = copy.copy(self)
        fresh._facts, fresh._loaders, fresh._examples, fresh._totals = {}, {}, {}, {}
        for key, load in self._loaders.items():
            fresh.add_loader(key, load)
        self._facts, self._examples, self._totals = fresh._facts, fresh._examples, fresh._totals

    def _masks(self) -> list[Values]:
        masks = [facts.values for facts in self._facts.values() if facts.origin != "blank"]
        return masks if self._saved is None else [*masks, self._saved.values]

    def _values(self) -> Values:
        if self._picked:
            return tuple(self._picked)
        return self._saved.values if self._saved and not self._facts else labels_in(self._masks())

    def _shows_one_object(self) -> bool:
        return len(self._values()) == 1 and all(map(is_binary, self._masks()))

    def _is_unannotated(self) -> bool:
        spectral = all(facts.origin in ("found", "doubtful") for facts, _ in self.samples())
        return spectral and self._saved_unannotated and not self.with_built_in

    def _built_in_weight(self) -> float:
        return float(self._built_in.get_buffer("sum_weight")) if self.with_built_in else self._saved_built_in_weight

    def _weight(self, group: str) -> float:
        """The supports are scaled, and not the built-in sums, which must still give the built-in read-outs."""
        if not (built_in := self._built_in_weight()):
            return 1
        return built_in / rules.BUILT_IN_WEIGHT * (rules.FOUND_WEIGHT if group == "found" else 1)

    def _describe(self) -> None:
        values, one_object = self._values(), self._shows_one_object()
        names = self._names | {value: name for value, name in (self._picked or {}).items() if name}
        self.labels = {value: names.get(value) or default_name(value, values) for value in values}
        self.left_out = rules.left_out(self._facts, one_object, self._saved is not None)
        kept = [facts for facts, _ in self.samples()]
        self.with_built_in = self._saved is None and (not kept or (len(values) == 1 and rules.adds_to_built_in(kept)))
        defers = rules.defers_to_built_in(kept) if self._saved is None else self._saved_defers
        self._defers = defers and len(values) == 1 and not self._built_in_weight()
        self.notes = self._read_notes + describe(self._facts, self.left_out, self.labels)
        if self._facts and self._saved is None:
            role = "serves alone" if not kept else "is added to" if self.with_built_in else "is not used"
            role = "serves only images that are more like its own than like the supports" if self._defers else role
            self.notes.append(f"The built-in dermoscopy prototype {role}.")
        parts = [values, self._saved_digest, weights_digest(self._decoder), [facts.digest for facts in kept]]
        self.fingerprint = hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    @functools.cached_property
    def _built_in_sums(self) -> LabelledSums:
        return LabelledSums.of_pictures(self._built_in.sums, (OBJECT,))

    def _basis(self) -> list[Any]:
        """What stored sums and facts depend on, besides the supports."""
        built_in = weights_digest({"readout": self._built_in.readout})
        return [
            software_digest(),
            self.network.encoder.fingerprint,
            built_in,
            self._saved_digest,
            sorted(self._picked or ()),
        ]


def load_support(network: FewShotSegNet, support: Support = None, labels: Labels = None) -> SupportSet:
    """Make ``network`` follow a support folder, a saved prototype or ``(image, mask)`` pairs.

    With no support it keeps its built-in prototype.

    Raises:
        InputError: a file cannot be used, or no support shows one of the labels.
    """
    supports = SupportSet(network, labels)
    supports.read(support)
    if support is None and not network.prototype.readout.any():
        raise InputError(f"the checkpoint has no prototype for the encoder {network.encoder.backbone}: give a support")
    if support is None and len(supports.labels) > 1:
        raise InputError("the built-in prototype has one label: several need a support that shows them")
    if support is not None and (missing := supports.missing_labels()):
        where = some_of(supports.keys) or support
        if not (shown := supports.shown_values()):
            raise InputError(f"the support shows no object anywhere: {where}")
        raise InputError(
            f"labels: no support has the value {missing[0]}; there is {some_of(list(map(str, shown)))} in {where}"
        )
    supports.apply()
    return supports
