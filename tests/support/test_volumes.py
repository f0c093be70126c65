import nibabel as nib
import numpy as np
import pytest
import torch
from scipy import ndimage

from monai_fss.inference.inferer import FewShotInferer
from monai_fss.inference.volume import follow_shape, smooth_across_slices
from monai_fss.inference.volume_shape import centres, place
from monai_fss.io.geometry import Geometry
from monai_fss.io.images.reading import Scan, read_image
from monai_fss.networks.sums import SHAPE_GRID
from monai_fss.support.support import BACKGROUND_SLICES, OBJECT_SLICES, make_support
from monai_fss.support.support_set import load_support
from monai_fss.transforms.loading import to_tensor
from monai_fss.transforms.restore import restore_mask
from tests.masks import dice


def ellipsoid(shape, centre=(0, 0, 0), radii=(0.6, 0.3, 0.45)):
    axes = np.meshgrid(*(np.linspace(1 / n - 1, 1 - 1 / n, n) for n in shape), indexing="ij")
    return torch.from_numpy(sum(((x - c) / r) ** 2 for x, c, r in zip(axes, centre, radii, strict=True)) < 1)


SHAPE = ellipsoid((SHAPE_GRID,) * 3).float()[None]
SIZE = (24, 56, 56)
FLAT = torch.zeros(SIZE, dtype=torch.uint8)


def numbered_sample(depth, labelled):
    pixels = np.broadcast_to((np.arange(depth) % 256).astype(np.uint8)[:, None, None, None], (depth, 8, 8, 1))
    mask = np.zeros((depth, 8, 8), np.uint8)
    mask[list(labelled), 2:6, 2:6] = 1
    return make_support(Scan(pixels, Geometry((depth, 8, 8), is_volume=True)), mask)


@pytest.mark.parametrize(
    ("labelled", "used", "said"),
    [
        ([1, 2, 3, 4], range(7), "background"),
        ([2, 3, 4], [2, 3, 4], "not labelled"),
        (range(7), range(7), "7 of its 7"),
        ([1, 2, 5], [1, 2, 5], "not labelled"),
        ([3], [3], "not labelled"),
        ([], range(7), "background"),
    ],
)
def test_empty_slices_are_background_unless_the_labelled_ones_have_gaps_or_are_a_slab(labelled, used, said):
    sample = numbered_sample(7, labelled)
    assert sample.pixels[:, 0, 0, 0].tolist() == list(used)
    assert sample.masks.any((1, 2)).tolist() == [index in labelled for index in used]
    assert said in sample.note


def test_a_deep_volume_gives_a_bounded_number_of_slices():
    shown = numbered_sample(2000, range(900, 1000)).masks.any((1, 2))
    assert (shown.sum(), (~shown).sum()) == (OBJECT_SLICES, BACKGROUND_SLICES)


def test_a_thin_label_in_a_deep_volume_is_not_skipped():
    mask = np.ones((400, 8, 8), np.uint8)
    mask[7, :2] = 2
    assert make_support(Scan(mask[..., None], Geometry(mask.shape, is_volume=True)), mask).values == (1, 2)


@pytest.mark.parametrize("alike", [True, False])
def test_smoothing_is_a_convolution_between_alike_slices_and_leaves_unrelated_ones(alike):
    generator = torch.Generator().manual_seed(0)
    logits = 4 * torch.rand(6, 2, 56, 56, generator=generator) - 2
    greys = torch.randint(256, (1 if alike else 6, 56, 56), generator=generator, dtype=torch.uint8).expand(6, -1, -1)
    kernel = [0.6, 1, 0.6] if alike else [1]
    total, weight = (ndimage.convolve1d(x.numpy(), kernel, 0, mode="constant") for x in (logits.sigmoid(), logits**0))
    smooth_across_slices(logits, greys)
    np.testing.assert_allclose(logits.sigmoid(), total / weight, atol=1e-5)


