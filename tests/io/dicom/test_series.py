"""Which files and frames make a volume."""

import gzip
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
from pydicom import uid

from monai_fss.data import find_images, read_geometry, read_image, read_values, write_mask
from monai_fss.errors import InputError
from tests.io.builders import (
    AXIAL,
    SAGITTAL,
    ct_volume,
    dataset,
    edit_dicom,
    enhanced,
    items,
    photograph,
    save,
    save_dicom,
    save_series,
)

CT = ct_volume((5, 20, 24))
MR = (CT + 1100).astype(np.uint16)
RISING = [(0, 0, 2 * index) for index in range(5)]
NIBABEL_FILES = Path(nibabel.__file__).parent / "nicom" / "tests" / "data"


def overwrite(path, marker, new):
    content = path.read_bytes()
    start = content.rindex(marker)
    path.write_bytes(content[:start] + new + content[start + len(new) :])


def dangle(path):
    path.unlink()
    path.symlink_to("gone")


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "garbage": lambda path: path.write_bytes(np.random.default_rng(0).bytes(2000)),
    "zeros": lambda path: path.write_bytes(bytes(2000)),
    "garbage after the preamble": lambda path: overwrite(path, b"DICM", b"DICM" + np.random.default_rng(1).bytes(600)),
    "cannot be opened": dangle,
    "position": lambda path: overwrite(path, b"-10.0\\", b"?#!"),
    "no orientation": lambda path: edit_dicom(path, ImageOrientationPatient=None),
    "rows": lambda path: edit_dicom(path, Rows=400),
    "no pixels": lambda path: edit_dicom(path, PixelData=None),
}
NAMES = {
    "suffix": [f"{index}.dcm" for index in range(8, 13)],
    "none": [f"IM{index}" for index in range(8, 13)],
    "unknown suffix": [f"1.2.840.{index}.img" for index in range(8, 13)],
    "random": ["K3ZQ1XAB", "P0WWM7TT", "A9RJ2LLC", "ZZH4N8QE", "M5XU6YVD"],
}


@pytest.mark.parametrize("naming", NAMES)
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_series_with_an_unreadable_slice_fails_and_names_it(tmp_path, damage, naming):
    for index in (0, 2, 4):
        damaged = save_series(tmp_path / str(index), CT, names=NAMES[naming])[index]
        DAMAGE[damage](damaged)
        (source,) = find_images(damaged.parent).sources
        with pytest.raises(InputError, match=damaged.name):
            read_image(source)


def test_an_end_slice_may_be_cut_anywhere(tmp_path):
    damaged = save_series(tmp_path, CT)[-1]
    whole = damaged.read_bytes()
    for length in range(0, len(whole) - 900, 7):
        damaged.write_bytes(whole[:length])
        (source,) = find_images(tmp_path).sources
        with pytest.raises(InputError, match=damaged.name):
            read_image(source)


def test_a_slice_with_a_damaged_series_uid_stays_in_its_series(tmp_path):
    overwrite(save_series(tmp_path, CT, SeriesInstanceUID="2.25.777")[0], b"2.25.777", b"\xf0\x01")
    assert np.array_equal(read_values(tmp_path)[0][..., 0], CT)


def test_an_unreadable_file_spoils_only_its_own_series(tmp_path):
    first, second = (
        save_series(tmp_path, CT, names=[f"IM{start + index}" for index in range(5)], SeriesNumber=start)
        for start in (1, 6)
    )
    second[2].write_bytes(b"")
    for name in ("LOCKFILE", "VERSION", "IM3.txt", "other.dcm"):
        (tmp_path / name).touch()
    save(tmp_path / "IM0", photograph(), format="PNG")
    sources = {source.name: list(source.files) for source in find_images(tmp_path).sources}
    assert sources == {
        "series_1": first,
        "series_6": second,
        "IM0": [tmp_path / "IM0"],
        "other.dcm": [tmp_path / "other.dcm"],
    }


