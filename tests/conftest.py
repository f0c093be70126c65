import json
import shutil
from pathlib import Path

import nibabel
import numpy as np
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
    write_decathlon(root / "Task04_Hippocampus")
    return root


def write_decathlon(root):
    """Three small volumes of an off-centre ball in two parts, stored LPS."""
    x, y, z = np.indices((40, 48, 4))
    cases = [{"image": f"./imagesTr/case_{n}.nii.gz", "label": f"./labelsTr/case_{n}.nii.gz"} for n in range(3)]
    for seed, case in enumerate(cases):
        mask = ((np.hypot(x - 14 - seed, y - 28) < 9 + z) * (1 + (y > 28))).astype(np.uint8)
        voxels = np.random.default_rng(seed).normal(200 + 300.0 * mask, 10).astype(np.float32)
        for name, array in zip(case.values(), (voxels, mask), strict=True):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            nibabel.save(nibabel.Nifti1Image(array, np.diag([-1.0, -1, 4, 1])), root / name)
    labels = {"0": "background", "1": "anterior", "2": "posterior"}
    (root / "dataset.json").write_text(json.dumps({"labels": labels, "training": cases}))


@pytest.fixture(scope="session")
def skin_support(samples, tmp_path_factory):
    """A support that the built-in prototype cannot pass for: 1 is the skin, and 2 the lesion. Read only."""
    root = tmp_path_factory.mktemp("skin_support")
    shutil.copytree(samples / "support/images", root / "images")
    (root / "masks").mkdir()
    for mask in (samples / "support/masks").iterdir():
        Image.open(mask).point(lambda value: 1 + (value > 0)).save(root / "masks" / mask.name)
    return root


@pytest.fixture(scope="session")
def network():
    """The shipped network, on the CPU. Copy it before changing it."""
    from monai_fss.inference.bundle import load_network

    return load_network(device="cpu")
