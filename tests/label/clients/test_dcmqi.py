"""DICOM SEG to and from dcmqi, which Slicer reads and writes it with, checked in the patient's space."""

import json
import shutil
import subprocess
import sysconfig

import numpy as np
import pytest

from monai_fss.data import read_geometry, read_mask, write_mask
from tests.io.annotations.writers import write_json
from tests.label.clients import phantom
from tests.label.clients.phantom import LABELS, affine_of, inside, places_of, read_nifti, truth

TO_SEG, FROM_SEG = (
    shutil.which(name, path=sysconfig.get_path("scripts")) for name in ("itkimage2segimage", "segimage2itkimage")
)
TISSUE = {"CodeValue": "85756007", "CodingSchemeDesignator": "SCT", "CodeMeaning": "Tissue"}
SERIES = ["lps", "feet first", "oblique", "sagittal"]

pytestmark = pytest.mark.skipif(not (TO_SEG and FROM_SEG), reason="dcmqi is not installed")


def upright(axes, geometry):
    """The truth, as the slices that are written and read for an image."""
    return geometry.upright(truth(places_of(affine_of(axes))).T)


def dcmqi_seg(folder, series, label_map, *options):
    common = dict.fromkeys(("SegmentedPropertyCategoryCodeSequence", "SegmentedPropertyTypeCodeSequence"), TISSUE)
    common |= {"SegmentAlgorithmType": "MANUAL", "SegmentDescription": "drawn"}
    segments = [{"labelID": value, "SegmentLabel": name, **common} for value, name in LABELS.items()]
    notes = write_json(folder / "notes.json", {"segmentAttributes": [segments]})
    command = [TO_SEG, "--inputMetadata", notes, "--inputImageList", label_map, "--inputDICOMDirectory", series]
    subprocess.run([*command, "--outputDICOM", folder / "seg.dcm", *options], check=True)
    return folder / "seg.dcm"


@pytest.mark.parametrize("axes", SERIES)
def test_dcmqi_puts_our_segments_where_they_are_in_the_patient(axes, tmp_path):
    geometry = read_geometry(phantom.write_series(tmp_path / "series", axes, "2.25.11"))
    write_mask(upright(axes, geometry), geometry, tmp_path / "seg.dcm", labels=LABELS)
    command = [FROM_SEG, "--inputDICOM", tmp_path / "seg.dcm", "--outputDirectory", tmp_path, "--outputType", "nii"]
    subprocess.run(command, check=True)
    segments = json.loads((tmp_path / "meta.json").read_text())["segmentAttributes"]
    assert [segment["SegmentLabel"] for (segment,) in segments] == list(LABELS.values())
    for number, name in enumerate(LABELS.values(), 1):
        mask, places = read_nifti(tmp_path / f"{number}.nii.gz")
        assert np.count_nonzero(mask) == inside(name, places_of(affine_of(axes))).sum() > 0
        assert inside(name, places[mask > 0]).all()


@pytest.mark.parametrize("kind", ["binary", "labelmap"])
@pytest.mark.parametrize("axes", SERIES)
def test_dcmqis_segments_are_read_onto_their_series(axes, kind, tmp_path):
    series = phantom.write_series(tmp_path / "series", axes, "2.25.11")
    label_map = phantom.write_nifti(tmp_path / "drawn.nii.gz", axes, truth)
    seg, geometry = dcmqi_seg(tmp_path, series, label_map, "--segmentationType", kind), read_geometry(series)
    assert np.array_equal(read_mask(seg, geometry, LABELS), upright(axes, geometry))


@pytest.mark.parametrize("drawn_on", ["lps", "las", "feet first"])
def test_a_seg_fits_its_series_and_a_converted_copy_whichever_way_it_was_drawn(drawn_on, tmp_path):
    series = phantom.write_series(tmp_path / "series", "lps", "2.25.11")
    seg = dcmqi_seg(tmp_path, series, phantom.write_nifti(tmp_path / "drawn.nii.gz", drawn_on, truth))
    for axes, image in (("lps", series), ("las", phantom.write_nifti(tmp_path / "converted.nii.gz", "las"))):
        geometry = read_geometry(image)
        assert np.array_equal(read_mask(seg, geometry, LABELS), upright(axes, geometry))
