"""The millimetres in ``results.csv``, measured on a correction whose size is known."""

import shutil

import nrrd
import numpy as np
import pytest
from pydicom import uid

from monai_fss.data import read_geometry, write_mask
from tests.io.builders import SAGITTAL, ct_volume, dataset, photograph, save_dicom, save_series

UNEVEN = [0, 1, 2, 3, 6, 9, 12, 15]


def sizes_of_a_box(segment, source):
    """Draw 4 x 5 pixels on the file's second and third frames, and return the row."""
    assert segment() == 0
    (row,) = segment.rows.values()
    geometry = read_geometry(source)
    box = np.zeros(geometry.stored_shape, np.uint8)
    box[1:3, 4:8, 5:10] = 255
    write_mask(geometry.upright(box), geometry, segment.output / row["mask"], labels={255: "lesion"})
    assert segment() == 0
    (row,) = segment.rows.values()
    return row


@pytest.fixture(autouse=True)
def no_photographs(segment):
    shutil.rmtree(segment.images)
    segment.images.mkdir()


@pytest.mark.parametrize(
    ("options", "thickness"),
    [({"tilt": 0.5}, 1.1), ({"heights": UNEVEN}, 1), ({"heights": [0, 2, 4, 6, 7, 8, 9, 10], "cosines": SAGITTAL}, 2)],
)
def test_each_slice_counts_with_its_own_thickness(segment, options, thickness):
    save_series(segment.images / "ct", ct_volume(), **options)
    row = sizes_of_a_box(segment, segment.images / "ct")
    assert float(row["volume_ml"]) == pytest.approx(40 * 0.8 * 0.7 * thickness / 1000, rel=1e-4)


def test_a_cine_has_an_area_and_no_volume(segment):
    frames = np.stack([photograph()] * 3)
    cine = dataset(frames, sop_class=uid.UltrasoundMultiFrameImageStorage, PixelSpacing=[0.2, 0.3], FrameTime=30)
    row = sizes_of_a_box(segment, save_dicom(segment.images / "cine.dcm", cine))
    assert (float(row["area_mm2"]), row["volume_ml"]) == (pytest.approx(20 * 0.2 * 0.3), "")


def test_a_microscopes_sizes_are_not_rounded_to_nothing(segment):
    header = {"space directions": np.diag([0.3, 0.3, 1]), "space dimension": 3, "space units": ["microns"] * 3}
    nrrd.write(str(segment.images / "cells.nrrd"), ct_volume((3, 20, 24)).T, header)
    row = sizes_of_a_box(segment, segment.images / "cells.nrrd")
    assert float(row["volume_mm3"]) == pytest.approx(40 * 0.3 * 0.3e-9, rel=1e-5, abs=0)
