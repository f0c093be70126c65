"""``monai-fss fit``: from a support to a saved prototype."""

import os
from pathlib import Path

import torch

from monai_fss.inference.bundle import load_network
from monai_fss.inference.prototype_file import check_writable, is_other_file
from monai_fss.inference.support import Support, SupportSet, load_support
from monai_fss.inference.support_labels import Labels
from monai_fss.io.ledger import unused_path
from monai_fss.training import finetune as tuning


def fit(
    support: Support,
    output: str | os.PathLike[str],
    finetune: bool = False,
    labels: Labels = None,
    encoder_weights: str | Path | None = None,
    overwrite: bool = False,
    device: str | torch.device | None = None,
) -> SupportSet:
    """Save the prototype of ``support`` as ``output``.

    Args:
        finetune: also fine-tune the decoder, and save it if it wins on supports left out.
        overwrite: also replace a file that is not a saved prototype. It stays beside ``output``, as a ``.bak`` file.
        device: by default a GPU if there is one.
    """
    output = Path(output).expanduser()
    check_writable(output, overwrite)
    supports = load_support(load_network(encoder_weights, device), support, labels)
    notes = [str(tuning.finetune(supports))] if finetune else []
    if is_other_file(output):
        backup = output.rename(unused_path(lambda stamp: Path(f"{output}.{stamp}.bak")))
        notes.append(f"Your own {output.name}: moved to {backup}")
    supports.save(output)
    supports.notes += notes
    return supports
