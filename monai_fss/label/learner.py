"""Keeps the pipeline's support equal to the submitted labels, across restarts."""

import copy
import json
import logging
from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path, PurePosixPath

from monai_fss.digests import file_digest
from monai_fss.errors import InputError, one_line
from monai_fss.finetuning.finetune import Tuning, finetune
from monai_fss.inference.pipeline import Pipeline
from monai_fss.io.formats import stem
from monai_fss.io.images.reading import read_image
from monai_fss.io.masks.reading import read_mask
from monai_fss.label.grid import Grid, as_offered
from monai_fss.label.incoming import read_label
from monai_fss.label.store import LabelStore
from monai_fss.label.ties import stamp
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.support.labels import OBJECT, Labels, parse_labels
from monai_fss.support.prototype_file import read_tensors, write_tensors
from monai_fss.support.support import Support, make_support
from monai_fss.support.support_set import Supports, SupportSet, load_support

logger = logging.getLogger(__name__)

_DECODER, _HEAD = "monai-fss decoder", "monai-fss tuned head"


class Learner:
    """The bundle's pipeline, with a store's submitted labels as its support.

    Args:
        store: the images and their labels.
        network: as ``load_network`` gives it.
        support: a support folder or a saved prototype, which the labels add to.
        labels: as for ``Segmenter``, or names alone. By default the store's, else the support's, else one.
        preset: as for ``Segmenter``.
    """

    def __init__(
        self,
        store: LabelStore,
        network: FewShotSegNet,
        support: Supports = None,
        labels: Labels = None,
        preset: str = "default",
    ) -> None:
        self.store = store
        self.prototype_path = store.folder / "prototype.safetensors"
        if isinstance(support, str | Path) and Path(support).resolve() == self.prototype_path:
            raise InputError(f"{support}: is made from these labels, which are used anyway; leave out --support")
        self._head_path, self._head_time = store.folder / "head.safetensors", 0
        picked = parse_labels(_numbered(labels)) or store.stored_names()
        picked = picked or (load_support(copy.deepcopy(network), support).labels if support else {OBJECT: ""})
        self.support = SupportSet(network, picked)  # `load_support` would refuse labels that nothing shows yet
        self.pipeline = Pipeline.from_bundle(network=network, support_set=self.support, preset=preset)
        self.support.checker = None  # it would run again after every submitted label
        self._built_in = network.prototype
        self.support.read(support)
        if support and not self.support.has_object:
            raise InputError(f"{support}: shows none of the labels {sorted(picked)}")
        self._apply()
        self.labels = dict(sorted(self.support.labels.items()))
        store.store_names(self.labels)
        self._given = set(self.support.keys)
        self._unusable: set[str] = set()
        if (decoder := store.folder / "decoder.safetensors").exists():  # which releases before 0.5 fine-tuned
            self.support.use_decoder(read_tensors(decoder, _DECODER)[0])
        self._state_path = store.folder / ".cache" / f"{self.support.fingerprint[:16]}.state"
        self.support.load_state(self._state_path, self._load)
        self.update()
        self._apply()

    def update(self) -> bool:
        """Take in new labels and a newly tuned head, let go of labels that have left, and say if any did."""
        before = self.support.fingerprint
        wanted = {key for name in self.store.final if (key := self._key(name))} - self._unusable
        held = set(self.support.keys) - self._given
        for key in held - wanted:
            self.support.remove(key)
        if len(added := sorted(wanted - held)) > 10:
            logger.info("Learning from %d labels; later starts will not need to.", len(added))
        for key in added:
            try:
                self.support.add_loader(key, partial(self._load, key))
            except InputError as error:
                logger.warning("Not learning from %r. %s", json.loads(key)[0], one_line(error))
                self._unusable.add(key)
        if self._head_path.exists() and (time := self._head_path.stat().st_mtime_ns) != self._head_time:
            self.support.use_tuned(read_tensors(self._head_path, _HEAD)[0])
            self._head_time = time
        if held != wanted:
            self._apply()
        return held != wanted or before != self.support.fingerprint

    def finetune(self, progress: Callable[[float], object] | None = None) -> Tuning:
        """Train a head on the labels. One that wins is stored, and every process's next `update` takes it."""
        tuning = finetune(self.support, progress=progress) if self.support.has_object else Tuning(kept=False)
        if tuning.kept and (head := self.pipeline.network.prototype.tuned):
            write_tensors(self._head_path, _HEAD, head.state_dict(), {})
        return tuning

    def save(self) -> None:
        """Write the prototype, and the sums that spare the next start from encoding every label."""
        self.support.save_state(self._state_path)
        for stale in set(self._state_path.parent.glob("*.state")) - {self._state_path}:
            stale.unlink()
        if self.support.has_object:
            self.support.save(self.prototype_path)
        else:
            self.prototype_path.unlink(missing_ok=True)

    def image_of(self, key: str) -> str | None:
        """The name of the image that a support's key stands for; None for one of ``--support``."""
        return None if key in self._given else json.loads(key)[0]

    def _apply(self) -> None:
        if self.support.has_object:
            self.support.apply()
        else:  # empty masks alone would teach that there is never anything to find
            self.pipeline.network.prototype = self._built_in

    def _key(self, name: str) -> str | None:
        """A support's key changes with its image or its label, so that comparing keys finds every change."""
        label = self.store.final[name]
        try:
            return json.dumps([name, _digest(label, stamp(label)), self.store.fingerprint(name).digest])
        except OSError, InputError:
            return None

    def _load(self, key: str) -> Support:
        """A label is read again to subtract it, by which time the store has set it aside or its image has moved."""
        store, (name, digest, image, *_) = self.store, json.loads(key)
        label = next(store.replaced_path(name, digest).glob("[!.]*"), None)
        names = (one for one in (name, *store.final) if one in store.sources)
        name = next((one for one in names if store.fingerprint(one).digest == image), "")
        label = label or store.final.get(name)
        if not name or label is None or not store.fingerprint(name).is_current():
            raise InputError("the image or its label has changed or gone")
        scan = read_image(self.store.sources[name])
        if stem(label.name) == PurePosixPath(name).name:  # as the store names them
            support = make_support(scan, read_mask(label, as_offered(scan.geometry)))
            if set(support.values) <= set(self.labels):
                return support
        mask = read_label(label, Grid.of_view(scan.geometry), self.labels, {})  # another program saved it
        return make_support(scan, mask)


@lru_cache(maxsize=2**16)
def _digest(path: Path, version: str) -> str:
    return file_digest(path)


def _numbered(labels: Labels) -> Labels:
    """An annotator has no masks yet, and so no values in mind: ``"liver,spleen"`` is ``"1=liver,2=spleen"``."""
    if not isinstance(labels, str) or "=" in labels:
        return labels
    names = [name.strip() for name in labels.split(",") if name.strip()]
    if any(name.isdecimal() for name in names):
        return labels
    return dict(enumerate(names, 1))
