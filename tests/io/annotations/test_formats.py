"""What each format draws, against other programs and plain geometry."""

import base64
import io
import subprocess
import sys
from pathlib import Path

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK
from PIL import Image
from skimage.measure import points_in_poly

from monai_fss.data import find_masks, read_geometry, read_mask, write_mask
from monai_fss.errors import InputError
from monai_fss.io.masks.reading import read_named_mask
from tests.io.annotations import writers
from tests.io.annotations.writers import CT, label_map, outline, region, volume
from tests.io.builders import SAGITTAL, exif, photograph, save, save_series
from tests.label.remote_slicer import Slicer, needs_slicer

LIVER, TUMOUR = region("liver"), region("tumour")
BOTH = label_map({"liver": 1, "tumour": 2})
PIXELS = np.indices(CT.shape[1:])[::-1].reshape(2, -1).T  # (column, row)


def test_labelme_shapes(tmp_path):
    patch = io.BytesIO()
    Image.fromarray(np.eye(3, dtype=np.uint8)).save(patch, "PNG")
    shapes = [
        {"label": "a", "shape_type": "circle", "points": [[6, 7], [9, 11]]},
        {"label": "b", "points": [[14, 1], [22, 1], [14, 9]]},
        {
            "label": "c",
            "shape_type": "mask",
            "points": [[20, 16], [22, 18]],
            "mask": base64.b64encode(patch.getvalue()).decode(),
        },
        {"label": "_background_", "shape_type": "rectangle", "points": [[7, 8], [5, 6]]},
    ]
    (labels,), names = read_named_mask(writers.labelme_file(tmp_path / "a.json", shapes))
    assert names == {1: "a", 2: "b", 3: "c"}
    rows, columns = np.indices(labels.shape)
    distance, hole = np.hypot(rows - 7, columns - 6), (abs(rows - 7) <= 1) & (abs(columns - 6) <= 1)
    assert (labels[(distance <= 5) & ~hole] == 1).all()
    assert not (labels[(distance > 5.6) | hole] == 1).any()
    assert np.array_equal(labels == 2, (rows >= 1) & (columns >= 14) & (rows + columns <= 23))
    assert np.argwhere(labels == 3).tolist() == [[16, 20], [17, 21], [18, 22]]


@pytest.mark.parametrize(("kind", "count"), [("point", 1), ("line", 2), ("linestrip", 3), ("polygon", 2)])
def test_labelme_shapes_with_no_area_are_refused(tmp_path, kind, count):
    shape = {"label": "vessel", "shape_type": kind, "points": [[1, 2], [5, 6], [9, 2]][:count]}
    with pytest.raises(InputError, match=f"no area .{kind} 'vessel'"):
        read_mask(writers.labelme_file(tmp_path / "a.json", [shape]))


def test_labelme_draws_on_the_upright_photograph(tmp_path):
    image = save(tmp_path / "a.jpg", photograph(*CT.shape[1:]), exif=exif(3))
    path = writers.labelme_file(tmp_path / "a.json", [writers.rectangle("liver")])
    assert np.array_equal(read_mask(path, read_geometry(image))[0], LIVER[2])


def read_coco(tmp_path, *outlines):
    path = writers.coco_file(tmp_path / "coco.json", {"a.png": [("liver", each) for each in outlines]})
    return read_mask(find_masks(path).sources[0])[0] > 0


@pytest.mark.parametrize("seed", range(5))
def test_coco_run_lengths_come_back(tmp_path, seed):
    mask = np.random.default_rng(seed).random(CT.shape[1:]) < (0.01, 0.1, 0.5, 0.9, 0.99)[seed]
    edges = np.flatnonzero(np.diff(np.r_[False, mask.T.ravel()]))
    plain = {"size": mask.shape, "counts": np.diff([0, *edges, mask.size]).tolist()}
    assert np.array_equal(read_coco(tmp_path, plain), mask)
    assert np.array_equal(read_coco(tmp_path, writers.packed(mask), writers.coco_polygon("liver")), mask | LIVER[2])


@pytest.mark.parametrize(
    ("segmentation", "cause"),
    [
        ([], "a box but no outline"),
        ([[1, 2, 5, 6]], "no area"),
        ([[0, 0, 1e9, 0, 5, 5]], "far outside"),
        ({"size": [20, 24], "counts": [5, 5]}, "do not fill"),
        ({"size": [20, 24], "counts": "55"}, "do not fill"),
        (writers.packed(np.ones((5, 5))), "do not fill"),
    ],
)
def test_faulty_coco_objects_are_refused(tmp_path, segmentation, cause):
    with pytest.raises(InputError, match=f"an object in a.png .*{cause}"):
        read_coco(tmp_path, segmentation)


