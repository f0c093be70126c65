"""The app's models, next-sample strategies and trainer, as MONAI Label calls them.

Besides the keys in docs/label.md, a request may have OHIF's `points`, `point_labels` and `label_prompt`; `prepare`,
which encodes a picture ahead of its first click; and the page's `upright`, which puts points and NRRD files on the
screen's axes, and `image_key`, which refuses an image that has been replaced. A `.nrrd` answer lies as the download
does, and any other as the image's own file. A PNG holds the labels' own values, or 255 for a single label, and other
formats hold 1, 2, ... in their order.
"""

import json
import secrets
import time
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from monailabel.interfaces.tasks.infer_v2 import InferTask, InferType
from monailabel.interfaces.tasks.strategy import Strategy
from monailabel.interfaces.tasks.train import TrainTask

from monai_fss.errors import InputError
from monai_fss.inference.pipeline import Pipeline
from monai_fss.inference.proposals import Proposal
from monai_fss.inference.result import Result
from monai_fss.io.atomic import atomic_write
from monai_fss.io.folders.sources import Source
from monai_fss.label.datastore import StudiesDatastore
from monai_fss.label.drawn import complete_upload
from monai_fss.label.incoming import read_prompts
from monai_fss.label.learner import Learner
from monai_fss.label.next_sample import RandomOrder
from monai_fss.label.outgoing import MASK_SUFFIXES, contours, write_file, write_nrrd
from monai_fss.label.ties import Fingerprint


