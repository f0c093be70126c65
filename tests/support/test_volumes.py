import nibabel as nib
import numpy as np
import pytest

from monai_fss.inference.inferer import FewShotInferer
from monai_fss.io.geometry import Geometry
from monai_fss.io.images.reading import Scan, read_image
from monai_fss.support.support import BACKGROUND_SLICES, OBJECT_SLICES, make_support
from monai_fss.support.support_set import SupportSet, load_support
from monai_fss.transforms.loading import to_tensor
from monai_fss.transforms.restore import restore_mask
from tests.masks import dice, ellipsoid


def numbered_sample(depth, labelled):
    pixels = np.broadcast_to((np.arange(depth) % 256).astype(np.uint8)[:, None, None, None], (depth, 8, 8, 1))
    mask = np.zeros((depth, 8, 8), np.uint8)
    mask[list(labelled), 2:6, 2:6] = 1
    return make_support(Scan(pixels, Geometry((depth, 8, 8), is_volume=True)), mask)


@pytest.mark.parametrize(
    ("labelled", "used", "said"),
    [
        ([1, 2, 3, 4], range(7), "background"),
        ([2, 3, 4], [2, 3, 4], "are drawn"),
        (range(7), range(7), "7 of its 7"),
        ([1, 2, 5], [1, 2, 5], "are drawn"),
        ([3], [3], "are drawn"),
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


@pytest.mark.parametrize(("second", "is_one_piece"), [(0.0, True), (0.25, False)])
def test_the_supports_say_whether_a_label_is_one_piece(toy, tmp_path, second, is_one_piece):
    mask = ellipsoid((12, 40, 40), (0, -0.4, 0)) | ellipsoid((12, 40, 40), (0, 0.6, 0), (0.6, second + 1e-6, 0.4))
    support = SupportSet(toy())
    support.add("a", Scan(np.uint8(200) * mask.numpy()[..., None], Geometry((12, 40, 40), True)), mask.numpy())
    support.save(tmp_path / "p.fss")
    assert load_support(toy(), tmp_path / "p.fss").network.prototype.one_piece == [is_one_piece]


@pytest.mark.parametrize(("places", "side"), [([-0.5], -1), ([0.5, 0.6], 1), ([0.1], 0), ([-0.5, 0.5], 0)])
def test_the_supports_say_on_which_side_a_label_lies(toy, places, side):
    support = SupportSet(toy())
    for at in places:
        mask = ellipsoid((3, 40, 40), (0, 0, at), (0.6, 0.3, 0.3)).numpy()
        support.add(str(at), Scan(np.uint8(200) * mask[..., None], Geometry(mask.shape, True)), mask)
    support.apply()
    assert support.network.prototype.sides == [side]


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
    assert network.prototype.sizes == pytest.approx([3 * labelled.sum()])
    scan = read_image(tmp_path / "b.nii.gz", 224)
    logits = FewShotInferer(full_size=False)(to_tensor(scan)[None], network)
    assert logits.shape == (1, 1, 224, 224, 14) and logits.meta["likeness"].shape == (1,)
    assert network.encoder.encoded == 14
    mask = restore_mask(logits[0].as_tensor(), scan.geometry.shape)
    assert dice(scan.geometry.to_source(mask), expected) > 0.85
