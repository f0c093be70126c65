"""What a run tells the user about its support."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch.nn import functional as F

from monai_fss.errors import some_of
from monai_fss.support.masks import box_engine
from monai_fss.support.selection import Record
from monai_fss.support.support import Support

_ORIGINS = {"mask": "with a mask", "boxes": "with boxes", "found": "cut by the spectral step"}
_MOST_VOLUMES = 10


@dataclass(frozen=True, eq=False)
class Example:
    """A support as the report shows it: (h, w, C) uint8 pixels, the (h, w) mask used, and any Fiedler map.

    One that came with a mask has its `Support.digest`, by which the report knows it when it reads it again in full.
    """

    name: str
    thumbnail: np.ndarray
    mask: np.ndarray
    fiedler: np.ndarray | None
    kept: bool
    note: str
    digest: str = ""

    @classmethod
    def of(cls, name: str, support: Support) -> Self:
        """Show the slice with the most object in it, at half its size."""
        images, masks = support.tensors()
        index = int((masks > 0).sum((1, 2, 3)).argmax())
        thumbnail = F.avg_pool2d(images[index].float(), 2).byte().permute(1, 2, 0).numpy()
        fiedler = None if support.fiedler is None else support.fiedler[index]
        digest = support.digest if support.origin == "mask" else ""
        return cls(name, thumbnail, masks[index, 0, ::2, ::2].numpy().copy(), fiedler, True, support.note, digest)


def describe(records: Mapping[str, Record], left_out: Mapping[str, str], labels: Mapping[int, str]) -> list[str]:
    """Say what was read, how each volume's mask was understood, and which supports were left out."""
    kept = {name: record for name, record in records.items() if name not in left_out}
    kinds = Counter(
        _ORIGINS.get(record.origin, "doubtful") if record.values else "with no object" for record in kept.values()
    )
    notes = [f"Supports: {', '.join(f'{count} {kind}' for kind, count in kinds.items())}."] if kept else []
    if _ORIGINS["boxes"] in kinds:
        notes.append(f"The objects in the boxes were outlined by {box_engine()}.")
    if len(labels) > 1:
        notes.append(f"Labels: {', '.join(f'{value}={name}' for value, name in labels.items())}.")
    volumes = [f"{name}: {record.note}." for name, record in kept.items() if record.note]
    notes += volumes[:_MOST_VOLUMES]
    if len(volumes) > _MOST_VOLUMES:
        notes.append(f"{len(volumes) - _MOST_VOLUMES} more volumes were read by the same rule.")
    for reason in dict.fromkeys(left_out.values()):
        names = [name for name in left_out if left_out[name] == reason]
        notes.append(f"Left out, because {reason}: {some_of(names, 50)}.")
    if "doubtful" in kinds:
        notes.append(
            "Every spectral mask is doubtful, so those serve. Check them in the report; boxes or masks do better."
        )
    return notes
