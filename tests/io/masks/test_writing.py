import errno
import json
import shutil
import subprocess
import sys
from pathlib import Path

import highdicom
import numpy as np
import pydicom
import pytest
import SimpleITK
from PIL import Image
from pydicom import uid
from pydicom.sr.coding import Code

from monai_fss.data import Geometry, atomic_write, find_images, pair_masks, read_geometry, read_mask, write_mask
from monai_fss.errors import InputError
from monai_fss.io.masks.reading import read_mask_with_geometry
from tests.io.builders import (
    PATIENT_NAME,
    SAGITTAL,
    blob,
    ct_volume,
    dataset,
    jpeg_dataset,
    photograph,
    save,
    save_dicom,
    save_nifti,
    save_series,
)

CT = ct_volume()
PICTURE = Geometry((1, 48, 64))
SOURCES = {
    "photograph": lambda folder: save_dicom(folder / "a", jpeg_dataset(photograph(45, 63))),
    "radiograph": lambda folder: save_dicom(folder / "a", dataset(photograph()[..., 0], PixelSpacing=[0.1, 0.2])),
    "cine": lambda folder: save_dicom(
        folder / "a", dataset(np.stack([photograph(9, 11)] * 5), sop_class=uid.UltrasoundMultiFrameImageStorage)
    ),
    "one slice": lambda folder: save_series(folder, CT[:1]),
    "series": lambda folder: save_series(folder, CT),
    "sagittal series": lambda folder: save_series(folder, CT, cosines=SAGITTAL),
    "uneven series": lambda folder: save_series(folder, CT, heights=[0, 1, 2, 3, 5, 7, 9, 12]),
}


@pytest.mark.parametrize(
    ("value", "labels", "written"),
    [
        (True, None, 255),
        (1, None, 255),
        (128, {128: "a"}, 255),
        (1, {1: "a", 2: "b"}, 1),
        (700, {700: "a", 2: "b"}, 700),
    ],
)
def test_png_values(tmp_path, value, labels, written):
    write_mask(blob()[None] * value, PICTURE, tmp_path / "new/a.png", labels=labels)
    with Image.open(tmp_path / "new/a.png") as image:
        image.verify()
    assert np.array_equal(Image.open(tmp_path / "new/a.png"), blob() * written)


def test_a_photographs_nifti_mask_lies_on_it_in_itk(tmp_path):
    image = SimpleITK.ReadImage(save(tmp_path / "a.png", photograph()))
    write_mask(blob()[None], read_geometry(tmp_path / "a.png"), tmp_path / "a.nii.gz")
    mask = SimpleITK.ReadImage(tmp_path / "a.nii.gz")[:, :, 0]
    assert np.array_equal(SimpleITK.GetArrayFromImage(mask), blob())
    assert (mask.GetOrigin(), mask.GetDirection()) == (image.GetOrigin(), image.GetDirection())


@pytest.mark.parametrize(
    "keywords", [("PixelSpacing",), ("ImagerPixelSpacing",), ("PixelSpacing", "ImagerPixelSpacing")]
)
@pytest.mark.parametrize(
    "sop_class",
    [
        uid.ComputedRadiographyImageStorage,
        uid.DigitalMammographyXRayImageStorageForPresentation,
        uid.XRayAngiographicImageStorage,
        uid.UltrasoundMultiFrameImageStorage,
        uid.SecondaryCaptureImageStorage,
        uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage,
    ],
)
def test_a_calibrated_pictures_mask_lies_on_it_in_itk(tmp_path, sop_class, keywords):
    spacings = dict(zip(keywords, ([0.2, 0.25], [0.3, 0.35]), strict=False))
    content = dataset(photograph()[..., 0], sop_class=sop_class, EstimatedRadiographicMagnificationFactor=2, **spacings)
    write_mask(blob()[None], read_geometry(save_dicom(tmp_path / "a.dcm", content)), tmp_path / "a.nii.gz")
    image, mask = (SimpleITK.ReadImage(tmp_path / name) for name in ("a.dcm", "a.nii.gz"))
    assert mask.GetSpacing() == pytest.approx(image.GetSpacing())
    assert (mask.GetOrigin(), mask.GetDirection()) == (image.GetOrigin(), image.GetDirection())


