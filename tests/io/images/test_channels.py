"""Several channels are one image, in whatever form they come."""

import json

import nibabel
import numpy as np
import pytest
import SimpleITK
from monai.transforms import LoadImage
from PIL import Image

from monai_fss.data import ScanReader, find_images, pair_masks, read_image, read_mask, read_values, write_mask
from monai_fss.errors import InputError
from monai_fss.io.channels import PERHAPS_COLOURS, check_channels
from monai_fss.transforms.loading import load_scan
from tests.channels import AFFINE, phantom, save, save_apart
from tests.io.builders import ct_volume, photograph

VOXELS, MASK = phantom(0, 4, depth=6)


def describe(folder, key, *names):
    (folder / "dataset.json").write_text(json.dumps({key: dict(enumerate(names))}))


@pytest.mark.parametrize("count", [2, 3, 4])
def test_every_form_gives_the_same_pixels(tmp_path, count):
    voxels = VOXELS[..., :count]
    whole, parts = save(tmp_path / "whole.nii.gz", voxels), save_apart(tmp_path, "x", voxels)
    in_itk = [SimpleITK.ReadImage(part) for part in parts]
    SimpleITK.WriteImage(SimpleITK.JoinSeries(in_itk), joined := tmp_path / "joined.nii")
    vectors = [tmp_path / f"vector{suffix}" for suffix in (".nii.gz", ".nrrd", ".mha")]
    for path in vectors:
        SimpleITK.WriteImage(SimpleITK.Compose(in_itk), path)
    readers = None, ScanReader(), ScanReader(display=False)
    tensors = [LoadImage(reader, ensure_channel_first=True)(given) for reader in readers for given in (whole, parts)]
    array = np.moveaxis(voxels[::-1, ::-1], -1, 0)  # in RAS order
    expected = read_image(whole).pixels
    assert expected.shape == (6, 64, 64, 3)
    for form in (parts[0], joined, *vectors, *tensors, array):
        scan = load_scan(form, None)
        assert scan.geometry.channels == ("",) * count
        assert np.array_equal(scan.pixels, expected)
    values, geometry = read_values(parts[0])
    assert np.array_equal(geometry.to_source(values[..., -1]), voxels[..., -1])


def test_each_channel_is_scaled_as_it_would_be_alone(tmp_path):
    ct = ct_volume()
    pet = np.random.default_rng(0).gamma(2, 0.5, ct.shape).astype(np.float32)
    parts = [save(tmp_path / f"x_000{number}.nii", each.T) for number, each in enumerate((ct, pet))]
    mixed = read_image(parts[0]).pixels
    for part, colour in zip(parts, (0, 2), strict=True):
        assert np.array_equal(mixed[..., colour], read_image(part.rename(tmp_path / "alone.nii")).pixels[..., 0])


@pytest.mark.parametrize("is_vector", [False, True])
def test_the_mask_is_one_volume_on_the_images_grid(tmp_path, is_vector):
    affine = np.array([[0, 0.8, 0, -5], [-0.8, 0, 0, 7], [0, 0, -3, 11], [0, 0, 0, 1]])
    image = nibabel.Nifti1Image(VOXELS[:, :, :, None] if is_vector else VOXELS, affine)
    image.header.set_intent("vector" if is_vector else "none")
    nibabel.save(image, path := tmp_path / "x.nii.gz")
    geometry = read_image(path).geometry
    write_mask(read_mask(save(tmp_path / "given.nii", MASK, affine), geometry), geometry, tmp_path / "mask.nii")
    written = nibabel.load(tmp_path / "mask.nii")
    assert np.array_equal(written.dataobj, MASK)
    assert np.allclose(written.affine, affine)
    ours, theirs = SimpleITK.ReadImage(tmp_path / "mask.nii"), SimpleITK.ReadImage(path)
    place = theirs.TransformIndexToPhysicalPoint((9, 20, 5, 0)[: theirs.GetDimension()])[:3]
    assert np.allclose(ours.TransformIndexToPhysicalPoint((9, 20, 5)), place)
    with pytest.raises(InputError, match="holds 4 volumes, and a mask is one"):
        read_mask(path)


def test_a_channel_may_be_stored_in_another_orientation(tmp_path):
    first, second = save_apart(tmp_path, "x", VOXELS[..., :2])
    expected = read_image(first).pixels
    nibabel.save(nibabel.load(second).as_reoriented([[2, -1], [0, 1], [1, -1]]), second)
    assert np.array_equal(read_image(first).pixels, expected)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda parts: parts[2].unlink(), r"lacks the channel file b_0002\.nii\.gz"),
        (lambda parts: parts[0].unlink(), r"lacks the channel file b_0000\.nii\.gz"),
        (lambda parts: parts[1].write_bytes(parts[1].read_bytes()[:999]), r"b_0001\.nii\.gz: .*cut off"),
        (lambda parts: save(parts[1], VOXELS[:32, ..., 0]), "another grid .32 x 64 x 6 voxels against 64 x 64 x 6"),
        (lambda parts: save(parts[1], VOXELS[..., 0], AFFINE + np.eye(4, k=3)), "another grid .its origin"),
        (lambda parts: save(parts[1], VOXELS), "itself holds several channels"),
    ],
)
def test_a_bad_channel_fails_its_image_alone(tmp_path, spoil, cause):
    save_apart(tmp_path, "a", VOXELS[..., :3])
    spoil(save_apart(tmp_path, "b", VOXELS[..., :3]))
    good, bad = find_images(tmp_path).sources
    assert len(read_image(good).geometry.channels) == 3
    assert good.digest() != bad.digest()
    with pytest.raises(InputError, match=cause):
        read_image(bad)