@pytest.mark.parametrize("thickness", [1, 2, 3])
@pytest.mark.parametrize("sign", [1, -1], ids=["object", "gap"])
def test_smoothing_keeps_what_is_sure_however_thin(thickness, sign):
    logits = torch.full((8, 1, 56, 56), -12.0 * sign)
    logits[3 : 3 + thickness, :, 20:40, 20:40] = 3.5 * sign
    expected = logits > 0
    smooth_across_slices(logits, torch.arange(56, dtype=torch.uint8).expand(8, 56, 56))
    assert torch.equal(logits > 0, expected)


@pytest.mark.parametrize("centre", [(0.1, -0.1, 0.05), (0, 0.6, -0.5)])
def test_a_shape_is_placed_on_a_moved_and_stretched_copy(centre):
    target = ellipsoid(SIZE, centre, (0.66, 0.3, 0.4))
    with torch.inference_mode():
        placed = place(SHAPE.clone(), target.float())
    assert dice(placed.on_slices(centres(24), 56)[:, 0] > 0.5, target) > 0.9


def test_the_shape_bridges_doubtful_slices():
    target = ellipsoid(SIZE, (0.1, 0.1, 0))
    logits = torch.where(target, 4.0, -5.0)[:, None]
    logits[10:15].clamp_(max=-1)
    assert dice(logits[:, 0] > 0, target) < 0.7
    follow_shape(logits, FLAT, SHAPE)
    assert dice(logits[:, 0] > 0, target) > 0.88


def test_the_shape_invents_no_object():
    logits = torch.where(ellipsoid(SIZE), -1.0, -6.0)[:, None]
    follow_shape(logits, FLAT, SHAPE)
    assert logits.max() < 0


@pytest.mark.parametrize("second_radius", [0.15, 0.35])
def test_the_shape_does_not_overrule_what_the_network_is_sure_of(second_radius):
    target = ellipsoid(SIZE, (0, -0.4, 0), (0.5, 0.4, 0.3)) | ellipsoid(SIZE, (0, 0.6, 0.5), (second_radius,) * 3)
    logits = torch.where(target, 7.0, -7.0)[:, None]
    follow_shape(logits, FLAT, SHAPE)
    assert torch.equal(logits[:, 0] > 0, target)


def test_both_steps_together_keep_a_sure_lesion_in_one_slice_beside_the_organ():
    target = ellipsoid(SIZE)
    target[3, 4:10, 4:10] = True
    logits = torch.where(target, 6.5, -12.0)[:, None]
    greys = torch.arange(56, dtype=torch.uint8).expand(SIZE)
    smooth_across_slices(logits, greys)
    follow_shape(logits, greys, SHAPE)
    assert torch.equal(logits[:, 0] > 0, target)


def test_a_labelled_volume_teaches_another_through_a_saved_prototype(toy, tmp_path):
    def write(name, centre):
        inside = ellipsoid((48, 48, 14), centre, (0.5, 0.6, 0.6)).numpy()
        values = np.random.default_rng(0).normal(300, 10, inside.shape) + 400 * inside
        for part, array in (("", values.astype(np.float32)), ("_mask", 3 * inside.astype(np.uint8))):
            nib.save(nib.Nifti1Image(array, np.diag([1, 1, 3, 1])), tmp_path / f"{name}{part}.nii.gz")
        return inside

    labelled, expected = write("a", (0, 0, 0)), write("b", (0.2, -0.1, 0.1))
    support = load_support(toy(), [(tmp_path / "a.nii.gz", tmp_path / "a_mask.nii.gz")])
    assert load_support(toy(), [(tmp_path / "a.nii.gz", 3 * labelled)]).fingerprint == support.fingerprint
    support.save(tmp_path / "p.fss")
    network = load_support(toy(), tmp_path / "p.fss").network
    assert float(network.prototype.volume_shape.mean()) == pytest.approx(labelled.mean(), rel=0.05)
    scan = read_image(tmp_path / "b.nii.gz", 224)
    logits = FewShotInferer(full_size=False)(to_tensor(scan)[None], network)
    assert logits.shape == (1, 1, 224, 224, 14) and logits.meta["likeness"].shape == (1,)
    assert network.encoder.encoded == 14
    mask = restore_mask(logits[0].as_tensor(), scan.geometry.shape)
    assert dice(scan.geometry.to_source(mask), expected) > 0.85
