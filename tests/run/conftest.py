import csv
import shutil

import numpy as np
import pytest
from PIL import Image

from monai_fss.cli import main
from tests.masks import picture


def correct(path, save_as=None, rows=10):
    """Replace a mask by a box of 30 columns, as a person might, and return the file's bytes."""
    mask = np.zeros_like(picture(path))
    mask[10 : 10 + rows, 30:60] = 255
    Image.fromarray(mask).save(save_as or path)
    return (save_as or path).read_bytes()


class Run:
    """Three images, an output folder, and ``monai-fss segment`` between them."""

    def __init__(self, root, samples, capsys):
        self.images, self.output, self._capsys = root / "in", root / "out", capsys
        self.images.mkdir()
        for number in range(3):
            shutil.copy(samples / f"images/lesion_{number}.jpg", self.images / f"{number}.jpg")

    def __call__(self, *options):
        status = main(["segment", str(self.images), "--output", str(self.output), *map(str, options)])
        self.printed, self.errors = self._capsys.readouterr()
        return status

    @property
    def rows(self):
        with (self.output / "results.csv").open(encoding="utf-8-sig", newline="") as file:
            return {row["image"]: row for row in csv.DictReader(file)}

    @property
    def masks(self):
        return sorted(path.name for path in self.mask("").iterdir())

    def backups(self, name):
        return [path.read_bytes() for path in sorted(self.output.glob(f"backups/*/{name}"))]

    def mask(self, name):
        return self.output / "masks" / name


@pytest.fixture
def segment(tmp_path, samples, capsys):
    return Run(tmp_path, samples, capsys)
