"""Truth that was drawn on the stored pixels of a photograph with an EXIF orientation."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from monai_fss.data import read_geometry, write_mask
from monai_fss.errors import InputError
from monai_fss.scoring import evaluate
from tests.io.builders import blob, exif, photograph, save


@pytest.mark.parametrize("has_images", [False, True])
@pytest.mark.parametrize("name", ["a.png", "a.nii.gz"])
@pytest.mark.parametrize(("orientation", "width", "size_tells"), [(6, 64, True), (6, 48, False), (3, 64, False)])
def test_it_is_turned_or_called_ambiguous(tmp_path, rows, orientation, width, size_tells, name, has_images):
    photo = save(tmp_path / "images/a.jpg", photograph(48, width), exif=exif(orientation))
    stored = blob(48, width) * np.uint8(255)
    upright = ImageOps.exif_transpose(Image.open(save(tmp_path / "tagged/a.png", stored, exif=exif(orientation))))
    write_mask(np.array(upright)[None], read_geometry(photo), tmp_path / "predicted" / name)
    save(tmp_path / "bare/a.png", stored)

    def dsc(truth):
        images = tmp_path / "images" if has_images else None
        evaluate(tmp_path / "predicted", tmp_path / truth, tmp_path / "out", images=images)
        return float(rows()[0]["dsc"])

    assert dsc("tagged") == 1
    if size_tells:
        assert dsc("bare") == 1
    else:
        with pytest.raises(InputError, match="is ambiguous"):
            dsc("bare")
