"""The support set: the examples that the network follows, and how they become its prototype."""

import copy
import functools
import hashlib
import json
import operator
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from monai_fss.cache import cached_bytes, software_digest
from monai_fss.errors import InputError, some_of
from monai_fss.inference.drawn.drawing import Drawing
from monai_fss.io.channels import Channels, check_channels, describe_channels, shared_channels
from monai_fss.io.images.reading import Scan
from monai_fss.networks.migration import decoder_for
from monai_fss.networks.prototype import Prototype
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.networks.sums import SupportSums
from monai_fss.networks.support_views import Masks
from monai_fss.networks.tuned import TunedHead
from monai_fss.networks.weights import nest, unnest, weights_digest
from monai_fss.support.check import MOST_CHECKED, SupportCheck
from monai_fss.support.dermoscopy import BuiltIn
from monai_fss.support.files import Listed, Loader, list_folder, list_pairs
from monai_fss.support.instances import merge_instances
from monai_fss.support.labels import Labels, default_name, parse_labels
from monai_fss.support.masks import box_engine, with_masks
from monai_fss.support.notes import Example, describe
from monai_fss.support.prototype_file import SavedPrototype
from monai_fss.support.selection import Record, Selection
from monai_fss.support.state import SupportState
from monai_fss.support.summing import sum_support
from monai_fss.support.support import Support, make_support

Supports = str | os.PathLike[str] | Iterable[tuple[Any, Any]] | None

MOST_EXAMPLES = 24  # of the trusted supports, and again of the doubtful ones


class _Entry(NamedTuple):
    record: Record
    load: Loader
    example: Callable[[], Example] | None = None