def test_voc_with_no_list_of_classes(tmp_path):
    labels = np.where(TUMOUR[2], 255, 2 * LIVER[2]).astype(np.uint8)
    writers.indexed(tmp_path / "SegmentationClass/indexed.png", labels)
    Image.open(tmp_path / "SegmentationClass/indexed.png").convert("RGB").save(tmp_path / "SegmentationClass/rgb.png")
    save(tmp_path / "SegmentationClass/grey.png", labels)
    save(tmp_path / "SegmentationClass/white.png", LIVER[2])
    writers.indexed(tmp_path / "SegmentationObject/instances.png", BOTH[2])
    masks = {mask.files[0].stem: read_mask(mask)[0] for mask in find_masks(tmp_path).sources}
    expected = dict.fromkeys(("indexed", "rgb", "grey"), 2 * LIVER[2]) | {"white": LIVER[2], "instances": BOTH[2] > 0}
    assert all(np.array_equal(masks[name], mask) for name, mask in expected.items())


def test_a_value_that_the_data_set_does_not_name_is_refused(tmp_path):
    writers.decathlon(tmp_path, labels={"background": 0, "liver": 7, "spleen": 8})
    with pytest.raises(InputError, match=r"case_1\.nii\.gz: holds the value 40"):
        read_mask(find_masks(tmp_path).sources[0])


@pytest.mark.parametrize(
    "series",
    [
        {},
        {"cosines": SAGITTAL},
        {"tilt": 0.3},
        {"heights": [0, 1, 2, 3, 6, 9, 12, 15]},
        {"cosines": (0.8, 0.6, 0, -0.6, 0.8, 0)},
    ],
)
def test_contours_fill_the_pixels_inside_them_and_leave_holes(tmp_path, series):
    files, generator = save_series(tmp_path / "ct", CT, **series), np.random.default_rng(0)
    angles, expected, contours = np.linspace(0, 2 * np.pi, 12, endpoint=False), np.zeros(CT.shape, bool), []
    for index in (1, 4, 7):
        for radii in (generator.uniform(6, 12, 12), generator.uniform(2, 4, 12)):
            points = (11.3, 9.4) + radii[:, None] * np.c_[np.cos(angles), np.sin(angles)]
            expected[index] ^= points_in_poly(PIXELS, points).reshape(CT.shape[1:])
            contours.append((index, points))
    geometry = read_geometry(tmp_path / "ct")
    labels, names = read_named_mask(writers.rtstruct_file(tmp_path / "rs.dcm", files, {"wall": contours}), geometry)
    assert names == {1: "wall"}
    assert np.array_equal(labels, geometry.upright(expected))


def test_contours_fit_a_converted_volume_and_no_other_series(tmp_path):
    files = save_series(tmp_path / "ct", CT)
    corners = {"tumour": writers.CORNERS["tumour"], "body": (0, 0, 23, 19)}
    regions = {name: [(index, outline(each)) for index in range(2, 6)] for name, each in corners.items()}
    path = writers.rtstruct_file(tmp_path / "rs.dcm", files, regions)
    turned = SimpleITK.DICOMOrient(SimpleITK.ReadImage(list(map(str, files))), "SAR")
    SimpleITK.WriteImage(turned, tmp_path / "ct.nii.gz")
    expected = (2 - TUMOUR) * TUMOUR.any(axis=(1, 2), keepdims=True)
    assert np.array_equal(read_mask(path, read_geometry(tmp_path / "ct.nii.gz")), expected)

    save_series(tmp_path / "other", CT, FrameOfReferenceUID="2.25.9")
    save_series(tmp_path / "short", CT[:4])
    faults = {"other": "another image", "short": "none of its image's slices", None: "need the DICOM series"}
    for folder, cause in faults.items():
        with pytest.raises(InputError, match=cause):
            read_mask(path, folder and read_geometry(tmp_path / folder))
    with pytest.raises(InputError, match="open contour"):
        read_mask(writers.rtstruct_file(path, files, regions, kind="OPEN_PLANAR"), read_geometry(tmp_path / "ct"))


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_a_label_maps_palette_is_no_label(tmp_path, dtype):
    colours = np.array([[0, 0, 0], [1, 0, 0], [0, 1, 0]], dtype) * np.iinfo(dtype).max
    palette = {"palette_color_lut_transformation": highdicom.PaletteColorLUTTransformation.from_combined_lut(colours)}
    path = writers.seg_file(tmp_path / "a.dcm", save_series(tmp_path / "ct", CT), BOTH, "ab", "LABELMAP", **palette)
    assert np.array_equal(read_mask(path, read_geometry(tmp_path / "ct")), BOTH)


