"""Generated skin images with their true masks, for the demo."""

from pathlib import Path

from PIL import Image

from monai_fss.data.generated_skin import lesion_image
from monai_fss.data.ledger import Ledger

SIZE = (384, 512)


def write_samples(output: Path, count: int = 12) -> Path:
    """Write ``output/samples/images`` and ``output/samples/masks``, and return the first."""
    ledger = Ledger(output)
    for seed in range(count):
        pixels, mask = lesion_image(seed, SIZE)
        with ledger.write(f"samples/images/lesion_{seed}.jpg") as path:
            Image.fromarray(pixels).save(path)
        with ledger.write(f"samples/masks/lesion_{seed}.png") as path:
            Image.fromarray(mask).convert("L").save(path)
    return output / "samples" / "images"
