import gzip
from itertools import permutations, product

import nibabel
import nrrd
import numpy as np
import pydicom
import pytest
import SimpleITK
from pydicom import Dataset, uid

from monai_fss.data import find_images, mask_names, read_image, read_mask, read_values, write_mask
from monai_fss.errors import InputError
from tests.io.builders import AXIAL, SAGITTAL, ct_volume, dataset, photograph, save_dicom, save_nifti, save_series

CT = ct_volume()
OBLIQUE = (0.96, 0.28, 0, -0.28, 0.96, 0)


def itk_series(folder):
    return SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))


def test_a_series_is_sorted_by_position_and_not_by_name(tmp_path):
    save_series(tmp_path / "case", CT, names=[f"IM{number}" for number in (5, 2, 10, 1, 7, 3, 20, 4)])
    (source,) = find_images(tmp_path).sources
    values, geometry = read_values(source)
    assert (source.name, source.is_volume) == ("case", True)
    assert np.array_equal(values[..., 0], CT)
    assert geometry.spacing == pytest.approx((1.1, 0.8, 0.7))


@pytest.mark.parametrize("cosines", [AXIAL, SAGITTAL, OBLIQUE])
@pytest.mark.parametrize("suffix", [".nii.gz", ".nii", ".nrrd"])
def test_a_series_equals_itks_copy_in_any_orientation(tmp_path, cosines, suffix):
    save_series(tmp_path / "case", CT, cosines=cosines)
    expected = read_image(tmp_path / "case", 16)
    for code in ("LPS", "RAI", "SLA", "PIR"):
        SimpleITK.WriteImage(SimpleITK.DICOMOrient(itk_series(tmp_path / "case"), code), tmp_path / f"a{suffix}")
        scan = read_image(tmp_path / f"a{suffix}", 16)
        assert np.array_equal(scan.pixels, expected.pixels)
        assert np.allclose(scan.geometry.upright_affine, expected.geometry.upright_affine, atol=1e-3)


@pytest.mark.parametrize("spacing", [(1, 1, 1), (5, 1, 1), (1, 5, 1)])
def test_all_48_orientations_give_the_same_slices_and_take_masks_back(tmp_path, spacing):
    voxels = np.random.default_rng(0).gamma(2, 300, (7, 8, 9)).astype(np.float32)
    upright = nibabel.Nifti1Image(voxels, np.diag([*spacing, 1]))
    expected = read_image(save_nifti(tmp_path / "upright.nii", voxels, upright.affine))
    assert expected.geometry.spacing[0] == max(spacing)
    upright_mask = save_nifti(tmp_path / "upright_mask.nii", (voxels > 600).astype(np.uint8), upright.affine)
    for axes, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        turned = upright.as_reoriented(np.transpose([axes, signs]))
        scan = read_image(save_nifti(tmp_path / "a.nii", turned.dataobj, turned.affine))
        assert np.array_equal(scan.pixels, expected.pixels)
        write_mask(read_mask(upright_mask, scan.geometry), scan.geometry, tmp_path / "mask.nii.gz")
        written = nibabel.load(tmp_path / "mask.nii.gz")
        assert np.array_equal(written.dataobj, turned.dataobj > 600)
        assert np.allclose(written.affine, turned.affine)


@pytest.mark.parametrize("cosines", [AXIAL, SAGITTAL, OBLIQUE])
def test_the_mask_of_a_series_lies_on_it_in_itk(tmp_path, cosines):
    save_series(tmp_path / "case", CT, cosines=cosines, names=[f"{9 - index}.dcm" for index in range(8)])
    values, geometry = read_values(tmp_path / "case")
    write_mask(values[..., 0] > 40, geometry, tmp_path / "mask.nii.gz")
    series, mask = itk_series(tmp_path / "case"), SimpleITK.ReadImage(tmp_path / "mask.nii.gz")
    assert np.array_equal(SimpleITK.GetArrayFromImage(mask), SimpleITK.GetArrayFromImage(series) > 40)
    for measure in ("GetOrigin", "GetSpacing", "GetDirection"):
        assert getattr(mask, measure)() == pytest.approx(getattr(series, measure)(), abs=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"), [({"tilt": 0.3}, "tilted"), ({"heights": [0, 1, 2, 4, 5, 6, 7, 8]}, "missing or unevenly")]
)
def test_a_series_that_nifti_cannot_hold_gets_a_dicom_seg(tmp_path, options, cause):
    save_series(tmp_path / "images/case", CT, **options)
    save_series(tmp_path / "images/plain", CT)
    sources = find_images(tmp_path / "images").sources
    assert list(mask_names(sources).values()) == ["case.dcm", "plain.nii.gz"]
    geometry = read_image(sources[0]).geometry
    write_mask(CT > 40, geometry, tmp_path / "case.dcm", "png")
    assert np.array_equal(read_mask(tmp_path / "case.dcm", geometry), CT > 40)
    with pytest.raises(InputError, match=f"{cause}.* use the dicom-seg format"):
        write_mask(CT > 40, geometry, tmp_path / mask_names(sources, "nifti")[sources[0]], "nifti")