@pytest.mark.parametrize(
    ("mask", "name", "cause"),
    [
        (blob().T[None], "a.png", "does not fit"),
        (blob()[None] * 0.7, "a.png", "whole numbers"),
        (blob()[None], "a.jpg", "ends in"),
        (blob()[None], "a.dcm", "needs a DICOM image"),
        (blob()[None], "file/a.png", "cannot be written"),
    ],
)
def test_what_cannot_be_written_is_refused(tmp_path, mask, name, cause):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=cause):
        write_mask(mask, PICTURE, tmp_path / name)
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_full_disk_leaves_the_old_file_and_nothing_else(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(InputError, match="No space"), atomic_write(tmp_path / "a") as temporary:
        temporary.write_text("ne")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"a": "old"}


def write_seg(folder, source, labels):
    geometry = read_geometry(source)
    mask = np.random.default_rng(0).choice([0, *labels], geometry.shape).astype(np.uint8)
    write_mask(mask, geometry, folder / "seg.dcm", labels=labels)
    return mask, geometry


@pytest.mark.parametrize("labels", [{255: "lésion"}, {128: "cytoplasm", 255: "核"}])
@pytest.mark.parametrize("kind", SOURCES)
def test_seg_reads_back_through_highdicom_and_here(tmp_path, kind, labels):
    SOURCES[kind](tmp_path / "source")
    mask, geometry = write_seg(tmp_path, tmp_path / "source", labels)
    segmentation = highdicom.seg.segread(tmp_path / "seg.dcm")
    instances = [pydicom.dcmread(file).SOPInstanceUID for file in geometry.dicom_files]
    if kind == "cine":
        numbers = segmentation.get_pixels_by_source_frame(instances[0], range(1, 6), combine_segments=True)
    else:
        numbers = segmentation.get_pixels_by_source_instance(instances, combine_segments=True)
    assert np.array_equal(np.array([0, *labels])[numbers], geometry.to_source(mask).T)
    assert [segment.SegmentLabel for segment in segmentation.SegmentSequence] == list(labels.values())
    assert segmentation.PatientName == PATIENT_NAME
    assert np.array_equal(read_mask(tmp_path / "seg.dcm", geometry), mask)
    assert np.array_equal(read_mask(tmp_path / "seg.dcm"), mask)


@pytest.mark.parametrize("kind", [kind for kind in SOURCES if kind != "uneven series"])
def test_dcmqi_reads_the_seg_as_itk_reads_the_nifti(tmp_path, kind):
    SOURCES[kind](tmp_path / "source")
    labels = {128: "cytoplasm", 255: "nucleus"}
    mask, geometry = write_seg(tmp_path, tmp_path / "source", labels)
    write_mask(mask, geometry, tmp_path / "mask.nii.gz")
    expected = SimpleITK.ReadImage(tmp_path / "mask.nii.gz")
    program = Path(sys.executable).with_name("segimage2itkimage")
    subprocess.run([program, "--inputDICOM", tmp_path / "seg.dcm", "--outputDirectory", tmp_path], check=True)
    described = json.loads((tmp_path / "meta.json").read_text())["segmentAttributes"]
    assert [segment["SegmentLabel"] for (segment,) in described] == list(labels.values())
    for number, value in enumerate(labels, 1):
        segment = SimpleITK.ReadImage(tmp_path / f"{number}.nrrd")
        assert segment.GetSize() == expected.GetSize()
        on_grid = SimpleITK.Resample(segment, expected, interpolator=SimpleITK.sitkNearestNeighbor)
        assert np.array_equal(
            SimpleITK.GetArrayFromImage(on_grid) > 0, SimpleITK.GetArrayViewFromImage(expected) == value
        )


