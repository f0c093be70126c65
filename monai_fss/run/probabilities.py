"""The files of ``--probabilities``. Each goes by its mask's name, and lasts only while it is up to date.

They are float32, each label against the rest, in the order of the columns of ``results.csv``. A volume's NIfTI file has
a fourth axis if there are several labels. A tilted or uneven series gets a (labels, columns, rows, slices) ``.npy``.
They are the network's, so a corrected mask gets no new ones.
"""

from collections.abc import Callable, Iterable

import numpy as np

from monai_fss.inference.result import Result
from monai_fss.io.formats import stem
from monai_fss.io.ledger import Ledger
from monai_fss.io.masks.writing import encode_nifti
from monai_fss.io.own_folders import MASKS, PROBABILITIES
from monai_fss.run.earlier_masks import Notes, Task

_NIFTI, _NUMPY = ".nii.gz", ".npy"


class ProbabilityFiles:
    """Keeps ``probabilities/`` in step with ``masks/``.

    Args:
        ledger: the output folder.
        settings: gives a digest of all that a task's mask depends on besides its image.
        wanted: whether this run writes them. One that does not still removes those that are out of date.
    """

    def __init__(self, ledger: Ledger, settings: Callable[[Task], str], wanted: bool) -> None:
        self._ledger, self._settings, self._wanted = ledger, settings, wanted

    def is_missing(self, task: Task) -> bool:
        """Say whether the network must run for a task's file. Ask after `remove_outdated`."""
        return self._wanted and not self._ledger.is_intact(_name(task))

    def remove_outdated(self, task: Task, earlier_masks: Iterable[str]) -> None:
        """Remove the files of a task's masks that were made from other bytes or settings, or under another name."""
        for name in {_beside(mask) + suffix for mask in (task.mask, *earlier_masks) for suffix in (_NIFTI, _NUMPY)}:
            notes = self._ledger.notes(name)
            if notes and (name != _name(task) or notes != self._notes(task)):
                self._ledger.remove(name)

    def save(self, task: Task, result: Result) -> None:
        """Write a result's probabilities, if they are wanted."""
        if not self._wanted:
            return
        with self._ledger.write(_name(task), self._notes(task)) as path:
            if path.name.endswith(_NUMPY):
                np.save(path, result.probabilities)
            else:
                labels = result.probabilities.reshape(-1, *result.voxels.shape)
                voxels = labels[0] if len(labels) == 1 else np.moveaxis(labels, 0, -1)
                path.write_bytes(encode_nifti(voxels, result.geometry, zipped=True))

    def _notes(self, task: Task) -> Notes:
        return {"made_from": [task.content, self._settings(task)]}


def _name(task: Task) -> str:
    """NIfTI cannot hold a tilted or unevenly spaced series."""
    return _beside(task.mask) + (_NIFTI if task.source.is_volume and task.source.is_regular else _NUMPY)


def _beside(mask: str) -> str:
    return PROBABILITIES + stem(mask).removeprefix(MASKS)
