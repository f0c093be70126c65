import gc
import random
import weakref

import numpy as np
import pytest
import torch

from monai_fss.errors import InputError
from monai_fss.io.images.reading import scan_from_array
from monai_fss.support.labels import parse_labels
from monai_fss.support.support import make_support
from monai_fss.support.support_set import SupportSet, load_support
from monai_fss.transforms.loading import load_scan, to_tensor
from monai_fss.transforms.restore import restore_mask
from tests.masks import dice


def segment(support, scan):
    with torch.no_grad():
        logits = support.network(to_tensor(load_scan(scan, 224))[None])[0]
    return restore_mask(logits, scan.geometry.shape, list(support.labels))[0]


def taught(network, supports, labels=None):
    support = SupportSet(network, labels)
    for key, (scan, mask) in supports.items():
        support.add(key, scan, mask)
    support.apply()
    return support


def assert_same_prototype(first, second):
    assert (first.labels, first.fingerprint) == (second.labels, second.fingerprint)
    torch.testing.assert_close(first.network.prototype.readout, second.network.prototype.readout, atol=5e-3, rtol=0)


@pytest.mark.parametrize("seed", range(3))
def test_any_history_of_changes_equals_adding_what_is_left(toy, shapes, seed):
    rng, support, present = random.Random(seed), SupportSet(toy()), {}
    for step in range(9):
        key = rng.choice("abcd")
        if key in present and len(present) > 1 and rng.random() < 0.5:
            support.remove(key)
            del present[key]
            continue
        scan, disc, square = shapes(step)
        present[key] = scan, rng.choice([disc, 255 * disc, disc + 2 * square, 0 * disc])
        support.add(key, *present[key])
    support.apply()
    assert_same_prototype(support, taught(toy(), dict(reversed(present.items()))))


def test_removing_every_support_brings_the_built_in_prototype_back(toy, shapes):
    network = toy()
    built_in, before = network.prototype, SupportSet(network).fingerprint
    support = taught(network, {"a": shapes(0)[:2]})
    assert network.prototype is not built_in and support.fingerprint != before
    support.remove("a")
    support.apply()
    assert network.prototype is built_in and support.fingerprint == before


def test_the_fingerprint_follows_one_pixel_of_a_mask(toy, shapes):
    scan, disc, _ = shapes(0)
    edited = disc.copy()
    edited[0, 0] = 1
    assert taught(toy(), {"a": (scan, disc)}).fingerprint != taught(toy(), {"a": (scan, edited)}).fingerprint


def test_a_change_encodes_only_its_own_support_and_loaders_keep_no_pixels(toy, shapes):
    support, alive, costs = SupportSet(toy()), weakref.WeakSet(), []

    def load(seed):
        alive.add(sample := make_support(*shapes(seed)[:2]))
        return sample

    for seed in range(6):
        before = support.network.encoder.encoded
        support.add_loader(str(seed), lambda seed=seed: load(seed))
        support.apply()
        costs.append(support.network.encoder.encoded - before)
    before = support.network.encoder.encoded
    support.remove("2")
    support.apply()
    gc.collect()
    assert len(set(costs)) == 1 and support.network.encoder.encoded - before <= costs[0]
    assert not alive


def test_a_support_whose_file_changed_is_still_removed_exactly(toy, shapes):
    pairs = {key: shapes(seed)[:2] for seed, key in enumerate("abc")}
    support = SupportSet(toy())
    for key in pairs:
        support.add_loader(key, lambda key=key: make_support(*pairs[key]))
    pairs["b"] = shapes(9)[:2]
    support.remove("b")
    support.apply()
    assert_same_prototype(support, taught(toy(), {key: pairs[key] for key in "ac"}))


def test_a_refused_replacement_loses_nothing(toy, shapes):
    scan, disc, _ = shapes(0)
    support = taught(toy(), {"a": (scan, disc)})
    with pytest.raises(InputError, match="shape"):
        support.add("a", scan, disc.T)
    support.apply()
    assert_same_prototype(support, taught(toy(), {"a": (scan, disc)}))


def test_a_state_is_restored_without_encoding_and_can_still_change(toy, shapes, tmp_path):
    pairs = {key: shapes(seed)[:2] for seed, key in enumerate("abc")}
    taught(toy(), pairs).save_state(tmp_path / "state")
    restored = SupportSet(toy())
    assert restored.load_state(tmp_path / "state", lambda key: make_support(*pairs[key]))
    assert restored.network.encoder.encoded == 0
    restored.remove("a")
    restored.apply()
    assert_same_prototype(restored, taught(toy(), {key: pairs[key] for key in "bc"}))
    assert not SupportSet(toy(), "7=other").load_state(tmp_path / "state", None)
    assert not SupportSet(toy()).load_state(tmp_path / "absent", None)


