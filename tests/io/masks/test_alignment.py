"""Masks lie on their images in nibabel and in SimpleITK, whichever of the two wrote them."""

import nibabel
import nrrd
import numpy as np
import pytest
import SimpleITK
from nibabel.affines import from_matvec
from scipy.spatial.transform import Rotation

from monai_fss.data import read_geometry, read_mask, read_values, write_mask
from monai_fss.errors import InputError
from tests.io.builders import blob, ct_volume, photograph, save, save_nifti, save_series

CT = ct_volume()
LAS = from_matvec(np.diag([-0.7, 0.8, 1.1]), [30, -20, 10])

SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)


def mirrored(affine, shape, axis):
    """The same box of voxels, with one axis reversed."""
    flip = np.eye(4)
    flip[axis, axis], flip[axis, 3] = -1, shape[axis] - 1
    return affine @ flip


def random_nifti(generator):
    shape = [(11, 9, 7), (11, 9, 7), (9, 9, 9), (11, 9, 1), (11, 9)][generator.integers(5)]
    rotation = Rotation.random(random_state=generator).as_matrix() if generator.random() < 0.5 else np.eye(3)
    steps = generator.uniform(0.4, 3, 3) * generator.choice([-1, 1], 3)
    qform = from_matvec((np.eye(3) if len(shape) == 2 else rotation) * steps, generator.uniform(-90, 90, 3))
    sform = [
        qform,
        mirrored(qform, (*shape, 1), generator.integers(3)),
        from_matvec(qform[:3, :3], qform[:3, 3] + generator.uniform(-30, 30, 3)),
        qform @ from_matvec([[1, 0, 0], [0, 1, 0.003], [0, 0, 1.0]]),
        qform @ np.diag([2, 2, 2, 1]),
    ][generator.integers(5)]
    image = nibabel.Nifti1Image(generator.integers(0, 99, shape).astype(np.int16), None)
    image.header.set_qform(qform, int(generator.integers(3)))
    image.header.set_sform(sform, int(generator.choice([0, 1, 2, 4])))
    image.header["xyzt_units"] = generator.choice([0, 1, 2, 3, 10, 7, 58, 59])
    return image


def assert_same_grid(mask, image):
    assert mask.GetSize() == image.GetSize()
    for measure in ("GetOrigin", "GetSpacing", "GetDirection"):
        assert getattr(mask, measure)() == pytest.approx(getattr(image, measure)(), rel=1e-5, abs=1e-5)


def marked(image):
    """What a program built on ITK would draw: a mask that no turn leaves the same, with an empty margin."""
    voxels = SimpleITK.GetArrayFromImage(image) > 50
    voxels[..., :2] = voxels[..., :1, :] = False
    mask = SimpleITK.GetImageFromArray(voxels.astype(np.uint8))
    mask.CopyInformation(image)
    return mask, voxels


def assert_itks_masks_fit(folder, image, geometry):
    mask, voxels = marked(image)
    forms = {"whole.nii.gz": mask, "whole.nrrd": mask, "cropped.nrrd": mask[2:, 1:], "cropped.nii": mask[2:, 1:]}
    if image.GetDimension() == 3 and np.linalg.det(np.reshape(image.GetDirection(), (3, 3))) < 0:
        forms |= {"slicer.nrrd": mask[2:, :, ::-1], "slicer.nii": mask[:, :, ::-1]}
    for name, form in forms.items():
        SimpleITK.WriteImage(form, folder / name)
        assert np.array_equal(geometry.to_source(read_mask(folder / name, geometry)).T.reshape(voxels.shape), voxels)


@pytest.mark.parametrize("seed", range(100))
def test_masks_lie_on_a_nifti_whatever_its_header(tmp_path, seed):
    nibabel.save(random_nifti(np.random.default_rng(seed)), path := tmp_path / "image.nii")
    values, geometry = read_values(path)
    write_mask(values[..., 0] > 50, geometry, written := tmp_path / "mask.nii.gz")
    image, mask = nibabel.load(path), nibabel.load(written)
    assert np.array_equal(mask.dataobj, image.get_fdata() > 50)
    assert np.array_equal(mask.affine, image.affine)
    script = save_nifti(tmp_path / "script.nii", np.uint8(mask.dataobj), image.affine)  # It loses codes and units.
    for given in (written, script):
        assert np.array_equal(read_mask(given, geometry), values[..., 0] > 50)
    in_itk = SimpleITK.ReadImage(written)
    try:
        image_in_itk = SimpleITK.ReadImage(path)
    except RuntimeError:
        assert image.header["qform_code"] == 0  # Its only form is sheared.
    else:
        assert_same_grid(in_itk, image_in_itk)
    assert_itks_masks_fit(tmp_path, in_itk, geometry)


