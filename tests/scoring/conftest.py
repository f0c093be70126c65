import csv

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def save(tmp_path):
    """Writes {name: array} into a folder of tmp_path, and returns the folder."""

    def save(folder, masks):
        for name, mask in masks.items():
            (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.asarray(mask, np.uint8)).save(tmp_path / folder / name)
        return tmp_path / folder

    return save


@pytest.fixture
def rows(tmp_path):
    """Reads tmp_path/out/metrics.csv without the product's reader."""

    def rows():
        with (tmp_path / "out/metrics.csv").open(newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))

    return rows