def test_a_dataset_json_names_the_channels_and_says_how_many(tmp_path):
    first, _ = save_apart(tmp_path / "imagesTs", "x", VOXELS[..., :2])
    describe(tmp_path, "channel_names", "CT", "zscore")
    for root in (tmp_path, first.parent, first):
        (source,) = find_images(root).sources
        assert read_image(source).geometry.channels == ("CT", "")
    describe(tmp_path, "channel_names", *"abc")
    with pytest.raises(InputError, match="lacks the channel file x_0002"):
        read_image(first)
    describe(tmp_path, "channel_names", *"abcde")
    with pytest.raises(InputError, match="has 5 channels, and at most 4"):
        read_image(first)
    with pytest.raises(InputError, match=r"has 4 channels, but its dataset\.json names 5"):
        read_image(save(tmp_path / "imagesTs/whole.nii", VOXELS))


def test_time_points_are_not_taken_for_channels_unless_they_are_named(tmp_path):
    image = nibabel.Nifti1Image(VOXELS[..., :2], AFFINE)
    image.header.set_xyzt_units("mm", "sec")
    image.header["pixdim"][4] = 2.5
    nibabel.save(image, path := tmp_path / "x.nii")
    with pytest.raises(InputError, match="its header calls time points"):
        read_image(path)
    describe(tmp_path, "modality", "T2", "ADC")
    assert read_image(path).geometry.channels == ("T2", "ADC")
    with pytest.raises(InputError, match="both time points and channels"):
        read_image(save(tmp_path / "both.nii", VOXELS.reshape(64, 64, 6, 2, 2)))


@pytest.mark.parametrize(
    ("names", "count"),
    [
        ("imagesTr/x_0000 imagesTr/x_0001 labelsTr/x", 1),
        ("imagesTr/x_0000 imagesTr/x_0001 labelsTr/x_0000 labelsTr/x_0001", 2),
        ("images/x_0000 images/x_0001 masks/x_0000_seg masks/x_0001_seg", 2),
        ("images/case_0000 images/case_0001 masks/case", 1),
        ("imagesTr/a_0000_0000 imagesTr/a_0001_0000 labelsTr/a_0000 labelsTr/a_0001", 2),
        ("imagesTr/a_0001_0000 imagesTr/a_0001_0001 labelsTr/a_0001", 1),
        ("imagesTs/case_0000 imagesTs/case_0001", 1),
        ("case_0000 case_0001", 2),
        ("case_7_0000 case_7_0001", 1),
        ("x_0001 x_0002", 2),
        ("x_0000 x_0001 x_0002 x_0003 x_0004", 5),
    ],
)
def test_numbered_cases_are_not_channels(tmp_path, names, count):
    for name in names.split():
        save(tmp_path / f"{name}.nii", MASK if name.startswith(("labels", "masks")) else VOXELS[..., 0])
    images = find_images(tmp_path).sources
    assert len(images) == count
    for masks in [*tmp_path.glob("labelsTr"), *tmp_path.glob("masks")]:
        assert list(pair_masks(images, masks).pairs) == images


def test_pictures_are_channels_only_in_a_data_set(tmp_path):
    (images := tmp_path / "imagesTr").mkdir()
    for number in range(3):
        Image.fromarray(photograph(20, 24, 0)[..., number]).save(images / f"x_000{number}.png")
    assert len(find_images(images).sources) == 3
    describe(tmp_path, "channel_names", *"RGB")
    Image.fromarray(colours := photograph(20, 24, 1)).save(images / "y_0000.png")
    apart, together = map(read_image, find_images(images).sources)
    assert (apart.geometry.channels, together.geometry.channels) == (tuple("RGB"), ())
    assert np.array_equal(together.pixels[0], colours)


def test_a_fourth_byte_is_alpha_only_if_it_is_mostly_opaque(tmp_path):
    voxels = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 4), np.uint8)
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(voxels, isVector=True), path := tmp_path / "x.nii")
    assert len(read_image(path).geometry.channels) == 4
    voxels[..., 3] = 255
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(voxels, isVector=True), path)
    scan = read_image(path)
    assert not scan.geometry.channels
    assert np.array_equal(scan.geometry.to_source(scan.pixels[..., 1]).T, voxels[..., 1])


def test_which_channels_agree():
    assert load_scan(np.ones((3, 8, 8, 8), np.uint8), None).geometry.channels == PERHAPS_COLOURS
    for one, other in [(PERHAPS_COLOURS, ()), (PERHAPS_COLOURS, tuple("abc")), (("t2", ""), ("T2", "ADC"))]:
        check_channels(one, other, "it")
    for one, other in [(PERHAPS_COLOURS, ("", "")), ((), ("", "", "")), (("ADC", "T2"), ("T2", "ADC"))]:
        with pytest.raises(InputError, match="but it has"):
            check_channels(one, other, "it")
