"""The files behind the viewer."""

import base64
import io
import json

import nibabel
import numpy as np
import pytest
from imagecodecs import png_encode
from PIL import Image

from monai_fss.io.folders.sources import Source, as_source, find_images
from monai_fss.io.images.reading import read_geometry, read_image
from monai_fss.report import pictures, save_thumbnail
from monai_fss.report.overlays import has_overlay, label_colour, overlay_name, read_thumbnail
from monai_fss.report.page import searched_folder
from monai_fss.report.pictures import browser_shows, fiedler_colours
from tests.io.builders import exif
from tests.masks import picture

GREY = np.full((1, 224, 224, 1), 60, np.uint8)
XMP = b'<x:xmpmeta><rdf:Description tiff:Orientation="3"/></x:xmpmeta>'


def decoded(data_url):
    return picture(io.BytesIO(base64.b64decode(data_url.partition(",")[2])))


def detail(output, key):
    return json.loads((output / f"{overlay_name(key)}.detail.js").read_text().partition("=")[2])


def test_a_volume_opens_at_its_fullest_slice_and_keeps_every_mask_exactly(tmp_path):
    mask = np.zeros((4, 300, 260), np.uint16)
    mask[1, :9, :9], mask[3, 50:90, 60:], mask[3, -1, -1] = 7, 300, 7
    save_thumbnail(
        tmp_path, "v", GREY * np.arange(4, dtype=np.uint8)[:, None, None, None], mask, None, {300: "a", 7: "b"}
    )
    thumbnail, slices = read_thumbnail(tmp_path, "v"), detail(tmp_path, "v")["slices"]
    assert thumbnail["first"] == 3 and decoded(thumbnail["picture"]).mean() == pytest.approx(180, abs=2)
    assert [decoded(each["picture"]).mean() for each in slices] == pytest.approx([0, 60, 120, 180], abs=2)
    places = [np.repeat(runs["labels"], runs["lengths"]) for each in slices for runs in each["masks"]]
    assert np.array_equal(np.take([0, 300, 7], places).reshape(mask.shape), mask)


def test_a_very_large_picture_is_reduced_and_its_outline_stays_on_it(tmp_path):
    mask = np.zeros((1, 40, 9000), np.uint8)
    mask[..., 6000:7500] = 255
    save_thumbnail(tmp_path, "a", mask[..., None], mask)
    ((copy, (runs,)),) = (each.values() for each in detail(tmp_path, "a")["slices"])
    for line, most in (
        (decoded(copy)[0] > 128, 1536),
        (np.repeat(runs["labels"], runs["lengths"])[: runs["width"]], 4096),
    ):
        assert most // 2 < len(line) <= most
        assert np.flatnonzero(line)[[0, -1]] / len(line) == pytest.approx([6 / 9, 7.5 / 9], abs=0.001)


def test_a_thumbnail_that_was_cut_off_counts_as_missing(tmp_path):
    save_thumbnail(tmp_path, "a", GREY, GREY[..., 0])
    assert has_overlay(tmp_path, "a")
    (path,) = tmp_path.glob("report_files/*.thumbnail.js")
    path.write_bytes(path.read_bytes()[:-5])
    assert not has_overlay(tmp_path, "a")


@pytest.mark.parametrize(
    ("name", "mode", "options", "expected"),
    [
        ("a.jpg", "RGB", {}, True),
        ("a.jpg", "RGB", {"exif": exif(6)}, True),
        ("a.bmp", "RGB", {}, True),
        ("a.png", "L", {}, True),
        ("a.jpg", "RGB", {"xmp": XMP}, False),
        ("a.webp", "RGB", {"exif": exif(3)}, False),
        ("a.jpg", "CMYK", {}, False),
        ("a.png", "I;16", {}, False),
        ("a.tif", "RGB", {}, False),
        ("caf\udce9.jpg", "RGB", {}, False),
    ],
)
def test_only_files_that_a_browser_shows_as_they_were_read_are_linked(tmp_path, name, mode, options, expected):
    Image.new(mode, (40, 30)).save(tmp_path / name, **options)
    assert browser_shows(as_source(tmp_path / name), read_geometry(tmp_path / name)) == expected


def test_deep_colour_is_not_linked(tmp_path):
    (path := tmp_path / "a.png").write_bytes(png_encode(np.full((30, 40, 3), 4000, np.uint16)))
    assert not browser_shows(as_source(path), read_geometry(path))


@pytest.mark.parametrize(
    ("name", "file"),
    [("a/a/x.jpg", "a/a/x.jpg"), ("p/ct", "p/ct/1.dcm"), ("p/series_2", "p/1.dcm"), ("series_2", "1.dcm")],
)
def test_the_input_folder_is_found_from_any_source(tmp_path, name, file):
    assert searched_folder(Source(name, (tmp_path / file,))) == tmp_path


def test_each_label_has_a_colour_of_its_own():
    assert len(set(map(label_colour, range(255)))) == 255


def test_a_fiedler_map_shows_the_sign_of_small_values():
    (_, (red, _, blue)), ((other_red, _, other_blue), _) = fiedler_colours(np.array([[1, 0.01], [-0.01, 0]])).tolist()
    assert red > blue + 20
    assert other_blue > other_red + 20


@pytest.mark.parametrize(("room", "side"), [(500, 400), (380, 380), (350, 224)])
def test_a_long_volumes_copy_is_shrunk_and_a_very_long_one_is_not_read_again(tmp_path, monkeypatch, room, side):
    nibabel.save(nibabel.Nifti1Image(np.ones((400, 400, 5), np.int16), np.eye(4)), tmp_path / "a.nii")
    (source,) = find_images(tmp_path).sources
    monkeypatch.setattr(pictures, "MOST_VOXELS", 5 * room**2)
    backdrop = pictures.result_backdrop(source, read_image(source, 224), 1536, is_quick=False, is_ok=True)
    assert backdrop.pixels.shape == (5, side, side, 1)
