"""The README's picture: generated skin images, outlined by the built-in prototype."""

import io
from pathlib import Path

import numpy as np
from PIL import Image

from monai_fss import Segmenter
from monai_fss.report.thumbnails import outlined
from monai_fss.training.synthetic.skin import lesion_image

PICTURE = Path(__file__).parents[1] / "docs" / "demo.jpg"


def main() -> None:
    segmenter = Segmenter()
    images = [lesion_image(seed, (384, 512))[0] for seed in range(4)]
    tiles = [np.asarray(Image.open(io.BytesIO(outlined(image, segmenter(image).mask)))) for image in images]
    framed = [np.pad(tile, ((0, 0), (2, 2), (0, 0)), constant_values=255) for tile in tiles]
    Image.fromarray(np.hstack(framed)).save(PICTURE, quality=90, subsampling=0)


if __name__ == "__main__":
    main()