def test_a_tilt_within_rounding_leaves_a_mask_that_itk_opens(tmp_path):
    save_series(tmp_path / "case", CT, tilt=0.004)
    write_mask(CT > 40, read_image(tmp_path / "case").geometry, tmp_path / "mask.nii.gz")
    mask, series = SimpleITK.ReadImage(tmp_path / "mask.nii.gz"), itk_series(tmp_path / "case")
    corner = series.TransformIndexToPhysicalPoint((23, 19, 7))
    assert mask.TransformPhysicalPointToContinuousIndex(corner) == pytest.approx((23, 19, 7), abs=0.01)


def test_a_damaged_slice_is_named(tmp_path):
    damaged = save_series(tmp_path, CT)[3]
    damaged.write_bytes(damaged.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"IM3: .*cut off"):
        read_image(tmp_path)


def test_series_in_one_folder_are_told_apart_without_their_descriptions(tmp_path):
    def add(prefix, **attributes):
        return save_series(tmp_path, CT, names=[f"{prefix}{index}" for index in range(8)], **attributes)

    first = add("a", SeriesNumber=1, SeriesInstanceUID="2.25.7")
    save_series(tmp_path, CT[:1], names=["localiser"], cosines=SAGITTAL, SeriesInstanceUID="2.25.7")
    (tmp_path / "a2 (copy)").write_bytes(first[2].read_bytes())
    echoes = [add(f"e{echo}_", SeriesNumber=2, SeriesInstanceUID="2.25.8", EchoNumbers=echo) for echo in (2, 1)]
    listing = find_images(tmp_path)
    localiser, *series = listing.sources
    assert localiser.name == "localiser"
    assert [list(source.files) for source in series] == [first, echoes[1], echoes[0]]
    assert all(source.name.startswith("series_") for source in series)
    assert len({source.name for source in series}) == 3
    assert listing.passed_over == {"second copy of a DICOM slice": 1}


def test_a_series_may_span_folders_and_a_copy_stays_apart(tmp_path):
    save_series(tmp_path / "split", CT, names=[f"{index // 4}/{index}" for index in range(8)])
    for folder in ("one", "two"):
        save_series(tmp_path / folder, CT, SeriesInstanceUID="2.25.9")
    assert [(source.name, len(source.files)) for source in find_images(tmp_path).sources] == [
        ("one", 8),
        ("split", 8),
        ("two", 8),
    ]


def enhanced_ct(order):
    def item(**attributes):
        (content := Dataset()).update(attributes)
        return [content]

    return dataset(
        (CT[order] + 1024).astype(np.uint16),
        sop_class=uid.EnhancedCTImageStorage,
        SharedFunctionalGroupsSequence=item(
            PlaneOrientationSequence=item(ImageOrientationPatient=list(AXIAL)),
            PixelMeasuresSequence=item(PixelSpacing=[0.8, 0.7]),
            PixelValueTransformationSequence=item(RescaleSlope=1, RescaleIntercept=-1024),
        ),
        PerFrameFunctionalGroupsSequence=[
            item(PlanePositionSequence=item(ImagePositionPatient=[0, 0, index]))[0] for index in order
        ],
    )


def test_enhanced_frames_are_sorted_and_referenced_by_position(tmp_path):
    order = [3, 1, 2, 0, 7, 5, 6, 4]
    values, geometry = read_values(save_dicom(tmp_path / "a.dcm", enhanced_ct(order)))
    assert np.array_equal(values[..., 0], CT)
    write_mask(CT > 40, geometry, tmp_path / "seg.dcm")
    segmentation = pydicom.dcmread(tmp_path / "seg.dcm")
    for frame, group in zip(segmentation.pixel_array, segmentation.PerFrameFunctionalGroupsSequence, strict=True):
        number = group.DerivationImageSequence[0].SourceImageSequence[0].ReferencedFrameNumber
        assert np.array_equal(frame, CT[order[number - 1]] > 40)
    assert np.array_equal(read_mask(tmp_path / "seg.dcm", geometry), CT > 40)


