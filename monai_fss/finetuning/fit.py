"""``monai-fss fit``: from a support to a saved prototype."""

import os
from pathlib import Path

from monai_fss.finetuning import finetune as tuning
from monai_fss.inference.left_out import check_supports
from monai_fss.io.ledger import unused_path
from monai_fss.networks.segnet import FewShotSegNet
from monai_fss.support.labels import Labels
from monai_fss.support.prototype_file import check_writable, is_other_file
from monai_fss.support.support_set import Supports, SupportSet, load_support


def fit(
    network: FewShotSegNet,
    support: Supports,
    output: str | os.PathLike[str],
    finetune: bool = False,
    labels: Labels = None,
    overwrite: bool = False,
) -> SupportSet:
    """Save the prototype of ``support`` as ``output``.

    Args:
        finetune: also train a head on the supports, and save it if it wins on what was left out.
        overwrite: also replace a file that is not a saved prototype. It stays beside ``output``, as a ``.bak`` file.
    """
    output = Path(output).expanduser()
    check_writable(output, overwrite)
    supports = load_support(network, support, labels)
    supports.checker = check_supports
    notes = [check.note(supports.labels), *check.warnings] if (check := supports.check) else []
    notes += [str(tuning.finetune(supports))] if finetune else []
    if is_other_file(output):
        backup = output.rename(unused_path(lambda stamp: Path(f"{output}.{stamp}.bak")))
        notes.append(f"Your own {output.name}: moved to {backup}")
    supports.save(output)
    supports.notes += notes
    return supports
