"""``objects.csv``, and the counts in ``results.csv``."""

import csv
import shutil

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK as sitk
from PIL import Image
from pydicom import dcmread
from skimage.measure import label, regionprops

from monai_fss.data import read_geometry, write_mask
from tests.io.builders import SAGITTAL, ct_volume, save_series
from tests.masks import picture
from tests.run.conftest import correct


def objects(segment):
    with (segment.output / "objects.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def numbers(rows, *columns):
    return np.array([[float(row[column]) for column in columns] for row in rows])


def assert_they_describe_the_masks(segment, labels=None):
    for image, result in segment.rows.items():
        mask = picture(segment.output / result["mask"])
        for value, name in (labels or {255: "object"}).items():
            regions = regionprops(label(mask == value))
            rows = [row for row in objects(segment) if (row["image"], row["label"]) == (image, name)]
            assert result[f"{name}_objects" if labels else "objects"] == str(len(regions))
            expected = [(region.label, region.area, *region.centroid) for region in regions]
            assert numbers(rows, "object", "area_px", "centre_y", "centre_x") == pytest.approx(np.array(expected))
            assert not any(row["centre_z"] or row["centre_r_mm"] or row["area_mm2"] for row in rows)
    assert {row["image"] for row in objects(segment)} <= set(segment.rows)


def test_the_table_follows_the_masks_from_run_to_run(segment):
    assert segment() == 0
    assert_they_describe_the_masks(segment)
    table, first = objects(segment), segment.mask("0.png").read_bytes()
    assert segment() == 0 and "3 kept" in segment.printed
    assert objects(segment) == table

    Image.fromarray(np.random.default_rng(0).random((192, 256)) > 0.999).convert("L").save(segment.mask("0.png"))
    (segment.images / "1.jpg").unlink()
    assert segment() == 0
    assert int(segment.rows["0.jpg"]["objects"]) > 20
    assert_they_describe_the_masks(segment)

    segment.mask("0.png").write_bytes(first)  # the correction is taken back
    (segment.images / "2.jpg").write_bytes(b"")
    assert segment() == 1
    assert objects(segment) == [row for row in table if row["image"] == "0.jpg"]


def test_lost_or_damaged_rows_are_made_again(segment):
    segment()
    table = objects(segment)
    lost, damaged, _ = segment.output.glob(".monai-fss/objects/*")
    lost.unlink()
    damaged.write_bytes(damaged.read_bytes()[:-9])
    assert segment() == 0 and "1 kept" in segment.printed
    assert objects(segment) == table


def test_each_label_is_counted(segment, skin_support):
    assert segment("--support", skin_support, "--labels", "1=skin,2=mole") == 0
    assert_they_describe_the_masks(segment, {1: "skin", 2: "mole"})


def test_a_name_stays_text_and_an_empty_mask_has_no_row(segment):
    (segment.images / "0.jpg").rename(segment.images / '=0,"é".jpg')
    segment()
    correct(segment.mask("1.png"), rows=0)
    segment()
    assert segment.rows["1.jpg"]["objects"] == "0"
    assert {row["image"] for row in objects(segment)} == {'\'=0,"é".jpg', "2.jpg"}


def drawn(segment, source, *boxes):
    """Correct the mask of a lone volume to some boxes of the file's (frames, rows, columns), and return its objects."""
    for photograph in segment.images.glob("*.jpg"):
        photograph.unlink()
    assert segment() == 0
    (row,), geometry = segment.rows.values(), read_geometry(source)
    mask = np.zeros(geometry.stored_shape, np.uint8)
    for box in boxes:
        mask[box] = 255
    write_mask(geometry.upright(mask), geometry, segment.output / row["mask"], labels={255: "lesion"})
    assert segment() == 0
    return sorted(objects(segment), key=lambda row: int(row["voxels"]))


def test_a_turned_volumes_objects_equal_simpleitks(segment):
    affine = np.array([[0, 0.3, -1.2, 40], [-0.9, 0, 0, -7], [0, 1.2, 0.3, 12], [0, 0, 0, 1]])
    nibabel.save(nibabel.Nifti1Image(ct_volume((8, 20, 24)).T, affine), source := segment.images / "ct.nii.gz")
    rows = drawn(segment, source, np.s_[5:7, 11:14, 1:3], np.s_[1:3, 4:8, 5:10], np.s_[3, 8, 10])
    shapes = sitk.LabelShapeStatisticsImageFilter()
    shapes.Execute(numbered := sitk.ConnectedComponent(sitk.ReadImage(segment.mask("ct.nii.gz")), True))
    for row, number in zip(rows, sorted(shapes.GetLabels(), key=shapes.GetNumberOfPixels), strict=True):
        centre = shapes.GetCentroid(number)
        assert numbers([row], "centre_r_mm", "centre_a_mm", "centre_s_mm")[0] * (-1, -1, 1) == pytest.approx(centre)
        index = numbered.TransformPhysicalPointToContinuousIndex(centre)
        assert numbers([row], "centre_x", "centre_y", "centre_z")[0] == pytest.approx(index)
        assert int(row["voxels"]) == shapes.GetNumberOfPixels(number)
        assert float(row["volume_ml"]) == pytest.approx(shapes.GetPhysicalSize(number) / 1000, rel=1e-5)


@pytest.mark.parametrize("options", [{"tilt": 0.5}, {"heights": [0, 2, 4, 6, 7, 8, 9, 10], "cosines": SAGITTAL}])
def test_a_centre_lies_where_its_dicom_slice_says(segment, options):
    save_series(source := segment.images / "ct", ct_volume(), **options)
    (row,) = drawn(segment, source, np.s_[3, 4:7, 5:10])
    header = dcmread(read_geometry(source).dicom_files[3])
    across, down = np.reshape(header.ImageOrientationPatient, (2, 3))
    centre = header.ImagePositionPatient + 5 * header.PixelSpacing[0] * down + 7 * header.PixelSpacing[1] * across
    assert numbers([row], "centre_x", "centre_y", "centre_z").tolist() == [[7, 5, 3]]
    assert numbers([row], "centre_r_mm", "centre_a_mm", "centre_s_mm")[0] == pytest.approx(centre * (-1, -1, 1))


def test_a_microscopes_centre_is_in_millimetres(segment):
    header = {"space directions": np.diag([0.3, 0.3, 1]), "space": "RAS", "space units": ["microns"] * 3}
    nrrd.write(str(source := segment.images / "cells.nrrd"), ct_volume((3, 20, 24)).T, header)
    rows = drawn(segment, source, np.s_[2, 4:7, 5:10])
    assert numbers(rows, "centre_r_mm", "centre_a_mm", "centre_s_mm")[0] == pytest.approx([0.0021, 0.0015, 0.002])


def test_a_folder_of_release_0_3_gets_the_table(segment, request, tmp_path):
    shutil.unpack_archive(request.path.with_name("outputs_version_1.zip"), tmp_path / "old")
    segment.images, segment.output = tmp_path / "old/in", tmp_path / "old/png"
    assert segment() == 0
    assert "corrected" in segment.rows["0.jpg"]["message"]
    assert_they_describe_the_masks(segment)