class ProposalTask(InferTask):
    """Proposes a mask for ``request["image"]``, a ``Source``, and applies any clicks and box to it.

    Slicer offers clicks only for the type ``deepgrow``, and then expects the clicked label alone, as 1. OHIF says
    which label is clicked only to the type ``vista3d``, as ``label_prompt``.

    ``request["grid"]`` gives the client's `Grid` for the image's geometry.
    """

    def __init__(self, type: str, description: str, learner: Learner, scratch: Path) -> None:
        # Slicer matches a mask's 1, 2, ... to these names in order, whatever values are given here.
        places = {name: place for place, name in enumerate(learner.labels.values(), 1)}
        super().__init__(type, places, 3, description)
        self._learner = learner
        self._scratch = scratch

    def is_valid(self) -> bool:
        return True

    def __call__(self, request: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
        result, mask, labels = self._answer(request)
        grid = request["grid"](result.geometry)
        params: dict[str, Any] = {"confidence": result.confidence, "message": result.message}
        if request.get("upright"):  # the page keeps its prompts only as long as the support stays
            support = self._learner.support
            is_guess = result.unlike and not support.has_object
            params |= {"support": support.fingerprint[:16] * support.has_object, "guess": is_guess}
        if request.get("output") == "json":
            return None, {**params, "annotations": contours(mask, labels)}

        suffix = request.get("result_extension") or (".nii.gz" if result.geometry.is_volume else ".png")
        if suffix not in MASK_SUFFIXES:
            raise InputError(f"result_extension must be one of {', '.join(MASK_SUFFIXES)}, not {suffix!r}")
        values = list(labels) if len(labels) > 1 else [255]
        values = values if suffix == ".png" else list(range(1, len(labels) + 1))
        table = np.zeros(max(labels) + 1, np.min_scalar_type(max(values)))
        table[list(labels)] = values
        path = self._scratch / f"{secrets.token_hex(8)}{suffix}"
        if suffix == ".nrrd":
            write_nrrd(grid.voxels(table[mask]), grid, path, compress=request.get("result_compress") is not False)
        else:
            write_file(table[mask], result.geometry, path)
        return str(path), {**params, "label_names": dict(zip(labels.values(), values, strict=True))}

    def _answer(self, request: dict[str, Any]) -> tuple[Result, np.ndarray, dict[int, str]]:
        source, pipeline = request["image"], self._learner.pipeline
        version = pipeline.support.fingerprint, pipeline.support.has_object, Fingerprint(source).stamp
        proposal = _remembered(pipeline, source, *version)
        return self._corrected(proposal, request)

    def _corrected(self, proposal: Proposal, request: dict[str, Any]) -> tuple[Result, np.ndarray, dict[int, str]]:
        """The result, its (D, H, W) mask of label values, and the labels that it answers for."""
        labels = self._learner.labels
        value = next((value for value, name in labels.items() if name == request.get("label")), None)
        if value is None and request.get("label") and len(labels) > 1:
            raise InputError(f"label must be one of {', '.join(labels.values())}")
        asked = [value for place, value in enumerate(labels, 1) if place in (request.get("label_prompt") or ())]
        value = asked[0] if len(asked) == 1 else value
        result: Result
        if prompts := read_prompts(request, request["grid"](proposal.geometry)):
            result = corrected = proposal.corrected(prompts, value)
            value = corrected.value
        else:
            result = proposal.result
            if request.get("prepare"):
                proposal.prepare()
        mask = result.slices
        if self.type == InferType.DEEPGROW and value is not None:
            return result, mask * (mask == value), {value: labels[value]}
        return result, mask * np.isin(mask, asked) if asked else mask, labels


class DrawnTask(ProposalTask):
    """Completes ``request["drawn"]``, an uploaded label. Slicer sends its segments only to the type ``scribbles``."""

    def _answer(self, request: dict[str, Any]) -> tuple[Result, np.ndarray, dict[int, str]]:
        if request["drawn"] is None:
            raise InputError("This model completes a drawing: upload one as the file `label`")
        learner = self._learner
        return complete_upload(learner.pipeline, request["image"], request["drawn"].files[0], learner.labels, request)


@lru_cache(maxsize=2)
def _remembered(pipeline: Pipeline, source: Source, *version: object) -> Proposal:
    """Each click comes as a new request for the same image."""
    return Proposal(pipeline, source)


class NextSample(Strategy):
    """Offers unlabelled images in an order, and none again until all have been offered or labelled."""

    def __init__(self, description: str, order: RandomOrder) -> None:
        super().__init__(description)
        self._order = order
        self._offered: set[str] = set()

    def __call__(self, request: dict[str, Any], datastore: StudiesDatastore) -> dict[str, str] | None:
        sources = datastore.store.sources
        unlabelled = datastore.get_unlabeled_images(request.get("label_tag"))
        if self._offered.issuperset(unlabelled):
            self._offered.clear()
        labelled = [sources[name] for name in datastore.get_labeled_images()]
        candidates = [sources[name] for name in unlabelled if name not in self._offered]
        if not candidates:
            return None
        name = self._order.choose(candidates, labelled).name
        self._offered.add(name)
        return {"id": name}


class FineTuneTask(TrainTask):
    """Runs in a process of MONAI Label's, so its outcome reaches the server through files."""

    def __init__(self, learner: Learner) -> None:
        super().__init__("Train a small head on the labels; it is kept only if it wins on labels left out")
        self._learner = learner
        self._stats = learner.store.folder / ".cache" / "training.json"

    def stats(self) -> dict[str, Any]:
        return json.loads(self._stats.read_bytes()) if self._stats.exists() else {}

    def __call__(self, request: dict[str, Any], datastore: StudiesDatastore) -> dict[str, Any]:
        start = time.monotonic()
        tuning = self._learner.finetune(self._show_progress)
        stats = {
            "message": str(tuning),
            "kept": tuning.kept,
            "best_metric": (tuning.after if tuning.kept else tuning.before) or 0.0,
            "total_time": time.monotonic() - start,
        }
        self._write(stats)
        return stats

    def _show_progress(self, share: float) -> None:
        """Slicer's progress bar reads these two keys."""
        if (stats := {"epoch": round(100 * share), "total_epochs": 100}) != self.stats():
            self._write(stats)

    def _write(self, stats: dict[str, Any]) -> None:
        with atomic_write(self._stats) as temporary:
            temporary.write_text(json.dumps(stats))
