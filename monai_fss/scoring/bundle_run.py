"""What ``evaluate.json`` adds to a run of the bundle."""

from pathlib import Path
from typing import Any

from monai_fss.data.ph2_cases import ph2_cases
from monai_fss.errors import InputError
from monai_fss.io.folders.sources import data_set_folder, find_masks
from monai_fss.run.options import required_path
from monai_fss.run.processes import is_first_process
from monai_fss.scoring.evaluation import SUMMARY, evaluate


def truth_folder(truth_dir: Any, images: Path) -> Path:
    """Return where the true masks are. A PH² root, or a folder with ``masks/`` or annotations, holds its own."""
    images = data_set_folder(images)
    if truth_dir is None and images.is_dir() and ((images / "masks").is_dir() or ph2_cases(images)):
        return images
    if truth_dir is None and images.is_dir() and any(mask.annotation for mask in find_masks(images).sources):
        return images
    truth = required_path("truth_dir", truth_dir)
    find_masks(truth)  # Truth that cannot be read stops the run before it starts.
    return truth


def score_run(output: Path, truth: Path, **options: Any) -> None:
    """Score a run's masks into its own output folder, in one process, and print the figures."""
    if is_first_process():
        evaluation = evaluate(output, truth, output, **options)
        print(evaluation.text)
        if not evaluation.complete:
            raise InputError(f"not every image could be scored; the causes are in {output / SUMMARY}")