@pytest.mark.parametrize("has_padding", [True, False])
@pytest.mark.parametrize("numbers", [(5, 1, 2), (2, 0, 1)])
def test_a_label_maps_background_need_not_be_zero(tmp_path, has_padding, numbers):
    path = writers.seg_file(tmp_path / "a.dcm", save_series(tmp_path / "ct", CT), BOTH, ("liver", "tumour"), "LABELMAP")
    content = pydicom.dcmread(path)
    content.PixelData = np.array(numbers, np.uint8)[content.pixel_array].tobytes()
    for segment in content.SegmentSequence:
        segment.SegmentNumber = numbers[segment.SegmentNumber]
    content.pop("PixelPaddingValue", None)
    if has_padding:
        content.add_new("PixelPaddingValue", "US", numbers[0])
        del content.SegmentSequence[0]
    content.save_as(path)
    labels, names = read_named_mask(path, read_geometry(tmp_path / "ct"))
    assert sorted(names.values()) == ["liver", "tumour"]
    assert np.array_equal(labels, label_map({name: value for value, name in names.items()}))


def test_a_seg_that_dcmqi_numbered_afresh_keeps_its_labels(tmp_path):
    save_series(tmp_path / "ct", CT)
    geometry, labels = read_geometry(tmp_path / "ct"), {128: "liver", 255: "tumour"}
    write_mask(label_map({"liver": 128, "tumour": 255}), geometry, tmp_path / "own.dcm", labels=labels)
    assert read_named_mask(tmp_path / "own.dcm", geometry)[1] == labels

    code = {"CodeValue": "85756007", "CodingSchemeDesignator": "SCT", "CodeMeaning": "Tissue"}
    segment = {"labelID": 1, "SegmentLabel": "Tumour", "SegmentDescription": "", "SegmentAlgorithmType": "MANUAL"}
    segment |= dict.fromkeys(("SegmentedPropertyCategoryCodeSequence", "SegmentedPropertyTypeCodeSequence"), code)
    notes = writers.write_json(tmp_path / "notes.json", {"segmentAttributes": [[segment]]})
    command = [Path(sys.executable).with_name("itkimage2segimage"), "--inputMetadata", notes]
    command += ["--inputImageList", volume(tmp_path / "tumour.nii.gz", TUMOUR), "--outputDICOM", tmp_path / "fixed.dcm"]
    subprocess.run([*command, "--inputDICOMDirectory", tmp_path / "ct"], check=True, capture_output=True)
    assert np.array_equal(read_mask(tmp_path / "fixed.dcm", geometry, labels), 255 * TUMOUR)
    with pytest.raises(InputError, match="names Tumour, and the labels are liver, cyst"):
        read_mask(tmp_path / "fixed.dcm", geometry, {1: "liver", 2: "cyst"})


@needs_slicer
@pytest.mark.parametrize("is_cropped", [False, True])
def test_segmentations_that_slicer_saved(tmp_path, is_cropped):
    image = volume(tmp_path / "ct.nii.gz")
    scene, geometry = Slicer(image, ["Lèvre", "tumour", "background"]), read_geometry(image)

    def saved(name):
        return scene.save_segmentation(tmp_path / name, is_cropped)

    empty, _ = read_named_mask(saved("empty.seg.nrrd"), geometry)
    assert (empty.shape, empty.any()) == (CT.shape, False)
    scene.draw((BOTH + 3 * np.roll(TUMOUR, 8, axis=1)).T, tmp_path)
    for like in (geometry, None):
        labels, names = read_named_mask(saved("drawn.seg.nrrd"), like)
        assert list(names.values()) == ["Lèvre", "tumour"]
        assert np.array_equal(labels, label_map(dict(zip(("liver", "tumour"), names, strict=True))))


def test_a_later_layer_covers_an_earlier_one_but_does_not_hide_it(tmp_path):
    wide, like = np.roll(LIVER, 7, axis=2) | np.roll(LIVER, 12, axis=2), read_geometry(volume(tmp_path / "ct.nii.gz"))
    path = writers.slicer_file(tmp_path / "a.seg.nrrd", {"liver": LIVER, "tumour": TUMOUR, "wide": wide})
    assert np.array_equal(read_mask(path, like), np.select([TUMOUR, wide, LIVER], [2, 3, 1]))
