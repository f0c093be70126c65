import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="session")
def fss1000(tmp_path_factory):
    """Four classes of six pale squares on noise, saved as FSS-1000 is: RGB masks of 0 and 1, a CRLF list."""
    root = tmp_path_factory.mktemp("fewshot_data")
    generator = np.random.default_rng(0)
    colours = {"abe's_fish": (230, 200, 200), "bus": (200, 230, 200), "cat": (200, 200, 230), "dog": (230, 230, 200)}
    for name, colour in colours.items():
        (root / name).mkdir()
        for number in range(1, 7):
            pixels = generator.integers(100, 130, (64, 64, 3), dtype=np.uint8)
            mask = np.zeros_like(pixels)
            y, x = generator.integers(6, 30, 2)
            pixels[y : y + 28, x : x + 28], mask[y : y + 28, x : x + 28] = colour, 1
            Image.fromarray(pixels).save(root / name / f"{number}.jpg")
            Image.fromarray(mask).save(root / name / f"{number}.png")
    (root / "test.txt").write_bytes(b"\xef\xbb\xbfabe's_fish\r\ndog \r\n\r\n")
    return root
