"""What ``evaluate.json`` adds to a run of the bundle."""

from pathlib import Path
from typing import Any

from monai_fss.data.ph2_cases import ph2_cases
from monai_fss.errors import InputError
from monai_fss.inference.options import required_path
from monai_fss.inference.processes import is_first_process
from monai_fss.scoring.evaluation import SUMMARY, evaluate


def truth_folder(truth_dir: Any, images: Path) -> Path:
    """Return where the true masks are. A PH² root, or a folder with ``masks/``, holds its own."""
    if truth_dir is None and ((images / "masks").is_dir() or (images.is_dir() and ph2_cases(images))):
        return images
    return required_path("truth_dir", truth_dir)


def score_run(output: Path, truth: Path, **options: Any) -> None:
    """Score a run's masks into its own output folder, in one process, and print the figures."""
    if is_first_process():
        evaluation = evaluate(output, truth, output, **options)
        print(evaluation.text)
        if not evaluation.complete:
            raise InputError(f"not every image could be scored; the causes are in {output / SUMMARY}")