@pytest.mark.parametrize("axis", range(3))
def test_a_mask_that_two_readings_would_mirror_is_never_guessed(tmp_path, axis):
    image = nibabel.Nifti1Image(CT, mirrored(LAS, CT.shape, axis))
    image.header.set_qform(LAS, "scanner")
    nibabel.save(image, tmp_path / "image.nii")
    geometry = read_geometry(tmp_path / "image.nii")
    reoriented = save_nifti(tmp_path / "mask.nii", np.flip(np.uint8(CT > 50), axis), LAS)
    with pytest.raises(InputError, match="ambiguous"):
        read_mask(reoriented, geometry)


def test_a_mask_with_no_orientation_is_not_mirrored_by_a_guess(tmp_path):
    mask = nibabel.Nifti1Image(np.uint8(CT > 50), None)
    nibabel.save(mask, tmp_path / "mask.nii")
    image = save_nifti(tmp_path / "image.nii", CT, mirrored(mask.header.get_base_affine(), CT.shape, 0))
    with pytest.raises(InputError, match="does not lie on its image"):
        read_mask(tmp_path / "mask.nii", read_geometry(image))
    nibabel.save(nibabel.AnalyzeImage(CT, LAS), tmp_path / "bare.hdr")
    geometry = read_geometry(tmp_path / "bare.hdr")
    assert np.array_equal(geometry.to_source(read_mask(tmp_path / "mask.nii", geometry)), CT > 50)


def test_the_mask_of_a_nifti_2_opens_in_itk(tmp_path):
    nibabel.save(nibabel.Nifti2Image(CT, LAS), tmp_path / "image.nii")
    values, geometry = read_values(tmp_path / "image.nii")
    write_mask(values[..., 0] > 50, geometry, tmp_path / "mask.nii")
    assert np.allclose(nibabel.load(tmp_path / "mask.nii").affine, LAS)
    assert_same_grid(
        *(SimpleITK.ReadImage(each) for each in (tmp_path / "mask.nii", save_nifti(tmp_path / "1.nii", CT, LAS)))
    )


@pytest.mark.parametrize("options", [{"tilt": 0.3}, {"tilt": 0.004}, {"heights": [0, 1, 2, 3, 5, 7, 9, 12]}])
def test_itks_masks_fit_a_tilted_or_uneven_series(tmp_path, options):
    files = save_series(tmp_path / "case", CT, **options)
    assert_itks_masks_fit(tmp_path, SimpleITK.ReadImage(list(map(str, files))), read_geometry(tmp_path / "case"))


@pytest.mark.parametrize("suffix", [".nrrd", ".nhdr", ".mha", ".mhd", ".hdr"])
@pytest.mark.parametrize("seed", range(4))
def test_masks_lie_on_what_itk_wrote(tmp_path, suffix, seed):
    generator = np.random.default_rng(seed)
    image = SimpleITK.GetImageFromArray(CT if seed else CT[3])
    axes = image.GetDimension()
    rotation = np.linalg.qr(generator.normal(size=(axes, axes)))[0] * generator.choice([-1, 1], axes)
    image.SetDirection(rotation.ravel().tolist())
    image.SetSpacing(generator.uniform(0.4, 3, axes).tolist())
    image.SetOrigin(generator.uniform(-90, 90, axes).tolist())
    SimpleITK.WriteImage(image, tmp_path / f"image{suffix}", useCompression=bool(seed % 2))
    values, geometry = read_values(tmp_path / f"image{suffix}")
    write_mask(values[..., 0] > 50, geometry, tmp_path / "mask.nii")
    mask = SimpleITK.ReadImage(tmp_path / "mask.nii")
    assert_same_grid(mask, image)
    assert np.array_equal(SimpleITK.GetArrayFromImage(mask), SimpleITK.GetArrayFromImage(image) > 50)
    SimpleITK.WriteImage(image, tmp_path / "copy.nii")
    assert np.allclose(*(nibabel.load(tmp_path / name).affine[:axes] for name in ("mask.nii", "copy.nii")), atol=1e-4)
    assert_itks_masks_fit(tmp_path, image, geometry)


@pytest.mark.parametrize("kind", [nibabel.AnalyzeImage, nibabel.Spm2AnalyzeImage, nibabel.Nifti1Pair])
@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_masks_lie_on_a_pair_that_nibabel_wrote(tmp_path, kind, suffix):
    nibabel.save(kind(CT, LAS), path := tmp_path / f"image.hdr{suffix}")
    values, geometry = read_values(path)
    write_mask(values[..., 0] > 50, geometry, tmp_path / "mask.nii")
    mask, image = nibabel.load(tmp_path / "mask.nii"), SimpleITK.ReadImage(tmp_path / f"image.img{suffix}")
    assert np.array_equal(mask.dataobj, CT > 50)
    assert np.allclose(mask.affine, nibabel.load(path).affine)
    assert_same_grid(SimpleITK.ReadImage(tmp_path / "mask.nii"), image)
    assert_itks_masks_fit(tmp_path, image, geometry)


