"""The saved prototype: a safetensors file of sums, with no code, no image and no file name in it."""

import json
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from monai_fss.data.atomic import atomic_write
from monai_fss.errors import InputError
from monai_fss.inference.support_sums import LabelledSums, nest, unnest

PROTOTYPE = "monai-fss prototype"
VERSION = 2


@dataclass(frozen=True, eq=False)
class SavedPrototype:
    """What ``monai-fss fit`` writes.

    Attributes:
        sums: of all its supports, with the built-in prototype's share if they added to that.
        names: of its labels, in the order of ``sums.values``.
        backbone: the encoder that the sums are of.
        decoder: the weights of a fine-tuned decoder, or nothing.
        unannotated: whether the spectral step found all its objects. Version 1 did not record that.
        built_in_weight: how many of its images the built-in prototype stands for; 0 in files from before release 0.3.
    """

    sums: LabelledSums
    names: list[str]
    backbone: str
    decoder: dict[str, Tensor]
    unannotated: bool
    built_in_weight: float

    def write(self, path: Path) -> None:
        """Write it whole or not at all."""
        tensors = self.sums.to_tensors() | nest("decoder", self.decoder)
        header = {"names": self.names, "backbone": self.backbone, "unannotated": self.unannotated}
        write_tensors(path, PROTOTYPE, tensors, {**header, "built_in_weight": self.built_in_weight})

    @classmethod
    def read(cls, path: Path) -> "SavedPrototype":
        """Read a file of this release or of an earlier one."""
        tensors, header = read_tensors(path, PROTOTYPE)
        try:
            sums = LabelledSums.from_tensors(tensors)
            names = [str(name) for _, name in zip(sums.values, header["names"], strict=True)]
            later_keys = bool(header.get("unannotated")), float(header.get("built_in_weight", 0))
            return cls(sums, names, header["backbone"], unnest("decoder", tensors), *later_keys)
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{path}: the saved prototype is damaged") from error


def check_writable(path: Path, overwrite: bool = False) -> None:
    """Refuse, before any work, a path that cannot be written or that holds something other than a saved prototype."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder; name a file for the prototype")
    if path.exists() and not overwrite:
        try:
            read_tensors(path, PROTOTYPE)
        except InputError as error:
            raise InputError(f"{path}: exists and is not a saved prototype; --overwrite replaces it") from error
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{path}: cannot be written")


def write_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    """Write tensors under a JSON header that says what they are, and in which version."""
    plain = {name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
    with atomic_write(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(plain, {kind: json.dumps({"version": VERSION, **header})}))


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Undo `write_tensors`."""
    try:
        with safe_open(path, "pt") as file:
            header = json.loads(file.metadata()[kind])
            is_newer = header["version"] > VERSION
            # Copies, because the file is mapped and may be replaced while they are in use.
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: is not a {kind} file, or is cut off") from error
    if is_newer:
        raise InputError(f"{path}: was saved by a later release of monai-fss; upgrade to read it")
    if not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"{path}: the {kind} file is damaged")
    return tensors, header
