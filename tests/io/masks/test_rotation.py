"""Masks of photographs with an EXIF orientation."""

import numpy as np
import pytest
from PIL import Image, ImageOps

from monai_fss.data import Ledger, read_geometry, read_mask, write_mask
from monai_fss.errors import InputError
from tests.io.builders import blob, exif, photograph, save

STORED = np.triu(blob(48, 48), -5) * np.uint8(255)


def as_shown(stored, orientation):
    image = Image.fromarray(stored)
    image.getexif()[0x0112] = orientation
    return np.array(ImageOps.exif_transpose(image))


@pytest.mark.parametrize("suffix", [".jpg", ".tif"])
@pytest.mark.parametrize("width", [48, 40])
@pytest.mark.parametrize("orientation", range(2, 9))
def test_a_mask_is_turned_only_where_something_tells(tmp_path, suffix, width, orientation):
    geometry = read_geometry(save(tmp_path / f"a{suffix}", photograph(48, width), exif=exif(orientation)))
    stored = STORED[:, :width]
    upright = as_shown(stored, orientation)
    told = [
        save(tmp_path / "same tag.png", stored, exif=exif(orientation)),
        save(tmp_path / "same tag.tif", stored, exif=exif(orientation)),
        save(tmp_path / "tagged upright.png", upright, exif=exif(1)),
    ]
    for name in ("written.png", "written.nii.gz"):
        write_mask(upright[None], geometry, tmp_path / name)
        told.append(tmp_path / name)
    assert np.array_equal(Image.open(tmp_path / "written.png"), upright)
    bare = [save(tmp_path / "stored.png", stored), save(tmp_path / "upright.tif", upright, exif=exif(1))]
    for path in told + bare:
        if path in told or upright.shape != stored.shape:
            assert np.array_equal(read_mask(path, geometry)[0], upright)
        else:
            with pytest.raises(InputError, match=f"ambiguous.*-Orientation={orientation}"):
                read_mask(path, geometry)


def test_a_mask_that_is_the_same_either_way_is_not_ambiguous(tmp_path):
    geometry = read_geometry(save(tmp_path / "a.jpg", photograph(48, 48), exif=exif(3)))
    for mask in (0 * STORED, STORED | STORED[::-1, ::-1]):
        assert np.array_equal(read_mask(save(tmp_path / "a.png", mask), geometry)[0], mask)


def test_a_mask_that_lost_its_comment_is_upright_where_we_wrote_it(tmp_path):
    geometry = read_geometry(save(tmp_path / "a.jpg", photograph(48, 48), exif=exif(3)))
    with Ledger(tmp_path / "out").write("masks/case/a.png") as path:
        write_mask(0 * STORED[None], geometry, path)
    corrected = save(tmp_path / "out/masks/case/a.png", STORED)
    (tmp_path / "link.png").symlink_to(corrected)
    submitted = save(tmp_path / "store/final/case/a.jpg.png", STORED)
    (tmp_path / "store/labels.json").write_text("{}")
    for path in (corrected, tmp_path / "link.png", submitted):
        assert np.array_equal(read_mask(path, geometry)[0], STORED)
    with pytest.raises(InputError, match="ambiguous"):
        read_mask(save(tmp_path / "out/masks/a.png", STORED), geometry)
