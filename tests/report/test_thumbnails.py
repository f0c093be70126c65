import io

import numpy as np
import pytest
from PIL import Image, ImageColor

from monai_fss.report.thumbnails import (
    LABEL_COLOURS,
    PREDICTION_COLOUR,
    TRUTH_COLOUR,
    fiedler_picture,
    outlined,
    save_comparison,
    save_thumbnail,
    thumbnail_name,
)
from tests.masks import picture

GREY = np.full((1, 224, 224, 1), 60, np.uint8)


def extent(pixels, colour):
    """Top, bottom, left and right of what was drawn in a colour."""
    rows, columns = np.nonzero(np.abs(pixels - np.array(ImageColor.getrgb(colour))).max(axis=-1) < 70)
    return rows.min(), rows.max() + 1, columns.min(), columns.max() + 1


def test_each_label_is_outlined_in_place_and_in_proportion():
    mask = np.zeros((224, 896), np.uint8)
    mask[20:100, 80:400], mask[120:200, 480:800] = 255, 128
    pixels = picture(io.BytesIO(outlined(GREY[0], mask, (1, 2, 1), {255: "a", 128: "b"})))
    assert pixels.shape == (112, 224, 3)
    assert extent(pixels, LABEL_COLOURS[0]) == (10, 50, 20, 100)
    assert extent(pixels, LABEL_COLOURS[1]) == (60, 100, 120, 200)


def test_a_volume_shows_its_fullest_slice(tmp_path):
    mask = np.zeros((4, 224, 224), np.uint8)
    mask[1, :9, :9] = mask[3, 50:90, 60:80] = 1
    save_thumbnail(tmp_path, "v", GREY * np.arange(4, dtype=np.uint8)[:, None, None, None], mask)
    pixels = picture(tmp_path / thumbnail_name("v"))
    assert extent(pixels, PREDICTION_COLOUR) == (50, 90, 60, 80)
    assert pixels[200, 200] == pytest.approx([180] * 3, abs=2)


@pytest.mark.parametrize("pixels", [GREY, None])
def test_a_comparison_shows_both_outlines(tmp_path, pixels):
    predicted, true = np.zeros((2, 1, 224, 224), bool)
    predicted[0, 10:50, 10:50] = true[0, 100:150, 90:200] = True
    save_comparison(tmp_path, "a", pixels, predicted, true)
    drawn = picture(tmp_path / thumbnail_name("a"))
    assert (extent(drawn, PREDICTION_COLOUR), extent(drawn, TRUTH_COLOUR)) == ((10, 50, 10, 50), (100, 150, 90, 200))


def test_a_fiedler_map_shows_the_sign_of_small_values():
    with Image.open(io.BytesIO(fiedler_picture(np.array([[1.0, 0.01], [-0.01, 0.0]]), (50, 50)))) as image:
        (red, _, blue), (other_red, _, other_blue) = image.getpixel((170, 50)), image.getpixel((50, 170))
    assert red > blue + 20
    assert other_blue > other_red + 20
