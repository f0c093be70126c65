"""The saved prototype: a safetensors file of sums, with no code, no image and no file name in it.

It holds the sums of the supports' features and pixels, the scale, the labels' names, the channels, the expected DSC and
any tuned head. Of complete volumes it also holds the mean mask on a coarse grid, and each label's size and side. These
are derived from the images, so they carry no guarantee of privacy, least of all with one or two supports.

A file from before version 4 has no scale and no pixel-level sums, so it sees each image whole. The expected DSC is that
of the prototype without its tuned head.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from monai_fss.digests import file_digest
from monai_fss.errors import InputError
from monai_fss.io.atomic import atomic_write
from monai_fss.io.channels import Channels, shared_channels
from monai_fss.io.formats import format_by_content
from monai_fss.networks.sums import SupportSums
from monai_fss.networks.weights import nest, unnest
from monai_fss.support.check import SupportCheck

PROTOTYPE = "monai-fss prototype"
VERSION = 5
FIRST_WITH_CHECKSUM = 3
_BESIDE_SUMS = ("values", "shapes")  # stored without the prefix of the other sums
_ROUNDING = 1e-4  # of a support's weight: more than half precision leaves, and a tenth of the regression's penalty


@dataclass(frozen=True, eq=False)
class SavedPrototype:
    """What ``monai-fss fit`` writes.

    Attributes:
        sums: of all its supports, with the built-in prototype's share if they added to that.
        names: of its labels, in the order of ``sums.values``.
        backbone: the encoder that the sums are of.
        decoder: the weights of a decoder that a release before 0.5 fine-tuned, or nothing.
        unannotated: whether the spectral step found all its objects. Version 1 did not record that.
        built_in_weight: how many of its images the built-in prototype stands for; 0 in files from before release 0.3.
        defers: whether the built-in prototype answers for the images that are more like its own.
        pixel_weights: a digest of the weights that made its pixel-level sums. Files before version 4 have neither.
        channels: those of its supports. Files before version 4 were made from grey or colour images.
        tuned: the weights of a `TunedHead`, or nothing. Files before version 5 have none.
        check: how well its supports segmented each other, if that was found out. Likewise.
        lacking: the labels that some of them did not show. Likewise.
        digest: of the file that it was read from.
    """

    sums: SupportSums
    names: list[str]
    backbone: str
    decoder: dict[str, Tensor]
    unannotated: bool
    built_in_weight: float
    defers: bool = False
    pixel_weights: str = ""
    channels: Channels = ()
    tuned: dict[str, Tensor] = field(default_factory=dict)
    check: SupportCheck | None = None
    lacking: tuple[int, ...] = ()
    digest: str = ""

    @property
    def labels(self) -> dict[int, str]:
        """Each label's value and name."""
        return dict(zip(self.sums.values, self.names, strict=True))

    def __add__(self, other: SavedPrototype) -> SavedPrototype:
        return replace(
            other,
            sums=self.sums + other.sums,
            names=list((self.labels | other.labels).values()),
            unannotated=self.unannotated and other.unannotated,
            built_in_weight=self.built_in_weight + other.built_in_weight,
            defers=self.defers or other.defers,
            channels=shared_channels([self.channels, other.channels]) or (),
            check=None,
            lacking=self.lacking + other.lacking,
            digest=self.digest + other.digest,
        )

    def write(self, path: Path) -> None:
        """Write it whole or not at all."""
        sums = self.sums.to_tensors()
        tensors = {"values": sums.pop("values"), "shapes": sums.pop("shapes", torch.zeros(len(self.names), 1, 1, 1))}
        tensors |= nest("sums", sums) | nest("decoder", self.decoder) | nest("tuned", self.tuned)
        keys = ("names", "backbone", "unannotated", "built_in_weight", "defers", "pixel_weights", "channels")
        header = {key: getattr(self, key) for key in (*keys, "lacking")}
        write_tensors(path, PROTOTYPE, tensors, header | {"check": self.check and self.check.to_json()})

    @classmethod
    def read(cls, path: Path) -> SavedPrototype:
        """Read a file of this release or of an earlier one."""
        tensors, header = read_tensors(path, PROTOTYPE)
        try:
            sums = SupportSums.from_tensors(unnest("sums", tensors) | {name: tensors[name] for name in _BESIDE_SUMS})
            if header["version"] < FIRST_WITH_CHECKSUM and not _could_be_sums(sums):
                raise ValueError("no tokens have these sums")
            names = [str(name) for _, name in zip(sums.values, header["names"], strict=True)]
            kinds = {"unannotated": bool, "built_in_weight": float, "defers": bool, "pixel_weights": str}
            later_keys = {key: kind(header.get(key, kind())) for key, kind in kinds.items()}
            later_keys["channels"] = tuple(map(str, header.get("channels", ())))
            later_keys["lacking"] = tuple(map(int, header.get("lacking", ())))
            later_keys["tuned"] = unnest("tuned", tensors)
            later_keys["check"] = SupportCheck.from_json(header["check"]) if header.get("check") else None
            decoder = unnest("decoder", tensors)
            return cls(sums, names, header["backbone"], decoder, **later_keys, digest=file_digest(path))
        except (KeyError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f"{path}: the saved prototype is damaged") from error


