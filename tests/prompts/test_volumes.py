"""A prompt outlines its slice, and that is carried through the object."""

import nibabel
import numpy as np
import pytest

from monai_fss import Segmenter
from monai_fss.prompts.volume import carry
from tests.masks import dice

pytestmark = pytest.mark.slow

X, Y, Z = np.indices((96, 72, 20))
ONE = np.hypot(np.hypot(X - 28, Y - 30), 3 * (Z - 8)) < 17
OTHER = np.hypot(np.hypot(X - 72, Y - 44), 3 * (Z - 12)) < 13


@pytest.fixture(scope="module")
def segmenter():
    return Segmenter(device="cpu")


def write(folder, signs):
    voxels = np.random.default_rng(0).normal(200 + 500.0 * (ONE | OTHER), 25).astype(np.int16)
    nibabel.save(nibabel.Nifti1Image(voxels, np.diag([*signs, 3.0, 1])), folder / "scan.nii")
    return folder / "scan.nii"


@pytest.mark.parametrize(
    ("signs", "box"),
    [((-1, -1), (12, 14, 8, 45, 47, 9)), ((-1, 1), (12, 14, 3, 45, 47, 14)), ((1, 1), (28, 14, 3, 28, 47, 14))],
    ids=["LPS, on a slice", "LAS, round all of it", "RAS, on a sagittal slice"],
)
def test_a_box_gives_its_whole_object(segmenter, tmp_path, signs, box):
    assert dice(segmenter(write(tmp_path, signs), box=box).mask, ONE) > 0.88


def test_clicks_add_and_remove_whole_objects(segmenter, tmp_path):
    path = write(tmp_path, (-1, 1))
    first = segmenter(path, foreground=[(28, 30, 8)]).mask > 0
    both = segmenter(path, foreground=[(28, 30, 8), (72, 44, 12)]).mask > 0
    assert dice(first, ONE) > 0.88 and dice(both & ~first, OTHER) > 0.85 and both[first].all()
    assert np.array_equal(segmenter(path, foreground=[(28, 30, 8)], background=[(72, 44, 12)]).mask > 0, first)


def test_a_removal_stays_near_its_click_whatever_the_completion_says():
    mask, changed = np.zeros((40, 60, 60), bool), np.zeros((60, 60), bool)
    mask[:, 5:55, 5:55], changed[5:9, 5:9] = True, True
    before = mask.copy()
    mask[20] &= ~changed
    carry(mask, 20, changed, [22], lambda drawn: np.zeros(drawn.shape, bool), (1.0, 1.0, 1.0))
    slices, rows, columns = np.nonzero(before & ~mask)
    assert (slices.min(), slices.max()) == (13, 21) and max(rows.max(), columns.max()) < 14


def test_a_false_object_goes_whole_and_a_tip_takes_nothing_else():
    before = np.moveaxis(ONE | OTHER, 2, 0)
    for index, own, left in [(12, OTHER, ONE), (3, ONE, None)]:
        mask = before.copy()
        mask[index] &= ~own[..., index]
        expected = mask.copy() if left is None else np.moveaxis(left, 2, 0)
        carry(mask, index, own[..., index], [], lambda drawn: drawn == 1, (3.0, 1.0, 1.0))
        assert np.array_equal(mask, expected)