@pytest.mark.parametrize("kind", ["photograph", "cine"])
def test_the_nominal_planes_of_a_seg_give_no_millimetres(tmp_path, kind):
    SOURCES[kind](tmp_path / "source")
    write_seg(tmp_path, tmp_path / "source", {255: "lesion"})
    assert "FrameOfReferenceUID" not in pydicom.dcmread(tmp_path / "seg.dcm")
    assert read_mask_with_geometry(tmp_path / "seg.dcm")[1].plane_spacing is None


def validator_errors(path):
    report = subprocess.run(["dciodvfy", path], capture_output=True, text=True, errors="replace").stderr
    assert "Segmentation" in report
    return [line for line in report.splitlines() if line.startswith("Error")]


@pytest.mark.skipif(not shutil.which("dciodvfy"), reason="dicom3tools is not installed")
class TestConformance:
    @pytest.mark.parametrize("labels", [{255: "lesion"}, {1: "a", 2: "b"}])
    @pytest.mark.parametrize("kind", SOURCES)
    def test_generated(self, tmp_path, kind, labels):
        SOURCES[kind](tmp_path / "source")
        write_seg(tmp_path, tmp_path / "source", labels)
        assert validator_errors(tmp_path / "seg.dcm") == []

    @pytest.mark.parametrize("source", ["siim_dicom/ISIC_0165178.dcm", "chaos_ct/DICOM_anon"])
    def test_real(self, tmp_path, shared_data, source):
        write_seg(tmp_path, shared_data / source, {255: "lesion"})
        assert validator_errors(tmp_path / "seg.dcm") == []


def foreign_seg(path, files, pixels, kind):
    tissue = Code("85756007", "SCT", "Tissue")
    segments = [highdicom.seg.SegmentDescription(number, "organ", tissue, tissue, "MANUAL") for number in (1, 2)]
    sources = [pydicom.dcmread(file) for file in files]
    for source in sources:
        source.update(
            dict.fromkeys(("PatientBirthDate", "PatientSex", "AccessionNumber", "StudyID", "StudyDate", "StudyTime"))
        )
    identity = (highdicom.UID(), 1, highdicom.UID(), 1, "maker", "model", "1", "1")
    return save_dicom(path, highdicom.seg.Segmentation(sources, pixels, kind, segments, *identity))


LABELS = (np.digitize(CT, (20, 80)) * np.isin(range(8), (1, 2, 5))[:, None, None]).astype(np.uint8)


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_another_programs_seg_pairs_by_reference_and_fits_any_copy_of_the_image(tmp_path, kind):
    files = save_series(tmp_path / "images/b", CT)
    save_series(tmp_path / "images/a", CT, FrameOfReferenceUID="2.25.3")
    path = foreign_seg(tmp_path / "masks/a.dcm", files, LABELS, kind)
    other, image = find_images(tmp_path / "images").sources
    assert list(pair_masks([other, image], tmp_path / "masks").pairs) == [image]
    geometry = read_geometry(image)
    assert np.array_equal(read_mask(path, geometry), LABELS)
    assert np.array_equal(read_mask(path), LABELS[1:6])
    assert np.array_equal(read_mask(path, read_geometry(save_nifti(tmp_path / "a.nii", CT.T, geometry.affine))), LABELS)
    with pytest.raises(InputError, match="segmentation of another image"):
        read_mask(path, read_geometry(other))


def test_a_segment_inside_another_is_kept(tmp_path):
    files = save_series(tmp_path / "images", CT)
    path = foreign_seg(tmp_path / "a.dcm", files, np.stack([CT > 80, CT > -500], axis=-1), "BINARY")
    assert np.array_equal(
        read_mask(path, read_geometry(tmp_path / "images")), np.array([0, 2, 1])[np.digitize(CT, (-499, 81))]
    )