def check_writable(path: Path, overwrite: bool = False) -> None:
    """Refuse, before any work, a path that cannot be written or that holds something other than a saved prototype."""
    if path.is_dir():
        raise InputError(f"{path}: is a folder; name a file for the prototype")
    if is_other_file(path):
        if format_by_content(path):  # a backup of it would be taken for one more image
            raise InputError(f"{path}: is an image or a mask; name another file for the prototype")
        if not overwrite:
            raise InputError(f"{path}: is damaged, or is not a saved prototype; --overwrite moves it aside")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"{path}: cannot be written")


def is_other_file(path: Path) -> bool:
    """Say whether something other than a whole saved prototype lies at ``path``."""
    try:
        read_tensors(path, PROTOTYPE)
    except InputError:
        return path.exists()
    return False


def write_tensors(path: Path, kind: str, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    """Write tensors under a JSON header that says what they are, and in which version, with a checksum of both."""
    plain = {name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
    text = json.dumps({"version": VERSION, **header})
    with atomic_write(path) as temporary:
        temporary.write_bytes(safetensors.torch.save(plain, {kind: text, "sha256": _checksum(text, plain)}))


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Undo `write_tensors`."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata()
            header = json.loads(metadata[kind])
            is_newer = header["version"] > VERSION
            # Copies, because the file is mapped and may be replaced while they are in use.
            tensors = {name: file.get_tensor(name).clone() for name in list(file.keys())}
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InputError(f"{path}: is not a {kind} file, or is damaged or cut off") from error
    if is_newer:
        raise InputError(f"{path}: was saved by a later release of monai-fss; upgrade to read it")
    has_checksum = header["version"] >= FIRST_WITH_CHECKSUM or "sha256" in metadata
    is_changed = has_checksum and metadata.get("sha256") != _checksum(metadata[kind], tensors)
    if is_changed or not all(tensor.isfinite().all() for tensor in tensors.values()):
        raise InputError(f"{path}: the {kind} file is damaged")
    return tensors, header


def _checksum(header: str, tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256(header.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}".encode())
        digest.update(tensor.detach().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _could_be_sums(sums: SupportSums) -> bool:
    """A check for files with no checksum: no regression on the tokens can explain more of a target than there is.

    The targets are the constant 1 and the masks' shares, whose squares sum to no more than they do themselves.
    """
    slack = _ROUNDING * sums.images
    root, failed = torch.linalg.cholesky_ex(sums.xx + slack * torch.eye(len(sums.x)))
    products = torch.cat([sums.x[None], sums.xy.flatten(0, 1)])
    explained = torch.linalg.solve_triangular(root, products.T, upper=False).square().sum(0)
    totals = torch.cat([sums.weight[None], sums.y.flatten()])
    return not failed and bool(((explained <= totals + slack) & (totals <= sums.images + slack)).all())