class SupportSet:
    """Any number of supports, kept as sums of a fixed size. `add` and `remove` take effect at the next `apply`.

    Args:
        network: its prototype at this moment is taken for the built-in one.
        labels: the mask values to learn and their names. By default, all that the masks hold.

    Attributes:
        labels: the value and name of each of the network's labels, in order.
        channels: those of the supports, which a query must have too; None with no support.
        selection: which supports are in the prototype.
        notes: lines for the user on what was read.
        checker: works out `check`. The pipeline sets it, since that takes an inferer.
        fingerprint: changes whenever the supports would change a result.

    Example:
        >>> support = SupportSet(network)
        >>> support.add("a", scan, mask)
        >>> support.apply()
    """

    def __init__(self, network: FewShotSegNet, labels: Labels = None) -> None:
        self.network = network
        self._built_in = BuiltIn(network.prototype)
        self._picked = parse_labels(labels) or {}
        self._read = Listed({})  # the names and notes that came with files
        self._saved: SavedPrototype | None = None
        self._decoder: dict[str, Tensor] = {}
        self._tuned: dict[str, Tensor] = {}
        self.checker: Callable[[SupportSet], SupportCheck | None] | None = None
        self._checked: tuple[str, SupportCheck | None] = "", None  # with the fingerprint that it holds for
        self._own_sums: dict[str, dict[str, Tensor]] = {}  # packed, of the supports that may be checked, by digest
        self._entries: dict[str, _Entry] = {}
        self._remembered: tuple[str, dict[str, Record]] = "", {}  # a folder's key in the cache, and its supports
        self._totals: dict[str, SupportSums] | None = {}  # by `Record.group`; None when they must be summed afresh
        self._describe()

    def __len__(self) -> int:
        return len(self._entries)

    def __bool__(self) -> bool:
        return True

    def __contains__(self, key: str) -> bool:
        return key in self._entries

    @property
    def keys(self) -> list[str]:
        """The names of the supports."""
        return list(self._entries)

    @property
    def left_out(self) -> dict[str, str]:
        """The reason for each support that is not in the prototype."""
        return self.selection.left_out

    @property
    def with_built_in(self) -> bool:
        """Whether the built-in prototype is part of the one in use."""
        return self.selection.blend.added

    @property
    def has_object(self) -> bool:
        """Whether any support shows one of the labels, even before `apply`."""
        selection = self._select()
        return len(selection.missing) < len(selection.values)

    @property
    def check(self) -> SupportCheck | None:
        """How well the supports segment each other, as of the last `apply`; or a saved prototype's, if it is alone."""
        if self._saved is not None and not self._entries:
            return self._saved.check
        if self.checker is not None and self._checked[0] != self.fingerprint:
            self._checked = self.fingerprint, None
            if self._select().kept == self.selection.kept:
                with suppress(InputError, OSError):  # the supports' files may have gone since they were learnt
                    self._checked = self.fingerprint, self._run_check(self.checker)
        return self._checked[1]

    def _run_check(self, checker: Callable[[SupportSet], SupportCheck | None]) -> SupportCheck | None:
        """That of a folder is kept in the user's cache, as its sums are."""
        key, records = self._remembered
        if not key or records != self._records():
            return checker(self)

        def checked() -> bytes:
            check = checker(self)
            return json.dumps(check and [check.to_json(), check.disagreeing]).encode()

        stored = json.loads(cached_bytes(f"{key} {self.fingerprint} {json.dumps(records)}", checked))
        return stored and replace(SupportCheck.from_json(stored[0]), disagreeing=stored[1])

    @property
    def lacking(self) -> set[int]:
        """The labels that some support's mask or boxes do not show."""
        values, lacking = set(self.labels), set(self._saved.lacking if self._saved else ())
        if self.selection.one_object:  # whose masks may have any value
            return values if lacking or any(not record.values for record in self.selection.kept.values()) else set()
        return lacking.union(*(values - set(record.values) for record in self.selection.kept.values()))

    @property
    def examples(self) -> list[Example]:
        """The first supports, with the masks used for them."""
        examples = []
        for *_, example in self._entries.values():
            with suppress(InputError, OSError):  # a support that came from the cache is read now, and may have gone
                examples += [example()] if example else []
        left_out = self.left_out
        return [
            replace(each, kept=False, note=left_out[each.name]) if each.name in left_out else each for each in examples
        ]

    def add(self, key: str, scan: Scan, mask: np.ndarray | None = None, box: Sequence | None = None) -> None:
        """Add a support, or replace the one called ``key``. For the other arguments see `make_support`.

        A copy of its pixels stays in memory, so that it can be removed. `add_loader` keeps none.
        """
        support = make_support(scan, mask, box)
        self.add_loader(key, lambda: support)

    @torch.no_grad()
    def add_loader(self, key: str, load: Loader) -> None:
        """Add or replace a support that ``load`` reads. It is called again to remove it, and for fine-tuning."""
        given = load()
        check_channels(given.channels, self._channels(without=key), "the rest of the support")
        support = with_masks(self.network, given)
        skin, sums = self._built_in.measure(self.network, support), self._sum(support)
        record = Record(given.digest, support.values, support.origin, support.note, skin, given.image, given.channels)
        if key in self:
            self.remove(key)
        if (totals := self._totals) is not None:
            totals[record.group] = totals[record.group] + sums if record.group in totals else sums
        if record.origin == "mask" and sum(digest < record.digest for digest in self._own_sums) < MOST_CHECKED:
            self._own_sums = dict(sorted((self._own_sums | {record.digest: sums.to_tensors()}).items())[:MOST_CHECKED])
        example = Example.of(key, support) if self._has_room(record) else None
        self._entries[key] = _Entry(record, load, (lambda: example) if example else None)

    def _has_room(self, record: Record) -> bool:
        """Whether the report can show one more support of this kind."""
        shown = [entry.record.origin == "doubtful" for entry in self._entries.values() if entry.example]
        return shown.count(record.origin == "doubtful") < MOST_EXAMPLES

    @torch.no_grad()
    def remove(self, key: str) -> None:
        """Take a support out. That costs as much as adding it, unless its files have changed or gone since."""
        if key not in self:
            raise InputError(f"there is no support called {key!r}")
        record, load, _ = self._entries.pop(key)
        totals, self._totals = self._totals, None
        if totals is None:
            return
        if all(entry.record.group != record.group for entry in self._entries.values()):
            self._totals = {group: total for group, total in totals.items() if group != record.group}
            return
        with suppress(InputError, OSError):
            if (support := load()).digest == record.digest:
                sums = self._sum(with_masks(self.network, support))
                self._totals = {**totals, record.group: totals[record.group] - sums}

    def load(self, key: str) -> Support:
        """Read a support again, with the masks that it was summed by."""
        return with_masks(self.network, self.given(key))

    def given(self, key: str) -> Support:
        """Read a support again, as it came."""
        return self._entries[key].load()

    def drawing_on(self, image: str) -> Drawing | None:
        """Return the drawing of the support that has this `image_digest`, in the values of `labels`.

        Of several, each adds what the others left blank.
        """
        keys = [key for key, record in self.selection.kept.items() if record.image == image and key in self]
        drawings = [drawing for key in keys if (drawing := self.given(key).drawing)]
        if not drawings:
            return None
        merged = functools.reduce(lambda one, other: np.where(one > 0, one, other), (each.mask for each in drawings))
        drawing = replace(drawings[0], mask=merged, is_whole=all(each.is_whole for each in drawings))
        only = self.selection.values[0] if self.selection.one_object else None
        return drawing.relabelled({value: only or value for value in drawing.boxes if only or value in self.labels})

    def read(self, support: Supports) -> None:
        """Add a support folder, a saved prototype or ``(image, mask)`` pairs."""
        if support is None:
            return
        folder = None
        if not isinstance(support, str | os.PathLike):
            listed = list_pairs(support, self._picked or None)
        elif (path := Path(support).expanduser().absolute()).is_dir() or path.suffix.lower() == ".json":
            folder, listed = path, list_folder(path, self._picked or None)
        else:
            listed = self._read_saved(path)
        listed = listed if self._picked else merge_instances(listed)
        self._read = Listed({}, self._read.names | listed.names, self._read.notes + listed.notes)
        if folder and not self._entries:
            self._learn_once(folder, listed.loaders)
        else:
            self._learn(listed.loaders)

    def _learn_once(self, folder: Path, loaders: Mapping[str, Loader]) -> None:
        """Take a folder's sums from the user's cache if every support still reads the same, and else put them there."""
        network = self.network
        kinds = [repr(type(part)) for part in (self, network, network.encoder, network.decoder)]
        engine = [
            network.encoder.fast,
            network.prototype.readout.device.type,
            weights_digest(network.decoder.state_dict()),
        ]
        key = json.dumps([str(folder), self._basis(), kinds, engine, box_engine()])
        if (state := SupportState.recall(key)) and state.holds(loaders):
            self._totals = state.totals
            for name, record in state.records.items():
                example = functools.cache(functools.partial(self._example, name)) if self._has_room(record) else None
                self._entries[name] = _Entry(record, loaders[name], example)
        else:
            self._learn(loaders)
            SupportState(self._records(), self._summed()).remember(key)
        self._remembered = key, self._records()

    @torch.no_grad()
    def _example(self, key: str) -> Example:
        return Example.of(key, self.load(key))

    def _learn(self, loaders: Mapping[str, Loader]) -> None:
        for key, load in tqdm(loaders.items(), "Supports", unit="image", disable=None, delay=1, leave=False):
            try:
                self.add_loader(key, load)
            except InputError as error:
                raise error if key in str(error) else InputError(f"{key}: {error}") from error.__cause__

    def apply(self) -> None:
        """Solve the prototype, and set it on the network."""
        self._summed()
        self._describe()
        built_in = self._built_in.prototype
        is_alone = not self.selection.kept and self._saved is None and len(self.labels) == len(built_in.values)
        self.network.prototype = built_in if is_alone else self.solve(self.sums())
        if not is_alone:
            self.network.prototype.tuned = self._tuned_head()
            self.notes.append(f"Images are viewed {self.network.prototype.scale}.")

    def sums(self) -> SupportSums:
        """Return what the prototype is solved from, as of the last `apply`."""
        totals, blend = self._summed(), self.selection.blend
        groups = sorted({record.group for record in self.selection.kept.values()})
        parts = [totals[group] * blend.support_weight(group == "found") for group in groups]
        if self._saved is not None:
            parts.append(self._saved.sums)
        if blend.added:
            built_in = self._built_in.sums
            parts.append(built_in.renamed(self.selection.values[0]) if len(built_in.values) == 1 else built_in)
        return functools.reduce(operator.add, map(self._relabelled, parts))

    def share_of(self, support: Support) -> SupportSums:
        """Return the part of `sums` that a support with a mask makes, as it was `given`."""
        packed = self._own_sums.get(support.digest)
        sums = self._sum(with_masks(self.network, support)) if packed is None else SupportSums.from_tensors(packed)
        return self._relabelled(sums) * self.selection.blend.support_weight(is_spectral=False)

    def labelled(self, support: Support) -> tuple[Tensor, Masks]:
        """Return a support's (N, C, H, W) slices at their own size, and its masks of `labels`."""
        images, planes = support.tensors(size=None)
        return images, Masks(planes > 0, None) if self.selection.one_object else Masks(planes, self.selection.values)

    def solve(self, sums: SupportSums) -> Prototype:
        """Return the prototype of `sums`, or of what is left of them without some supports."""
        prototype = Prototype.from_sums(sums, keep_sums=False).to(self._built_in.prototype.readout.device)
        prototype.unannotated = self.selection.unannotated
        if self.selection.one_object:
            self._built_in.share(prototype, self.selection.blend, sums.images)
        return prototype

    def use_decoder(self, weights: Mapping[str, Tensor]) -> None:
        """Give the network a decoder that an earlier release fine-tuned. It is then saved with the prototype."""
        try:
            decoder = copy.deepcopy(decoder_for(weights, self.network.decoder))
            decoder.load_state_dict(weights)
        except (KeyError, RuntimeError) as error:
            raise InputError("the fine-tuned decoder does not fit this network") from error
        before, self.network.decoder = self._pixel_weights(), decoder.eval()
        if self._entries and self._pixel_weights() not in ("", before):
            self._totals, self._own_sums = None, {}
        self._decoder = {name: tensor.cpu().clone() for name, tensor in weights.items()}
        self._describe()

    def use_tuned(self, weights: Mapping[str, Tensor]) -> None:
        """Have the prototype use a `TunedHead` for the labels that it knows. It is then saved with the prototype."""
        try:
            is_fitting = len(TunedHead.from_weights(weights).mean) == sum(self.network.encoder.channels)
        except KeyError, RuntimeError:
            is_fitting = False
        if not is_fitting:
            raise InputError("the fine-tuned head does not fit this network")
        self._tuned = {name: tensor.cpu().clone() for name, tensor in weights.items()}
        self._describe()
        if self.network.prototype is not self._built_in.prototype:
            self.network.prototype.tuned = self._tuned_head()

    def _tuned_head(self) -> TunedHead | None:
        if not self._tuned:
            return None
        head = TunedHead.from_weights(self._tuned).to(self._built_in.prototype.readout.device)
        # Masks of one object may have any value.
        is_one = self.selection.one_object and len(head.values) == 1
        return head.serve(head.values.tolist() if is_one else self.selection.values)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Save the prototype, to give as a support later or to share."""
        self.apply()
        names, backbone, blend = list(self.labels.values()), self.network.encoder.backbone, self.selection.blend
        origins = self.selection.unannotated, blend.weight, blend.defers
        saved = SavedPrototype(self.sums(), names, backbone, self._decoder, *origins, self._pixel_weights())
        saved = replace(saved, channels=self.channels or (), tuned=self._tuned)
        replace(saved, check=self.check, lacking=tuple(sorted(self.lacking))).write(Path(path))

    def save_state(self, path: str | os.PathLike[str]) -> None:
        """Save the running sums and the supports' names, so that `load_state` need not encode them again."""
        totals = self._summed()
        SupportState(self._records(), totals).write(Path(path), self._basis())

    def load_state(self, path: str | os.PathLike[str], load: Callable[[str], Support]) -> bool:
        """Replace the supports by those of `save_state`; ``load`` reads one by its key.

        Returns:
            False, with nothing changed, if the file is missing, damaged, or of other weights or labels.
        """
        if (state := SupportState.read(Path(path), self._basis())) is None:
            return False
        fresh = {key: _Entry(record, functools.partial(load, key)) for key, record in state.records.items()}
        self._entries = {key: self._entries.get(key, new)._replace(record=new.record) for key, new in fresh.items()}
        self._totals = state.totals
        return True

    def _read_saved(self, path: Path) -> Listed:
        if not path.exists():
            raise InputError(f"{path}: no such support folder or saved prototype")
        saved = SavedPrototype.read(path)
        if saved.backbone != self.network.encoder.backbone:
            raise InputError(f"{path}: was made with the encoder {saved.backbone}, not {self.network.encoder.backbone}")
        try:
            check_channels(saved.channels, self._channels(), "the rest of the support")
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if saved.decoder:
            self.use_decoder(saved.decoder)
        if saved.tuned:
            self.use_tuned(saved.tuned)
        if saved.pixel_weights != self._pixel_weights():
            saved = replace(saved, sums=saved.sums.without_pixels())
        self._saved = saved if self._saved is None else self._saved + saved
        note = f"Support: a saved prototype{', fine-tuned' if saved.decoder or saved.tuned else ''}."
        return Listed({}, saved.labels, [note])

    def _channels(self, without: str | None = None) -> Channels | None:
        each = [entry.record.channels for key, entry in self._entries.items() if key != without]
        return shared_channels([*each, self._saved.channels] if self._saved else each)

    def _pixel_weights(self) -> str:
        """A digest of the weights that the pixel-level sums hold for; empty if the decoder has none."""
        weights = unnest("pixels", self.network.decoder.state_dict())
        return weights_digest(weights) if weights else ""

    def _sum(self, support: Support) -> SupportSums:
        return sum_support(self.network, support, tuple(self._picked))

    def _summed(self) -> dict[str, SupportSums]:
        """Return the totals, after summing every support afresh if one could not be taken out."""
        if self._totals is None:
            fresh = copy.copy(self)
            fresh._entries, fresh._totals = {}, {}
            for key, entry in self._entries.items():
                fresh.add_loader(key, entry.load)
            self._entries, self._totals = fresh._entries, fresh._totals
        return self._totals

    def _relabelled(self, sums: SupportSums) -> SupportSums:
        values, blend = self.selection.values, self.selection.blend
        if blend.weight:  # or a few corrections would set what the built-in prototype has no sums for
            sums = replace(sums.without_pixels(), scale=None)
        return (sums.renamed(values[0]) if self.selection.one_object else sums).select_labels(values)

    def _records(self) -> dict[str, Record]:
        return {key: entry.record for key, entry in self._entries.items()}

    def _select(self) -> Selection:
        return Selection(self._records(), self._saved, tuple(self._picked), self._built_in)

    def _describe(self) -> None:
        self.selection = selection = self._select()
        names = self._read.names | {value: name for value, name in self._picked.items() if name}
        self.labels = {value: names.get(value) or default_name(value, selection.values) for value in selection.values}
        self.notes = self._read.notes + describe(self._records(), selection.left_out, self.labels)
        self.channels = self._channels()
        if self.channels:
            self.notes.append(f"Each image has {describe_channels(self.channels)}.")
        if self._entries and self._saved is None:
            self.notes.append(selection.blend.note(bool(selection.kept)))
        digests = [record.digest for record in selection.kept.values()]
        tuned = weights_digest(self._decoder | nest("tuned", self._tuned))
        parts = [selection.values, self._saved.digest if self._saved else "", tuned, digests]
        self.fingerprint = hashlib.sha256(json.dumps(parts).encode()).hexdigest()

    def _basis(self) -> list[Any]:
        """What stored sums and records depend on, besides the supports."""
        built_in = weights_digest({"readout": self._built_in.prototype.readout})
        saved = self._saved.digest if self._saved else ""
        return [
            software_digest(),
            self.network.encoder.fingerprint,
            built_in,
            self._pixel_weights(),
            saved,
            sorted(self._picked),
        ]


