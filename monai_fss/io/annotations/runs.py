"""This product's own output folders, whose ledger names the labels that a PNG or a NIfTI file cannot."""

from pathlib import Path

from monai_fss.io.annotations.annotation import Annotation
from monai_fss.io.annotations.matching import real_names
from monai_fss.io.ledger import LEDGER_FOLDER, _read_record


def recorded_labels(folder: Path) -> dict[str, Annotation]:
    """The labels of each mask below the absolute `folder`, by its name there, if that is in a run's ``masks/``."""
    annotations = {}
    for output in (each.parent for each in (folder, *folder.parents) if each.name == "masks"):
        prefix = f"{folder.relative_to(output).as_posix()}/"
        for record in map(_read_record, (output / LEDGER_FOLDER / "records").glob("*.json")):
            if (labels := record.get("notes", {}).get("labels")) and record["name"].startswith(prefix):
                names = {int(value): name for value, name in labels.items()}
                annotations[record["name"].removeprefix(prefix)] = Annotation(names, is_numbered=True)
    return {name: annotation for name, annotation in annotations.items() if real_names(annotation)}
