"""The calls that ``train.json`` makes around MONAI's trainer."""

from pathlib import Path
from typing import Any

import torch
from monai.utils import set_determinism
from torch import Tensor, nn

from monai_fss.errors import InputError
from monai_fss.io.atomic import atomic_write
from monai_fss.run.processes import is_first_process


def seed_all(seed: int) -> None:
    """Seed as MONAI does, but leave cuDNN its quick kernels: the repeatable ones are far slower here."""
    set_determinism(seed)
    torch.backends.cudnn.deterministic, torch.backends.cudnn.benchmark = False, True


def new_file(path: Path, overwrite: bool) -> Path:
    """Return ``path``, after making sure that hours of work will not end in replacing someone's weights."""
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists: choose another output_dir, or pass --overwrite true")
    return path


def save_model(network: nn.Module, prototype: nn.Module, path: Path, shortcut: nn.Module | None = None) -> None:
    """Write the network with that prototype and any shortcut for it, as the bundle's ``models/model.pt``."""
    network.prototype = prototype
    if shortcut is not None:
        network.distilled = shortcut
    if is_first_process():
        with atomic_write(path) as temporary, temporary.open("wb") as file:
            torch.save({name: tensor.cpu().contiguous() for name, tensor in network.state_dict().items()}, file)


def as_drawn(batch: tuple[Any, Tensor], *_: Any, **__: Any) -> tuple[Any, Tensor]:
    """A trainer's ``prepare_batch`` for batches that are made on the device."""
    inputs, targets = batch
    return inputs, targets