def load_support(network: FewShotSegNet, support: Supports = None, labels: Labels = None) -> SupportSet:
    """Make ``network`` follow a support folder, a saved prototype or ``(image, mask)`` pairs.

    With no support it keeps its built-in prototype.

    Raises:
        InputError: a file cannot be used, or no support shows one of the labels.
    """
    supports = SupportSet(network, labels)
    supports.read(support)
    selection = supports._select()
    if support is None:
        _check_built_in(network, list(selection.values))
    elif selection.missing:
        where, shown = some_of(supports.keys) or support, some_of(list(map(str, selection.shown)))
        if not shown:
            raise InputError(f"the support shows no object anywhere: {where}")
        raise InputError(f"labels: no support has the value {selection.missing[0]}; there is {shown} in {where}")
    supports.apply()
    return supports


def _check_built_in(network: FewShotSegNet, values: list[int]) -> None:
    own = network.prototype.values
    if not network.prototype.readout.any():
        raise InputError(f"the checkpoint has no prototype for the encoder {network.encoder.backbone}: give a support")
    if len(own) == 1 < len(values):
        raise InputError("the built-in prototype has one label: several need a support that shows them")
    if len(own) > 1 and values != own:
        raise InputError(f"labels: the checkpoint's are {', '.join(map(str, own))}, in that order")
