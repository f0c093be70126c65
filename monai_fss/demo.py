"""Generated skin images with their true masks, for the demo."""

from pathlib import Path

from PIL import Image

from monai_fss.io.ledger import Ledger
from monai_fss.training.synthetic.skin import lesion_image

SIZE = (384, 512)


def write_samples(output: Path, count: int = 12) -> Path:
    """Write ``output/samples/images`` and ``output/samples/masks``, and return the first. Edited samples stay."""
    ledger = Ledger(output)
    for seed in range(count):
        pixels, mask = lesion_image(seed, SIZE)
        pictures = {
            f"samples/images/lesion_{seed}.jpg": Image.fromarray(pixels),
            f"samples/masks/lesion_{seed}.png": Image.fromarray(mask).convert("L"),
        }
        for name, picture in pictures.items():
            if ledger.is_intact(name) or not (output / name).exists():
                with ledger.write(name) as path:
                    picture.save(path)
    return output / "samples" / "images"