def test_a_ct_value_has_one_level_whatever_else_is_in_the_volume(tmp_path):
    padded, cropped = CT.copy(), CT[:, 3:-2, 2:-4]
    padded[:, 0], padded[:, 1, :3] = -3024, 3000
    levels = []
    for volume in (CT, padded, cropped, CT.astype(np.float32)):
        path = save_nifti(tmp_path / "a.nii", volume, np.eye(4))
        levels.append(dict(zip(read_values(path)[0].flat, read_image(path).pixels.flat, strict=True)))
    for value in np.unique(cropped):
        assert len({table[value] for table in levels}) == 1
    soft = [level for value, level in levels[0].items() if -100 <= value <= 150]
    assert max(soft) - min(soft) > 100


@pytest.mark.parametrize(("scale", "offset"), [(1000, 0), (0.001, 0), (0.004, -2)])
def test_mr_does_not_depend_on_its_arbitrary_units(tmp_path, scale, offset):
    voxels = np.random.default_rng(0).gamma(2, 300, (9, 10, 11))
    voxels[0, 0, 0] = np.nan
    expected = read_image(save_nifti(tmp_path / "a.nii", voxels, np.eye(4))).pixels
    pixels = read_image(save_nifti(tmp_path / "b.nii", voxels * scale + offset, np.eye(4))).pixels
    assert np.abs(pixels.astype(int) - expected).max() <= 1
    assert expected.std() > 35


def test_nifti_variants(tmp_path):
    expected = read_image(save_nifti(tmp_path / "a.nii", CT, np.eye(4))).pixels
    scaled = nibabel.Nifti1Image((CT + 1024).astype(np.uint16), np.eye(4))
    scaled.header.set_slope_inter(1, -1024)
    big_endian = nibabel.Nifti1Image(CT, np.eye(4), nibabel.Nifti1Header(endianness=">"), dtype=np.int16)
    for image in (
        scaled,
        big_endian,
        nibabel.Nifti2Image(CT, np.eye(4)),
        nibabel.Nifti1Image(CT[..., None], np.eye(4)),
    ):
        (tmp_path / "B.NII").write_bytes(gzip.compress(image.to_bytes()))
        assert np.array_equal(read_image(tmp_path / "B.NII").pixels, expected)


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_a_photograph_saved_by_itk_as_a_volume_keeps_its_colours(tmp_path, suffix):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(photograph(), isVector=True), tmp_path / f"a{suffix}")
    assert np.array_equal(read_image(tmp_path / f"a{suffix}").pixels[0], photograph())


def test_nrrd_in_ras_space(tmp_path):
    header = {"space": "right-anterior-superior", "space directions": np.eye(3), "space origin": [0, 0, 0]}
    nrrd.write(str(tmp_path / "a.nrrd"), CT, header)
    expected = read_image(save_nifti(tmp_path / "a.nii", CT, np.eye(4)))
    assert np.array_equal(read_image(tmp_path / "a.nrrd").pixels, expected.pixels)


def test_micrometres_are_kept_in_the_mask_and_converted_in_the_spacing(tmp_path):
    image = nibabel.Nifti1Image(CT, np.diag([20, 20, 20, 1]))
    image.header.set_xyzt_units("micron")
    nibabel.save(image, tmp_path / "a.nii")
    geometry = read_image(tmp_path / "a.nii").geometry
    write_mask(np.zeros(geometry.shape, bool), geometry, tmp_path / "mask.nii")
    assert geometry.spacing == pytest.approx((0.02,) * 3)
    assert nibabel.load(tmp_path / "mask.nii").header.get_xyzt_units()[0] == "micron"


def test_two_scans_that_were_given_one_uid_are_not_interleaved(tmp_path):
    for folder, start in (("one", 0), ("two", 0.3)):
        save_series(tmp_path / folder, CT, heights=[start + index for index in range(8)], SeriesInstanceUID="2.25.9")
    assert [source.name for source in find_images(tmp_path).sources] == ["one", "two"]


def test_volumes_that_cannot_be_used_are_refused_with_their_cause(tmp_path):
    save_nifti(tmp_path / "time.nii", np.zeros((4, 4, 4, 5), np.int16), np.eye(4))
    header = nibabel.Nifti1Header()
    header.set_data_shape((4000, 4000, 4000))
    (tmp_path / "huge.nii").write_bytes(header.binaryblock + bytes(4))
    (tmp_path / "huge.nrrd").write_text("NRRD0004\ntype: short\ndimension: 3\nsizes: 4000 4000 4000\nencoding: raw\n\n")
    save_nifti(tmp_path / "cut.nii.gz", CT, np.eye(4))
    save_nifti(tmp_path / "cut.nii", CT, np.eye(4))
    nrrd.write(str(tmp_path / "cut.nrrd"), CT)
    for path in tmp_path.glob("cut.*"):
        path.write_bytes(path.read_bytes()[:-200])
    for path in tmp_path.iterdir():
        with pytest.raises(
            InputError, match={"time": "5 volumes", "huge": "past the limit", "cut.": "cut off"}[path.name[:4]]
        ):
            read_image(path)
