"""What is where in the folders that this product writes: a run's output, and the label server's store."""

from pathlib import Path

MASKS, PROBABILITIES, BACKUPS = "masks", "probabilities", "backups"
RESULTS, OBJECTS = "results.csv", "objects.csv"
REPORT_FILES, DECISIONS = "report_files", "decisions.json"
LEDGER_FOLDER = ".monai-fss"

FINAL = "final"
"""The label store's folder of reviewed labels, and MONAI Label's tag for them."""
LABEL_NAMES = "labels.json"


def output_of(masks: Path) -> Path:
    """A run's output folder, given either that or its ``masks/``."""
    return masks.parent if masks.name == MASKS else masks


def holds_final_labels(folder: Path) -> bool:
    """Whether it is a label store's folder of reviewed labels."""
    return folder.name == FINAL and folder.with_name(LABEL_NAMES).is_file()