def test_two_labels_come_from_one_pass_and_an_absent_one_stays_empty(toy, shapes):
    scan, disc, square = shapes(0)
    support = taught(toy(), {"a": (scan, 7 * disc + 3 * square)})
    scan, disc, square = shapes(1)
    before = support.network.encoder.encoded
    mask = segment(support, scan)
    assert support.network.encoder.encoded == before + 1
    assert dice(mask == 7, disc) > 0.85 and dice(mask == 3, square) > 0.85
    scan.pixels[0][square > 0] = 120
    assert set(np.unique(segment(support, scan))) == {0, 7}


def test_an_empty_mask_teaches_that_a_look_alike_is_background(toy, shapes):
    def recoloured(seed):
        scan, disc, _ = shapes(seed)
        scan.pixels[0][disc > 0] = (220, 75, 40)
        return scan, 0 * disc

    supports = {"a": shapes(0)[:2]}
    assert segment(taught(toy(), supports), recoloured(1)[0]).any()
    support = taught(toy(), supports | {"b": recoloured(2)})
    assert not segment(support, recoloured(1)[0]).any()
    assert dice(segment(support, shapes(3)[0]), shapes(3)[1]) > 0.8


@pytest.mark.parametrize(
    ("first", "second", "labels", "expected"),
    [
        ((1, 0), (255, 0), None, {255: ("object", 1, 1)}),
        ((1, 0), (1, 0), None, {1: ("object", 1, 1)}),
        ((1, 0), (1, 0), "255=lesion", {255: ("lesion", 1, 1)}),
        ((1, 0), (1, 255), None, {1: ("label_1", 1, 1), 255: ("label_255", 0, 1)}),
        ((1, 0), (1, 2), "2=square", {2: ("square", 0, 1)}),
        ((0, 0), (128, 255), "255=b,128=a", {255: ("b", 0, 1), 128: ("a", 0, 1)}),
    ],
)
def test_which_values_are_which_label(toy, shapes, first, second, labels, expected):
    scan, disc, square = shapes(0)
    masks = {str(n): (scan, a * disc + b * square) for n, (a, b) in enumerate((first, second))}
    support = taught(toy(), masks, labels)
    assert list(support.labels.items()) == [(value, name) for value, (name, *_) in expected.items()]
    assert support.sums().present.tolist() == [sum(shown) for _, *shown in expected.values()]


def test_an_unlabelled_image_stays_out_of_several_labels(toy, shapes):
    scan, disc, square = shapes(0)
    labelled = {"a": (scan, disc + 2 * square)}
    support = taught(toy(), labelled | {"b": (shapes(1)[0], None)})
    assert_same_prototype(support, taught(toy(), labelled))
    assert list(support.left_out) == ["b"]


def blob(centre):
    rows, columns = np.indices((96, 96))
    inside = np.hypot(rows - centre, columns - centre) < 28
    return scan_from_array(np.where(inside[..., None], np.uint8([40, 90, 200]), np.uint8([200, 200, 190])))


def test_a_doubtful_spectral_mask_is_left_out_and_named(toy):
    support = taught(toy(), {"whole.png": (blob(48), None), "cut-off.png": (blob(22), None)})
    assert_same_prototype(support, taught(toy(), {"whole.png": (blob(48), None)}))
    assert [note for note in support.notes if "cut-off.png" in note and "whole.png" not in note]
    assert [(example.kept, example.fiedler is not None) for example in support.examples] == [
        (True, True),
        (False, True),
    ]


def test_doubtful_masks_serve_when_there_is_nothing_better(toy):
    support = taught(toy(), {"cut-off.png": (blob(22), None)})
    assert any("doubtful" in note for note in support.notes)
    assert dice(segment(support, blob(48)), blob(48).pixels[0, ..., 0] == 40) > 0.85


def test_a_box_is_filled_with_the_object_and_not_with_an_ellipse(toy):
    rows, columns = np.indices((96, 128))
    bent = (abs(rows - 48) < 30) & (abs(columns - 70) < 30) & ~((rows < 40) & (columns > 78))
    support = SupportSet(toy())
    support.add("a", scan_from_array(np.where(bent, 220, 60).astype(np.uint8)), box=(41, 19, 100, 78))
    used = support.examples[0].mask[np.arange(96) * 224 // 96][:, np.arange(128) * 224 // 128]
    assert dice(used, bent) > 0.93 > dice(np.hypot(rows - 48, columns - 70) < 30, bent)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ("255=nucleus, 128 = cyto plasm,", {255: "nucleus", 128: "cyto plasm"}),
        ((255, 128), {255: "", 128: ""}),
        (2, {2: ""}),
        ({"1": "a, b=c"}, {1: "a, b=c"}),
    ],
)
def test_labels_are_parsed(given, expected):
    assert list(parse_labels(given).items()) == list(expected.items())


@pytest.mark.parametrize("given", ["nucleus", "0=background", "1=a,1=b", "1=a,2=a", "", "-1=a", "70000=a", True])
def test_bad_labels_are_refused(given):
    with pytest.raises(InputError, match="labels"):
        parse_labels(given)


def test_the_built_in_prototype_takes_one_name_only(shipped):
    assert load_support(shipped, None, "1=lesion").labels == {1: "lesion"}
    with pytest.raises(InputError, match="one label"):
        load_support(shipped, None, "1=a,2=b")
