"""The Python interface."""

import copy
import hashlib
import logging
import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from monai.utils import convert_to_numpy
from numpy.typing import ArrayLike

from monai_fss.errors import InputError, printable
from monai_fss.inference.bundle import build, open_bundle
from monai_fss.inference.drawings import GivenDrawing
from monai_fss.inference.pipeline import Item, Pipeline
from monai_fss.inference.proposals import Proposal
from monai_fss.inference.result import Result
from monai_fss.io.folders.sources import Source, as_source, find_images
from monai_fss.io.guards import naming
from monai_fss.io.ledger import Ledger, backup_notes
from monai_fss.prompts.prompts import Prompts, numbers
from monai_fss.run.earlier_masks import MaskIndex
from monai_fss.run.options import as_flag, as_format
from monai_fss.run.results import ResultFolder
from monai_fss.run.summary import UNASKED_SEG, Summary
from monai_fss.support.support_set import SupportSet

logger = logging.getLogger(__name__)

Image = str | Path | np.ndarray | torch.Tensor

_KINDS = "foreground", "background"


class Segmenter:
    """Segments images with the bundle's pipeline.

    Args:
        support: a support folder, a saved prototype, or ``(image, mask or None)`` pairs of paths, arrays or tensors.
            By default, the built-in dermoscopy prototype.
        labels: the mask values to segment and their names, as ``{255: "nucleus"}`` or ``"255=nucleus"``.
        preset: ``"default"`` or ``"accurate"``.
        encoder_weights: a local file with the encoder's weights, for a machine with no network.
        drawn: a folder with masks of a few slices each, named after the volumes that they are to complete.
        output: the folder in which masks of files are saved. By default nothing is written.
        format: ``"png"``, ``"nifti"`` or ``"dicom-seg"``; by default PNG for pictures and NIfTI for volumes.
        probabilities: also save each label's probabilities, under ``output/probabilities``.
        overwrite: make every mask again. Corrected and foreign files in the way move to ``output/backups``.
        device: such as ``"cpu"`` or ``"cuda:1"``. By default a GPU if there is one.
        keys: any other key of ``inference.json``, such as ``batch_size``.

    Raises:
        InputError: if a file or an option cannot be used.

    Example:
        >>> result = Segmenter(support=[("a.png", "a_mask.png"), ("b.png", None)])("c.jpg")
        >>> result.mask.shape, result.confidence
    """

    def __init__(
        self,
        support: str | Path | Sequence[tuple[Any, Any]] | None = None,
        labels: str | Mapping[int, str] | None = None,
        preset: str = "default",
        encoder_weights: str | Path | None = None,
        *,
        drawn: str | Path | None = None,
        output: str | Path | None = None,
        format: str | None = None,
        probabilities: bool = False,
        overwrite: bool = False,
        device: str | torch.device | None = None,
        **keys: Any,
    ) -> None:
        self._format, self._probabilities = as_format(format), as_flag("probabilities", probabilities)
        self._keys = {"output": output, "format": format, "overwrite": overwrite, "device": device, **keys}
        self._keys |= {"probabilities": probabilities} | ({} if drawn is None else {"drawn": drawn})
        bundle = open_bundle(
            support=support, labels=labels, preset=preset, encoder_weights=encoder_weights, **self._keys
        )
        self._ledger: Ledger | None = build(bundle, "ledger") if build(bundle, "output_dir") else None
        self._index: MaskIndex | None = None  # read once, or a loop over files would take quadratic time
        self._open: tuple[object, Proposal] | None = None  # the image that was last prompted, and what tells it
        self.pipeline: Pipeline = build(bundle, "pipeline")

    @property
    def support(self) -> SupportSet:
        """The supports in use. After ``add`` or ``remove``, call its ``apply``."""
        return self.pipeline.support

    def __call__(
        self,
        image: Image,
        drawn: Image | None = None,
        *,
        foreground: ArrayLike | None = None,
        background: ArrayLike | None = None,
        box: ArrayLike | None = None,
        label: int | str | None = None,
    ) -> Result:
        """Segment a file, a DICOM series' folder, an array, or a channel-first ``MetaTensor``, in 2D or 3D.

        With ``output``, a file's mask is also saved under ``output/masks``. If a person has corrected the one there,
        that stays and is the result, with a confidence of NaN.

        Args:
            drawn: a mask of a few slices of this volume or cine to complete: a file, or an array with the axes of
                `Result.mask`.
            foreground: clicks on the object: ``(x, y)`` on a picture, and indices of `Result.mask` in a volume. To add
                one, call again with all of them; the earlier ones are not worked out again.
            background: clicks off it.
            box: ``(x0, y0, x1, y1)`` round the object, or ``(x0, y0, z0, x1, y1, z1)``, which may be one slice thick.
            label: the value or name that these prompts correct. By default, the one that they point at.
        """
        hints = [() if clicks is None else clicks for clicks in (foreground, background)]
        is_prompted = box is not None or any(numbers(*pair).size for pair in zip(_KINDS, hints, strict=True))
        correct = partial(self._corrected, hints[0], hints[1], box, label) if is_prompted else None
        if self._ledger is None or not isinstance(image, str | Path):
            return (
                correct(image, self.pipeline.drawings.of(image, drawn))[1] if correct else self.pipeline(image, drawn)
            )
        sources = find_images(image).sources
        if len(sources) > 1:
            raise InputError(f"{image} holds several images: use segment_folder")
        self._index = self._index or MaskIndex(self._ledger)
        drawing = self.pipeline.drawings.of(sources[0], drawn)
        options = self._format, self._index, self._probabilities, {sources[0]: drawing} if drawing else None
        folder = ResultFolder(self._ledger, self.pipeline, sources, *options)
        folder.keep_earlier_names()
        folder.check()
        (task,) = folder.tasks
        if correct:
            item, result, prompts = correct(task.source, drawing)
            task = replace(task, prompts=prompts)
        else:
            (item,) = self.pipeline.predict([self.pipeline.load(task.source, drawing)])
            result = self.pipeline.finish(item)
        if correction := folder.keep_correction(task, item):
            row, slices = correction
            notes = [f"{image}: {row['message']}"]
            message = row["message"] if row["status"] == "review" else ""
            voxels = result.geometry.to_source(slices)
            result = replace(result, voxels=voxels, confidence=math.nan, message=message, unlike=False)
        else:
            notes = [f"{image}: {UNASKED_SEG}"] * folder.count_unasked_segs([folder.save(task, item, result)])
        for line in notes + backup_notes(self._ledger.backups):
            logger.warning(printable(line))
        self._ledger.backups.clear()
        return result

    def _corrected(
        self,
        foreground: ArrayLike,
        background: ArrayLike,
        box: ArrayLike | None,
        label: int | str | None,
        image: Image | Source,
        drawing: GivenDrawing | None,
    ) -> tuple[Item, Result, str]:
        """Return the image's item, its result after the prompts, and those spelt out."""
        key = _digest(image), drawing and drawing.digest(), self.support.fingerprint, self.pipeline.network.prototype
        if self._open is None or self._open[0] != key:
            self._open = key, Proposal(self.pipeline, copy.deepcopy(image), drawing)
        proposal = self._open[1]
        values = [value for value, name in proposal.labels.items() if label in (value, name)]
        if label is not None and not values:
            raise InputError(f"label must be one of {', '.join(proposal.labels.values())}")
        prompts = Prompts.on_image(foreground, background, box, proposal.geometry)
        result = proposal.corrected(prompts, next(iter(values), None))
        return proposal.item, result, f"{prompts} {result.value}"

    def segment_folder(self, images: str | Path) -> Summary:
        """Do what ``monai-fss segment`` does: write masks, the tables and a report to ``output``.

        An input that fails is a ``failed`` row of the summary, and raises nothing.
        """
        self._index = None
        built = {"pipeline": self.pipeline, "preprocessing": self.pipeline.preprocessing}
        return build(open_bundle(**{**self._keys, **built, "dataset_dir": images}), "evaluator").run()


def _digest(image: Image | Source) -> object:
    """Differs between any two images, even if a file or an array was changed in place."""
    if isinstance(image, str | os.PathLike | Source):
        with naming(image):
            return (source := as_source(image)), source.digest()
    values = np.ascontiguousarray(convert_to_numpy(image))
    described = type(image), values.shape, values.dtype, repr(getattr(image, "meta", None))
    return described, hashlib.sha256(values.tobytes()).digest()
