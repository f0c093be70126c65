import csv
import shutil

import pytest

from monai_fss.cli import main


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

    def mask(self, name):
        return self.output / "masks" / name


@pytest.fixture
def segment(tmp_path, samples, capsys):
    return Run(tmp_path, samples, capsys)
