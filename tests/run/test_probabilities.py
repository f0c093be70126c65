"""``--probabilities``: on the source's grid, and never out of step with the masks."""

import nibabel
import numpy as np
import pytest
import SimpleITK
from PIL import Image

from monai_fss import Segmenter
from tests.io.builders import save_nifti
from tests.masks import dice, picture
from tests.run.conftest import correct


def files(segment):
    return sorted(path.name for path in segment.output.glob("probabilities/*"))


def test_a_pictures_are_those_of_its_mask_and_follow_it(segment):
    segment.output = segment.images / "out"
    assert segment() == 0 and files(segment) == []
    assert segment("--probabilities") == 0 and files(segment) == ["0.npy", "1.npy", "2.npy"]
    (probabilities,) = np.load(segment.output / "probabilities/0.npy")
    assert 0 <= probabilities.min() < 0.1 and 0.9 < probabilities.max() <= 1 and len(np.unique(probabilities)) > 100
    assert dice(probabilities > 0.5, picture(segment.mask("0.png"))) > 0.995
    assert segment("--probabilities") == 0 and "3 kept" in segment.printed

    correct(segment.mask("0.png"))
    (segment.images / "1.jpg").write_bytes((segment.images / "2.jpg").read_bytes())
    assert segment() == 0 and files(segment) == ["0.npy", "2.npy"]

    (segment.output / "probabilities/2.npy").write_bytes(b"edited")
    (segment.output / "probabilities/1.npy").write_bytes(b"foreign")
    assert segment("--probabilities") == 1 and "not written by" in segment.rows["1.jpg"]["message"]
    assert (segment.output / "probabilities/1.npy").read_bytes() == b"foreign"
    assert segment.backups("probabilities/2.npy") == [b"edited"]


@pytest.mark.parametrize("labels", [1, 2])
def test_a_volumes_lie_on_it_in_nibabel_and_itk(samples, tmp_path, labels):
    grey, truth = np.array(Image.open(samples / "a.png").convert("L")), picture(samples / "a_mask.png") > 0
    mask = truth.astype(np.uint8)
    mask[:20] = 2 * (labels - 1)
    affine = np.array([[0, -0.5, 0, 5], [0.7, 0, 0, 6], [0, 0, -3, 7], [0, 0, 0, 1]])
    (tmp_path / "in").mkdir()
    scan = save_nifti(tmp_path / "in/scan.nii", np.dstack([grey] * 3), affine)
    other = save_nifti(tmp_path / "other.nii", np.dstack([grey, grey, np.roll(grey, 1, 0)]), affine)
    support = [(other, save_nifti(tmp_path / "mask.nii", np.dstack([mask] * 3), affine))]
    segmenter = Segmenter(support, output=tmp_path / "in/out", probabilities=True)
    result = segmenter(scan)
    path = tmp_path / "in/out/probabilities/scan.nii.gz"
    written = nibabel.load(path)
    assert written.shape == (*grey.shape, 3, 2)[: 2 + labels] and np.allclose(written.affine, affine)
    values = written.get_fdata().reshape(*grey.shape, 3, labels)
    assert np.array_equal(np.moveaxis(values, -1, 0), result.probabilities)
    assert dice(values[..., 1, 0] > 0.5, truth) > 0.85
    ours, theirs = SimpleITK.ReadImage(path), SimpleITK.ReadImage(scan)
    corner = ours.TransformIndexToPhysicalPoint((9, 8, 2, 0)[: 2 + labels])[:3]
    assert corner == pytest.approx(theirs.TransformIndexToPhysicalPoint((9, 8, 2)))
    assert [row["image"] for row in segmenter.segment_folder(tmp_path / "in").rows] == ["scan.nii"]
