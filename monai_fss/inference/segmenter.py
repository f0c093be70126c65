"""The Python interface."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from monai_fss.errors import InputError, printable
from monai_fss.inference.bundle import build, open_bundle
from monai_fss.inference.pipeline import Pipeline
from monai_fss.inference.result import Result
from monai_fss.io.folders.sources import find_images
from monai_fss.io.ledger import Ledger, backup_notes
from monai_fss.run.earlier_masks import MaskIndex
from monai_fss.run.options import as_flag, as_format
from monai_fss.run.results import ResultFolder
from monai_fss.run.summary import UNASKED_SEG, Summary
from monai_fss.support.support_set import SupportSet

logger = logging.getLogger(__name__)

Image = str | Path | np.ndarray | torch.Tensor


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
        self.pipeline: Pipeline = build(bundle, "pipeline")

    @property
    def support(self) -> SupportSet:
        """The supports in use. After ``add`` or ``remove``, call its ``apply``."""
        return self.pipeline.support

    def __call__(self, image: Image, drawn: Image | None = None) -> Result:
        """Segment a file, a DICOM series' folder, an array, or a channel-first ``MetaTensor``, in 2D or 3D.

        ``drawn`` is a mask of a few slices of this volume or cine to complete: a file, or an array with the axes of
        `Result.mask`.

        With ``output``, a file's mask is also saved under ``output/masks``. If a person has corrected the one there,
        that stays and is the result, with a confidence of NaN.
        """
        if self._ledger is None or not isinstance(image, str | Path):
            return self.pipeline(image, drawn)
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

    def segment_folder(self, images: str | Path) -> Summary:
        """Do what ``monai-fss segment`` does: write masks, the tables and a report to ``output``.

        An input that fails is a ``failed`` row of the summary, and raises nothing.
        """
        self._index = None
        built = {"pipeline": self.pipeline, "preprocessing": self.pipeline.preprocessing}
        return build(open_bundle(**{**self._keys, **built, "dataset_dir": images}), "evaluator").run()
