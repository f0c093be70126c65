"""``monai-fss fit``: from a support to a saved prototype."""

import os
from pathlib import Path

from monai_fss.inference.bundle import load_network
from monai_fss.inference.prototype_file import check_writable
from monai_fss.inference.support import Support, SupportSet, load_support
from monai_fss.inference.support_labels import Labels
from monai_fss.training import finetune as tuning


def fit(
    support: Support,
    output: str | os.PathLike[str],
    finetune: bool = False,
    labels: Labels = None,
    encoder_weights: str | Path | None = None,
    overwrite: bool = False,
) -> SupportSet:
    """Save the prototype of ``support`` as ``output``.

    Args:
        finetune: also fine-tune the decoder, and save it if it wins on supports left out.
        overwrite: also replace a file that is not a saved prototype.
    """
    output = Path(output).expanduser()
    check_writable(output, overwrite)
    supports = load_support(load_network(encoder_weights), support, labels)
    verdict = [str(tuning.finetune(supports))] if finetune else []
    supports.save(output)
    supports.notes += verdict
    return supports
