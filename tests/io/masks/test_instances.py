import numpy as np
import pytest

from monai_fss.io.masks.instances import Layout, are_instances
from monai_fss.scoring import evaluate
from monai_fss.support.files import list_pairs
from monai_fss.support.instances import merge_instances
from tests.io.builders import save, save_nifti
from tests.io.numbered import nuclei, organs

CUBE = (32, 48, 48)


def vertebrae(first, last):
    """Alike, apart and numbered in order, and yet classes."""
    spine = np.zeros((4, 100, 8), np.uint8)
    for value in range(first, last + 1):
        spine[:, 4 * value : 4 * value + 3, 2:6] = value
    return spine


INSTANCES = {
    "one crowded picture": [nuclei(250)],
    "one picture": [nuclei(15)],
    "one volume": [nuclei(60, shape=CUBE)],
    "equally crowded pictures": [nuclei(40, seed) for seed in range(2)],
    "some with a few": [nuclei(count, count) for count in (1, 2, 3, 9, 0)],
    "some volumes with a few": [nuclei(count, count, CUBE) for count in (2, 12)],
    "similar counts": [nuclei(count, count) for count in (8, 9, 11)],
    "one count for all": [np.where(nuclei(6, k), nuclei(6, k) + 6 * k, 0) for k in range(3)],
    "beside a binary mask": [nuclei(20), 255 * (nuclei(9) > 0)],
}
CLASSES = {
    **{f"{count} organs": [organs(np.arange(1, count + 1))] for count in (13, 117)},
    "organs, some out of view": [organs(np.arange(1, count + 1), count) for count in (13, 12, 5)],
    "a brain": [organs([2, 41, 3, 42, 4, 43, *range(1001, 1036), *range(2001, 2036), *range(251, 256)])],
    "one spine": [vertebrae(1, 24)],
    "parts of spines": [vertebrae(1, 7), vertebrae(8, 19), vertebrae(16, 24)],
    "radiographs of spines": [vertebrae(1, 17)[:1]] * 2,
    "organ, tumour and cyst": [nuclei(count) for count in (1, 2, 3)],
    "kinds of nuclei": [np.where(nuclei(50, k), nuclei(50, k) % k + 1, 0) for k in (3, 6, 8)],
    "equal parcels": [nuclei(117, shape=CUBE)] * 2,
}


@pytest.mark.parametrize("name", INSTANCES | CLASSES)
def test_a_folder_tells_instances_from_classes(name):
    assert are_instances(map(Layout.of, (INSTANCES | CLASSES)[name])) == (name in INSTANCES)


def scored(root, truths, predictions, **options):
    for folder, masks in (("truth", truths), ("predicted", predictions)):
        (root / folder).mkdir()
        for name, mask in enumerate(masks):
            if len(mask) > 1:
                save_nifti(root / folder / f"{name}.nii", mask.astype(np.uint16), np.eye(4))
            else:
                save(root / folder / f"{name}.png", mask[0].astype(np.uint16))
    return evaluate(root / "predicted", root / "truth", root / "scores", **options)


@pytest.mark.parametrize("counts", [(250, 3), (4,)])
@pytest.mark.parametrize(
    "number", [np.sign, lambda mask: 255 * np.sign(mask), lambda mask: np.where(mask, mask + 1, 0)]
)
def test_numbered_truth_is_one_object_however_predictions_number_it(tmp_path, counts, number):
    truths = [nuclei(count, count) for count in counts]
    found = [np.roll(mask, 1, axis=2) for mask in truths]
    expected = np.mean(
        [np.sum((one > 0) & (other > 0)) / np.sum(one > 0) for one, other in zip(truths, found, strict=True)]
    )
    assert scored(tmp_path, truths, map(number, found)).means["dsc"] == pytest.approx(expected)


def test_organs_are_scored_apart(tmp_path):
    truth = organs(np.arange(1, 14))
    swapped = np.array([0, 2, 1, *range(3, 14)])[truth]
    assert scored(tmp_path, [truth], [swapped]).means["dsc"] == pytest.approx(11 / 13)


def test_chambers_of_one_size_stay_labels_against_a_binary_prediction(tmp_path):
    heart = np.pad(np.kron([[[1, 2, 3, 4]]], np.ones((1, 9, 9), int)), ((0, 0), (2, 2), (2, 2)))
    assert scored(tmp_path, [heart], [heart == 1]).means["dsc"] == pytest.approx(1 / 4)


def test_labels_pick_one_of_the_numbers(tmp_path):
    truth = nuclei(40)
    assert scored(tmp_path, [truth], [truth == 7], labels="7").means["dsc"] == 1


@pytest.mark.parametrize(("counts", "values"), [((300, 2, 0), [(255,), (255,), ()]), ((2, 3), [(1, 2), (1, 2, 3)])])
def test_numbered_supports_teach_one_label(counts, values):
    masks = [nuclei(count)[0] for count in counts]
    listed = merge_instances(list_pairs((np.uint8(50 + 99 * (mask > 0)), mask) for mask in masks))
    samples = [load() for load in listed.loaders.values()]
    assert [sample.values for sample in samples] == values
    for sample, mask in zip(samples, masks, strict=True):
        assert (sample.masks > 0).mean() == pytest.approx((mask > 0).mean(), rel=0.1)
