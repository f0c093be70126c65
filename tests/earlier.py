"""What earlier releases shipped, and what their own code answered."""

import io
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch.nn import functional as F

HERE = Path(__file__).parent
# A narrow decoder with random weights, some evidence and its logits, all written by release 0.1.0.
FIRST_DECODER = HERE / "networks" / "decoder_0.1.safetensors"
MODEL_BLOBS = {
    "0.1": "2edcf599a061df9a3620b6583d38101087c772b4",
    "0.2": "4eb712758939a3e3e74a7912feb68d7bbf9c7794",
    "0.3": "4df8397e0d8c785d9be46fb2d24eaf1514069f03",
}


def shipped_weights(release):
    """That release's model.pt, from the repository's history."""
    shown = subprocess.run(["git", "-C", HERE, "cat-file", "blob", MODEL_BLOBS[release]], capture_output=True)
    if shown.returncode:
        pytest.skip("this checkout has no history")
    return torch.load(io.BytesIO(shown.stdout))


def scene():
    """A dark spot on a gradient, drawn with no random number."""
    rows, columns = np.indices((224, 224))
    pixels = np.stack([200 - rows // 8, 160 + columns // 8, 140 + rows * columns % 7])
    pixels[:, np.hypot(rows - 100, 0.8 * (columns - 120)) < 50] //= 3
    return torch.from_numpy(pixels.astype(np.uint8))[None]


def assert_logits_of_release_0_3(logits, name):
    """Its logits for `scene` were enlarged to 224 pixels, and are stored as means of 8 x 8."""
    expected = load_file(HERE / "logits_0.3.safetensors")[name]
    torch.testing.assert_close(F.avg_pool2d(logits, 8), expected, atol=5e-3, rtol=1e-3)
