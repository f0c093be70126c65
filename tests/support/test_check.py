"""Leaving supports out, against prototypes that really never had them."""

import numpy as np
import pytest
from PIL import Image

from monai_fss import Segmenter
from monai_fss.finetuning.fit import fit
from monai_fss.io.images.reading import scan_from_array
from tests.masks import dice


def labelled(shapes, seed):
    scan, disc, square = shapes(seed)
    return scan, disc + 2 * square


def write(folder, cases):
    for number, (scan, mask) in enumerate(cases):
        for part, array in (("images", scan.pixels[0]), ("masks", mask)):
            (folder / part).mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(folder / part / f"patient{number}.png")
    return folder


def test_the_expected_dsc_is_that_of_each_support_by_the_others_and_none_is_learnt_twice(toy, shapes):
    cases = [labelled(shapes, seed) for seed in range(3)]
    masks = [Segmenter(cases[:at] + cases[at + 1 :], network=toy())(scan).mask for at, (scan, _) in enumerate(cases)]
    expected = {
        value: np.mean([dice(found == value, mask == value) for found, (_, mask) in zip(masks, cases, strict=True)])
        for value in (1, 2)
    }
    support = Segmenter(cases, network=toy()).support
    learnt = support.network.encoder.encoded
    assert support.check.expected == pytest.approx(expected, abs=2e-3) and not support.check.disagreeing
    assert support.network.encoder.encoded - learnt <= 2 * len(cases)


def test_a_wrong_mask_is_named_by_fit_the_summary_and_the_report_but_not_saved(toy, shapes, tmp_path):
    cases = [shapes(seed)[:2] for seed in range(5)]
    cases[3] = shapes(3)[::2]  # the square
    folder = write(tmp_path / "support", cases)
    notes = " ".join(fit(toy(), folder, tmp_path / "p.fss").notes)
    segmenter = Segmenter(folder, network=toy(), output=tmp_path / "out")
    summary = str(segmenter.segment_folder(folder / "images"))
    for text in (notes, summary, (tmp_path / "out/report.html").read_text("utf-8")):
        assert "Expected DSC: 0.7" in text and text.count("disagrees") == 1 and "patient3.png disagrees" in text

    saved = Segmenter(tmp_path / "p.fss", network=toy())
    assert b"patient" not in (tmp_path / "p.fss").read_bytes()
    assert saved.support.check.expected == segmenter.support.check.expected
    assert saved(shapes(9)[0]).confidence == pytest.approx(segmenter(shapes(9)[0]).confidence, abs=1e-3)


def test_confidence_moves_towards_the_supports_own_dsc(toy, shapes):
    segmenter = Segmenter([shapes(seed)[:2] for seed in range(4)], network=toy())
    scan, disc, _ = shapes(9)
    result = segmenter(scan)
    plain = Segmenter([shapes(seed)[:2] for seed in range(4)], network=toy())
    plain.support.checker = None
    assert plain(scan).confidence + 0.05 < result.confidence < dice(result.mask, disc)


def test_one_support_or_files_that_have_changed_give_no_check(toy, shapes, tmp_path):
    assert Segmenter([shapes(0)[:2]], network=toy()).support.check is None
    folder = write(tmp_path, [shapes(seed)[:2] for seed in range(2)])
    changed, gone = (Segmenter(folder, network=toy()) for _ in range(2))
    write(tmp_path, [shapes(5)[:2]])
    assert changed.support.check is None
    (folder / "masks/patient0.png").unlink()
    assert gone(shapes(9)[0]).mask.any() and gone.support.check is None


@pytest.mark.parametrize("has_empty", [False, True])
def test_no_object_is_ok_where_a_support_has_none_also_once_saved(toy, shapes, tmp_path, has_empty):
    blank = scan_from_array(np.full((96, 128, 3), 120, np.uint8))
    cases = [shapes(0)[:2]] + [(blank, np.zeros((96, 128), np.uint8))] * has_empty
    segmenter = Segmenter(cases, network=toy())
    segmenter.support.save(tmp_path / "p.fss")
    for each in (segmenter, Segmenter(tmp_path / "p.fss", network=toy())):
        assert not each(blank).mask.any() and each(blank).status == ("ok" if has_empty else "review")