def save_repeats(folder, attributes, syntax=uid.ExplicitVRLittleEndian, numbers=None):
    """A volume for each of `attributes`, a list of (tag, VR, value or function of the slice), in jumbled files."""
    volumes = [CT // (1 + repeat) for repeat in range(len(attributes))]
    numbers = numbers or np.random.default_rng(3).permutation(5 * len(volumes)).tolist()
    for repeat, volume in enumerate(volumes):
        own = numbers[5 * repeat : 5 * repeat + 5]
        files = save_series(folder, volume, names=[f"IM{number}" for number in own], SeriesInstanceUID="2.25.5")
        for index, file in enumerate(files):
            content = pydicom.dcmread(file)
            content.InstanceNumber, content.file_meta.TransferSyntaxUID = own[index], syntax
            for tag, vr, value in attributes[repeat]:
                content.add_new(tag, vr, value(index) if callable(value) else value)
            save_dicom(file, content)
    return volumes


def volumes_in(folder):
    return sorted(read_values(source)[0].tobytes() for source in find_images(folder).sources)


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
@pytest.mark.parametrize(
    ("tag", "vr", "values"),
    [
        ("DiffusionBValue", "FD", (0, 1000, 50)),
        ("MRDiffusionSequence", "SQ", (items(DiffusionBValue=0), items(DiffusionBValue=800))),
        (0x0019100C, "IS", (0, 1000)),
        (0x20011003, "FL", (0, 1000)),
        (0x00431039, "IS", ([0, 8, 0, 0], [1000001000, 8, 0, 0])),
        (0x0019100E, "FD", ([1, 0, 0], [0, 1, 0])),
        ("SequenceName", "SH", ("*ep_b0", "*ep_b1000t")),
        ("EchoTime", "DS", (2.3, 4.6)),
        ("ImageType", "CS", (["ORIGINAL", "PRIMARY", "M"], ["ORIGINAL", "PRIMARY", "P"])),
        ("TriggerTime", "DS", (lambda index: 3 * index, lambda index: 400 + index)),
        ("AcquisitionTime", "TM", (lambda index: f"10000{index}", lambda index: f"10010{index}")),
    ],
)
def test_repeats_are_told_apart_whatever_their_numbers(tmp_path, tag, vr, values, syntax):
    expected = save_repeats(tmp_path, [[(tag, vr, value)] for value in values], syntax)
    assert volumes_in(tmp_path) == sorted(volume.tobytes() for volume in expected)


def test_echoes_of_several_time_points_survive_a_missing_slice(tmp_path):
    attributes = [[("EchoTime", "DS", echo), ("AcquisitionNumber", "IS", time)] for echo in (2, 4) for time in (1, 2)]
    first, *others = save_repeats(tmp_path, attributes, numbers=list(range(20)))
    (tmp_path / "IM1").unlink()
    assert volumes_in(tmp_path) == sorted(volume.tobytes() for volume in (np.delete(first, 1, 0), *others))


def test_instance_numbers_count_only_if_they_run_through_each_volume(tmp_path):
    expected = save_repeats(tmp_path / "runs", [[], []], numbers=list(range(10)))
    assert volumes_in(tmp_path / "runs") == sorted(volume.tobytes() for volume in expected)
    save_repeats(tmp_path / "jumbled", [[], []])
    with pytest.raises(InputError, match="do not tell which volume"):
        read_image(tmp_path / "jumbled")


@pytest.mark.parametrize(
    "changes", [{}, {"SOPInstanceUID": "2.25.44"}, {"SOPInstanceUID": "2.25.44", "InstanceNumber": 9}]
)
def test_a_resent_slice_is_skipped(tmp_path, changes):
    content = pydicom.dcmread(save_series(tmp_path / "case", CT)[2])
    content.compress(uid.RLELossless, generate_instance_uid=False)
    content.update(changes)
    save_dicom(tmp_path / "case/resent", content)
    listing = find_images(tmp_path)
    assert [source.name for source in listing.sources] == ["case"]
    assert volumes_in(tmp_path) == [CT.tobytes()]
    assert listing.passed_over == {"second copy of a DICOM slice": 1}


def test_two_versions_of_a_slice_are_not_chosen_between(tmp_path):
    content = pydicom.dcmread(save_series(tmp_path, CT)[2])
    content.PixelData = MR[0].tobytes()
    save_dicom(tmp_path / "again", content)
    with pytest.raises(InputError, match="several slices at one position"):
        read_image(tmp_path)


@pytest.mark.parametrize("sop_class", ["1.3.46.670589.11.0.0.12.4", uid.RawDataStorage, uid.MRSpectroscopyStorage])
def test_a_sidecar_with_a_size_but_no_pixels_is_passed_over(tmp_path, sop_class):
    save_series(tmp_path, CT, SeriesInstanceUID="2.25.5")
    edit_dicom(
        save_dicom(tmp_path / "XX_1", dataset(MR[0], None, sop_class, SeriesInstanceUID="2.25.5")), PixelData=None
    )
    assert volumes_in(tmp_path) == [CT.tobytes()]
    assert find_images(tmp_path).passed_over.total() == 1


def halves(sequence, keyword, one, other):
    return [{sequence: items(**{keyword: value})} for value in [one] * 5 + [other] * 5]


@pytest.mark.parametrize(
    ("places", "groups", "cause"),
    [
        (RISING * 2, None, "volumes"),
        (RISING * 2, halves("MREchoSequence", "EffectiveEchoTime", 5, 9), "echoes"),
        (RISING[:1] * 10, halves("MREchoSequence", "EffectiveEchoTime", 5, 9), "echoes"),
        (RISING * 2, halves("MRDiffusionSequence", "DiffusionBValue", 0, 900), "b-values"),
        (RISING * 2, halves("FrameContentSequence", "TemporalPositionIndex", 1, 2), "time points"),
        ([(0, 0, z) for z in range(10)], halves("FrameContentSequence", "StackID", "1", "2"), "stacks"),
        (RISING * 2, halves("PlaneOrientationSequence", "ImageOrientationPatient", [*AXIAL], [*SAGITTAL]), "stacks"),
    ],
)
def test_an_enhanced_file_of_several_volumes_is_refused(tmp_path, places, groups, cause):
    save_dicom(tmp_path / "a", enhanced(np.concatenate([MR, MR // 2]), places, groups=groups))
    with pytest.raises(InputError, match=f"holds several {cause}.*dcm2niix"):
        read_image(tmp_path)


def test_an_enhanced_file_of_one_plane_is_a_cine_with_its_spacing(tmp_path):
    groups = [{"FrameContentSequence": items(TemporalPositionIndex=time + 1)} for time in range(5)]
    values, geometry = read_values(save_dicom(tmp_path / "a", enhanced(MR, RISING[:1] * 5, groups=groups)))
    assert np.array_equal(values[..., 0], MR)
    assert (geometry.placement, geometry.pixel_spacing, geometry.is_volume) == (None, (0.8, 0.7), True)


def test_enhanced_files_of_one_frame_make_a_series(tmp_path):
    for index in range(5):
        content = enhanced(MR[index], RISING[index : index + 1], SeriesInstanceUID="2.25.5")
        save_dicom(tmp_path / f"{9 - index}", content)
    assert volumes_in(tmp_path) == [MR.tobytes()]


def spect(kind="RECON TOMO", **attributes):
    return dataset(
        MR,
        sop_class=uid.NuclearMedicineImageStorage,
        **{
            "Modality": "NM",
            "ImageType": ["ORIGINAL", "PRIMARY", kind, "EMISSION"],
            "PixelSpacing": [4, 4.5],
            "SpacingBetweenSlices": 3,
            "NumberOfSlices": 5,
            "DetectorInformationSequence": items(ImagePositionPatient=[-5, 6, 70], ImageOrientationPatient=[*AXIAL]),
        }
        | attributes,
    )


@pytest.mark.parametrize("step", [3, -3])
def test_spect_lies_where_itk_puts_it(tmp_path, step):
    path = save_dicom(tmp_path / "a.dcm", spect(SpacingBetweenSlices=step))
    values, geometry = read_values(path)
    write_mask(values[..., 0], geometry, tmp_path / "a.nii")
    ours, itk = (SimpleITK.DICOMOrient(SimpleITK.ReadImage(file), "LPS") for file in (tmp_path / "a.nii", path))
    assert np.array_equal(SimpleITK.GetArrayFromImage(ours), SimpleITK.GetArrayFromImage(itk))
    assert ours.GetOrigin() == pytest.approx(itk.GetOrigin()) == (-5, 6, min(70, 70 + 4 * step))
    assert ours.GetSpacing() == pytest.approx(itk.GetSpacing()) == (4.5, 4, 3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        *((spect(kind), "nuclear medicine") for kind in ("TOMO", "RECON GATED TOMO", "WHOLE BODY", "DYNAMIC")),
        (spect(NumberOfSlices=2), "nuclear medicine"),
        (spect(DetectorInformationSequence=[]), "does not give the position"),
        (dataset(MR, sop_class=uid.EnhancedCTImageStorage), "does not give the position"),
        (dataset(MR, sop_class=uid.VLWholeSlideMicroscopyImageStorage), "whole-slide"),
        (dataset(MR[0], ImageType=["ORIGINAL", "PRIMARY", "M", "MOSAIC"]), "mosaic.*dcm2niix"),
    ],
)
def test_frames_that_make_no_volume_are_refused(tmp_path, content, cause):
    save_dicom(tmp_path / "a", content)
    with pytest.raises(InputError, match=cause):
        read_image(tmp_path)


@pytest.mark.skipif(not NIBABEL_FILES.is_dir(), reason="nibabel came without its test files")
def test_a_scanners_own_mosaic_and_enhanced_volume(tmp_path):
    for name in ("siemens_dwi_1000", "philips_mprage"):
        (tmp_path / name).write_bytes(gzip.decompress((NIBABEL_FILES / f"{name}.dcm.gz").read_bytes()))
    with pytest.raises(InputError, match="mosaic"):
        read_image(edit_dicom(tmp_path / "siemens_dwi_1000", ImageType=None))
    volume = find_images(tmp_path).sources[0]
    assert volume.is_regular
    assert read_geometry(volume).spacing == pytest.approx((1, 1, 1), abs=1e-3)


@pytest.mark.parametrize(
    ("options", "is_regular"),
    [({}, True), ({"tilt": 0.1}, False), ({"heights": [0, 1, 2, 4, 5]}, False), ({"heights": [0, 1, 2, 4, 6]}, False)],
)
def test_headers_tell_whether_nifti_can_hold_a_volume(tmp_path, options, is_regular):
    files = save_series(tmp_path / "classic", CT, **options)
    save_dicom(tmp_path / "enhanced", enhanced(MR, [pydicom.dcmread(file).ImagePositionPatient for file in files]))
    assert [source.is_regular for source in find_images(tmp_path).sources] == [is_regular] * 2


@pytest.mark.parametrize("seed", range(5))
def test_rounding_is_no_tilt(tmp_path, seed):
    axes = np.linalg.qr(np.random.default_rng(seed).normal(size=(3, 3)))[0]
    for file in save_series(tmp_path / "case", CT, cosines=axes[:2].ravel().round(4).tolist()):
        edit_dicom(file, ImagePositionPatient=np.round(pydicom.dcmread(file).ImagePositionPatient, 2).tolist())
    (source,) = find_images(tmp_path).sources
    geometry = read_geometry(source)
    write_mask(np.ones(geometry.shape, bool), geometry, tmp_path / "mask.nii")
    last = SimpleITK.ReadImage(tmp_path / "mask.nii").TransformIndexToPhysicalPoint((0, 0, 4))
    assert source.is_regular
    assert last == pytest.approx(list(pydicom.dcmread(source.files[-1]).ImagePositionPatient), abs=0.03)