@pytest.mark.parametrize(
    "header",
    [
        {},
        {"spacings": [2, 3, 4], "axis mins": [5, 6, 7]},
        {"spacings": [2, 3, 4], "axis mins": [5, 6, 7], "centerings": ["node"] * 3},
        {"space": "RAS", "space directions": np.diag([2.0, 3, 4]), "space units": ["um"] * 3},
        {"space": "LPS", "space directions": [[2, 0, 0], [0, 3, 0], [0, 0.003, 4]]},
    ],
)
def test_masks_lie_on_an_nrrd_whatever_its_header(tmp_path, header):
    nrrd.write(str(tmp_path / "image.nrrd"), CT, header)
    values, geometry = read_values(tmp_path / "image.nrrd")
    write_mask(values[..., 0] > 50, geometry, tmp_path / "mask.nii")
    mask, image = (SimpleITK.ReadImage(tmp_path / name) for name in ("mask.nii", "image.nrrd"))
    for corner in ((0, 0, 0), (7, 19, 23)):
        place = image.TransformIndexToPhysicalPoint(corner)
        assert mask.TransformPhysicalPointToContinuousIndex(place) == pytest.approx(corner, abs=0.1)


def test_a_cropped_or_padded_mask_is_pasted_by_its_origin(tmp_path):
    geometry = read_geometry(save_nifti(tmp_path / "image.nii", CT, LAS))
    whole = np.zeros(CT.shape, np.uint8)
    whole[2:5, 4:9, 6:20] = np.random.default_rng(0).integers(0, 3, (3, 5, 14))
    padded = nibabel.Nifti1Image(np.pad(whole, 3), LAS @ from_matvec(np.eye(3), [-3, -3, -3]))
    for part in (
        padded,
        padded.slicer[5:8, 7:12, 9:23],
        padded.slicer[:8, 2:, 9:].as_reoriented([[2, -1], [0, 1], [1, -1]]),
    ):
        nibabel.save(part, tmp_path / "mask.nii")
        assert np.array_equal(geometry.to_source(read_mask(tmp_path / "mask.nii", geometry)), whole)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (from_matvec(np.eye(3), [6, 0, 0]), "16 of its drawn voxels are outside"),
        (from_matvec(np.eye(3), [-9, 0, 0]), "48 of its drawn voxels are outside"),
        (from_matvec(np.eye(3), [1.4, 0, 0]), "is 3 x 4 x 4, but its image is 8 x 20 x 24"),
        (np.diag([2, 2, 2, 1]), "is 3 x 4 x 4"),
    ],
)
def test_a_part_that_is_off_the_grid_is_refused(tmp_path, change, cause):
    geometry = read_geometry(save_nifti(tmp_path / "image.nii", CT, LAS))
    with pytest.raises(InputError, match=cause):
        read_mask(save_nifti(tmp_path / "mask.nii", np.ones((3, 4, 4), np.uint8), LAS @ change), geometry)


def test_a_small_mask_with_no_affine_is_not_taken_for_a_part(tmp_path):
    mask = save_nifti(tmp_path / "mask.nii", np.ones((4, 10, 1), np.uint8), np.eye(4))
    for image in (save_nifti(tmp_path / "a.nii", CT, np.eye(4)), save(tmp_path / "a.png", photograph())):
        with pytest.raises(InputError, match="is 4 x 10, but"):
            read_mask(mask, read_geometry(image))


def test_a_photographs_mask_may_be_cropped_or_reoriented(tmp_path):
    geometry = read_geometry(save(tmp_path / "a.jpg", photograph(), dpi=(72, 72)))
    place = {"space": "LPS", "space directions": np.diag([0.35, 0.35, 1]), "space origin": [0.35 * 5, 0.35 * 3, 0]}
    nrrd.write(str(tmp_path / "part.nrrd"), np.uint8(blob()[3:40, 5:50].T[..., None]), place)
    write_mask(blob()[None], geometry, tmp_path / "mask.nii")
    nibabel.save(nibabel.as_closest_canonical(nibabel.load(tmp_path / "mask.nii")), tmp_path / "ras.nii")
    for name in ("part.nrrd", "ras.nii"):
        assert np.array_equal(read_mask(tmp_path / name, geometry)[0], blob())
