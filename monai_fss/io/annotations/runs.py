"""This product's own output folders, whose ledger names the labels that a PNG or a NIfTI file cannot."""

from pathlib import Path

from monai_fss.io.annotations.annotation import Annotation
from monai_fss.io.annotations.matching import real_names
from monai_fss.io.ledger import all_notes
from monai_fss.io.own_folders import MASKS


def recorded_labels(folder: Path) -> dict[str, Annotation]:
    """The labels of each mask below the absolute `folder`, by its name there, if that is in a run's ``masks/``."""
    annotations = {}
    for output in (each.parent for each in (folder, *folder.parents) if each.name == MASKS):
        prefix = f"{folder.relative_to(output).as_posix()}/"
        for mask, notes in all_notes(output):
            if (labels := notes.get("labels")) and mask.startswith(prefix):
                names = {int(value): name for value, name in labels.items()}
                annotations[mask.removeprefix(prefix)] = Annotation(names, is_numbered=True)
    return {name: annotation for name, annotation in annotations.items() if real_names(annotation)}
