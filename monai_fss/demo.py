"""Generated images with their true masks, for the demo: skin lesions, cells, and an organ in a volume."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import nibabel
import numpy as np
from PIL import Image

from monai_fss.io.ledger import Ledger
from monai_fss.training.synthetic.cells import draw_cells
from monai_fss.training.synthetic.draws import Draws
from monai_fss.training.synthetic.organs import draw_organs
from monai_fss.training.synthetic.skin import lesion_image
from monai_fss.training.synthetic.textures import texture_bank

LESIONS, LESION_SIZE = 12, (384, 512)
CELL_PICTURES, CELL_SIZE = 4, 256
SLICES, SLICE_SIZE, VOXEL_MM = 16, 128, (2.5, 2.5, 5.0)
CELL_SEED, ORGAN_SEED = 11, 14  # most seeds give something too faint or odd to judge by eye

Sample = tuple[np.ndarray, np.ndarray]  # uint8 pixels and a bool mask: (H, W, 3) and (H, W), or both (D, H, W)


class Job(NamedTuple):
    """One part of the demo: what to tell the user, and the arguments of ``segment``."""

    title: str
    images: Path
    output: Path
    support: Path | None = None


def lesions() -> list[Sample]:
    """Moles on skin."""
    return [lesion_image(seed, LESION_SIZE) for seed in range(LESIONS)]


def cells() -> list[Sample]:
    """Pictures of two kinds of cell, with masks of one kind."""
    draw = Draws([CELL_PICTURES], CELL_SIZE, CELL_SEED)
    images, masks = draw_cells(draw, texture_bank(8, 256, 0, "cpu"), labels=1)
    return list(zip((255 * images).byte().permute(0, 2, 3, 1).numpy(), masks[:, 0].numpy() > 0.5, strict=True))


def organs() -> list[Sample]:
    """Two subjects' volumes, with masks of one organ."""
    heights = np.linspace(-1.4, 1.4, SLICES).tolist()  # the organ lies between -1 and 1
    draw = Draws([2 * SLICES], SLICE_SIZE, ORGAN_SEED, subjects=[0] * SLICES + [1] * SLICES, heights=2 * heights)
    images, masks = (part[:, 0].unflatten(0, (2, -1)) for part in draw_organs(draw, texture_bank(8, 256, 0, "cpu"), 1))
    return list(zip((255 * images).byte().numpy(), masks.numpy() > 0.5, strict=True))


def write_jobs(output: Path) -> Iterator[Job]:
    """Write each job's images and true masks into ``samples`` in its own output folder. Edited samples stay."""
    yield Job("Skin lesions, with no masks", _write(output, "samples", "lesion", lesions()) / "images", output)
    for name, title, (first, *others) in (
        ("cells", "Cells, from one labelled picture", cells()),
        ("organ", "An organ in a volume, from one labelled volume", organs()),
    ):
        folder = output / name
        support = _write(folder, "support", f"{name}_example", [first])
        yield Job(title, _write(folder, "samples", name, others) / "images", folder, support)


def _write(output: Path, folder: str, stem: str, samples: list[Sample]) -> Path:
    ledger = Ledger(output)
    for number, (pixels, mask) in enumerate(samples):
        suffixes = ("nii.gz", "nii.gz") if mask.ndim == 3 else ("jpg", "png")
        for part, array, suffix in zip(("images", "masks"), (pixels, mask), suffixes, strict=True):
            name = f"{folder}/{part}/{stem}_{number}.{suffix}"
            if ledger.is_intact(name) or not (output / name).exists():
                with ledger.write(name) as path:
                    _save(array, path)
    return output / folder


def _save(array: np.ndarray, path: Path) -> None:
    if path.suffix == ".gz":
        affine = np.diag([*np.multiply(VOXEL_MM, (-1, -1, 1)), 1])  # LPS: viewers show the slices as generated
        nibabel.save(nibabel.Nifti1Image(array.T.astype(np.uint8), affine), path)
    else:
        Image.fromarray(array).convert("L" if array.ndim == 2 else "RGB").save(path)
