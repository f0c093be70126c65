from pathlib import Path

import pytest
from PIL import Image

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the public data sets are not in ../shared/data")
    return SHARED_DATA


@pytest.fixture(scope="session")
def samples(tmp_path_factory):
    """Generated skin images, laid out as the docs' examples expect. Read only."""
    from monai_fss.training.synthetic.skin import lesion_image

    root = tmp_path_factory.mktemp("samples")
    pairs = [(f"images/lesion_{n}.jpg", f"truth/lesion_{n}.png") for n in range(6)]
    pairs += [(f"support/images/support_{n}.png", f"support/masks/support_{n}.png") for n in range(3)]
    pairs += [("a.png", "a_mask.png"), ("b.png", None), ("c.jpg", None)]
    for seed, names in enumerate(pairs):
        pixels, mask = lesion_image(seed, (192, 256))
        for name, picture in zip(names, (Image.fromarray(pixels), Image.fromarray(mask).convert("L")), strict=True):
            if name:
                (root / name).parent.mkdir(parents=True, exist_ok=True)
                picture.save(root / name, quality=92)
    return root


@pytest.fixture(scope="session")
def network():
    """The shipped network, on the CPU. Copy it before changing it."""
    from monai_fss.inference.bundle import load_network

    return load_network(device="cpu")
