import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from monai_fss import Segmenter
from monai_fss.errors import InputError
from monai_fss.finetuning.fit import fit
from monai_fss.io.images.reading import scan_from_array
from monai_fss.networks.scale import Scale
from monai_fss.networks.weights import unnest, weights_digest
from monai_fss.support.prototype_file import PROTOTYPE, VERSION, SavedPrototype, read_tensors
from monai_fss.support.support_set import SupportSet, load_support
from tests.earlier import assert_logits_of_release_0_3, scene
from tests.masks import dice


@pytest.fixture
def saved(toy, shapes, tmp_path):
    scan, disc, square = shapes(0)
    support = SupportSet(toy(), "2=square,1=disc")
    support.add("Jane Doe.png", scan, disc + 2 * square)
    support.save(tmp_path / "p.fss")
    return support, tmp_path / "p.fss"


def test_a_saved_prototype_is_the_same_prototype_and_names_no_file(toy, saved):
    support, path = saved
    loaded = load_support(toy(), path)
    assert list(loaded.labels.items()) == [(2, "square"), (1, "disc")]
    torch.testing.assert_close(loaded.network.prototype.readout, support.network.prototype.readout, atol=5e-3, rtol=0)
    assert b"Jane" not in path.read_bytes()


def test_its_size_does_not_grow_with_its_supports(saved, shapes):
    support, path = saved
    size = path.stat().st_size
    support.add("b", *shapes(1)[:2])
    support.save(path)
    assert path.stat().st_size == size


def test_one_label_can_be_picked_from_it(toy, saved):
    support, path = saved
    loaded = load_support(toy(), path, "1")
    assert loaded.labels == {1: "disc"}
    torch.testing.assert_close(
        loaded.network.prototype.readout[0], support.network.prototype.readout[1], atol=5e-3, rtol=0
    )


def test_more_supports_add_to_it(toy, saved, shapes):
    loaded = load_support(toy(), saved[1])
    loaded.add("b", *shapes(1)[:2])
    loaded.apply()
    assert dict(zip(loaded.labels.values(), loaded.sums().present.tolist(), strict=True)) == {
        "disc": 2,
        "square": 1,
    }


def test_a_prototype_of_unannotated_supports_stays_one_until_a_mask_joins_them(toy, shapes, tmp_path):
    support = SupportSet(toy())
    support.add("a", shapes(0)[0])
    support.save(tmp_path / "p.fss")
    loaded = load_support(toy(), tmp_path / "p.fss")
    assert support.network.prototype.unannotated and loaded.network.prototype.unannotated
    loaded.add("b", *shapes(1)[:2])
    loaded.apply()
    assert not loaded.network.prototype.unannotated


@pytest.mark.parametrize("kind", ["two labels", "volume", "unannotated", "added", "deferring"])
def test_a_checkpoint_alone_gives_the_masks_of_the_support_that_it_was_saved_with(toy, shapes, tmp_path, kind):
    (scan, disc, square), query = shapes(0), shapes(1)[0].pixels[0]
    pair = (scan, None) if kind == "unannotated" else (scan, 7 * disc + 3 * square if kind == "two labels" else disc)
    if kind == "volume":
        pair, query = (np.dstack([scan.pixels[0, ..., 0]] * 5), np.dstack([disc] * 5)), np.dstack([query[..., 0]] * 6)
    segmenter = Segmenter([pair], network=toy())
    prototype = segmenter.pipeline.network.prototype
    prototype.built_in_share, prototype.defers = 0.3 * (kind == "added"), kind == "deferring"
    torch.save(segmenter.pipeline.network.state_dict(), tmp_path / "model.pt")
    loaded = Segmenter(network_def=toy(), checkpoint=tmp_path / "model.pt", device="cpu")
    expected, result = segmenter(query), loaded(query)
    assert torch.equal(result.logits, expected.logits) and np.array_equal(result.mask, expected.mask)
    assert loaded.pipeline.network.prototype.defers == prototype.defers and expected.mask.any()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def header(**fields):
    return {"monai-fss prototype": json.dumps(fields)}


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-9]), "cut off"),
        (lambda path: path.write_bytes(b""), "is not a"),
        (lambda path: torch.save(Trap(path.with_name("ran")), path), "is not a"),
        (lambda path: save_file({"x": torch.ones(1)}, path), "is not a"),
        (lambda path: save_file({"x": torch.ones(1)}, path, header(version=1)), "damaged"),
        (lambda path: save_file({"x": torch.ones(1)}, path, header(version=VERSION + 1)), "later release"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"colour", b"shapes")), "damaged"),
        (lambda path: replace(SavedPrototype.read(path), backbone="shapes").write(path), "encoder shapes"),
    ],
)
def test_other_files_are_refused_and_never_run(toy, saved, spoil, cause):
    path = saved[1]
    spoil(path)
    with pytest.raises(InputError, match=rf"p\.fss.*{cause}"):
        load_support(toy(), path)
    assert not path.with_name("ran").exists()


def test_any_changed_byte_is_refused(saved):
    path = saved[1]
    whole = path.read_bytes()
    for place in [*range(0, 1000, 7), *range(1000, len(whole), 101), len(whole) - 1]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(InputError, match=r"p\.fss"):
            SavedPrototype.read(path)


@pytest.mark.parametrize("damaged", ["sums.x", "sums.xx", "sums.xy", "sums.weight"])
def test_version_2_opens_unless_no_images_could_have_its_sums(saved, damaged):
    path = saved[1]
    tensors, fields = read_tensors(path, PROTOTYPE)
    save_file(tensors, path, header(**fields | {"version": 2}))
    assert SavedPrototype.read(path).names == ["square", "disc"]
    tensors[damaged].view(-1)[:12] = 0
    save_file(tensors, path, header(**fields | {"version": 2}))
    with pytest.raises(InputError, match="damaged"):
        SavedPrototype.read(path)


@torch.no_grad()
def test_a_file_of_release_0_3_brings_its_fine_tuned_decoder_and_gives_the_logits_that_it_gave(toy):
    support = load_support(toy(), Path(__file__).with_name("prototype_version_2.fss"))
    assert list(support.labels.values()) == ["spot", "top"]
    assert_logits_of_release_0_3(support.network(scene().flip(3)), "prototype")


@torch.no_grad()
def test_version_3_opens_and_works_without_pixel_sums_until_a_support_brings_some(toy):
    """Release 0.4.0 wrote it, from the sums in the file of version 2."""
    path, spot = Path(__file__).with_name("prototype_version_3.fss"), scene()[:, :1] < 100
    support = load_support(toy(), path)
    earlier = SavedPrototype.read(path.with_name("prototype_version_2.fss"))
    torch.testing.assert_close(support.sums().to_tensors(), earlier.sums.to_tensors())
    assert not support.network.prototype.pixel_readout.any() and support.network.prototype.scale == Scale()
    assert dice(support.network(scene())[:, :1] > 0, spot) > 0.85
    support.add(
        "b",
        scan_from_array(scene()[0].permute(1, 2, 0).numpy()),
        next(iter(support.labels)) * spot[0, 0].byte().numpy(),
    )
    support.apply()
    assert support.network.prototype.pixel_readout.any()


@torch.no_grad()
def test_version_4_opens_with_its_pixel_sums(toy):
    """Release 0.4.0 wrote it, from four drawn slices with the spot."""
    support = load_support(toy(), Path(__file__).with_name("prototype_version_4.fss"))
    prototype = support.network.prototype
    assert prototype.pixel_readout.any() and prototype.tuned is None
    assert dice(support.network(scene()) > 0, scene()[:, :1] < 100) > 0.85


def test_the_shipped_decoder_keeps_the_pixel_features_that_saved_prototypes_were_summed_in(network):
    assert (
        weights_digest(unnest("pixels", network.decoder.state_dict()))
        == "6162320f73190737e911c6eeb4494cf8658400e60903a5e9ccc2de4bc2a99f4b"
    )


def test_pixel_sums_are_kept_only_for_the_weights_that_made_them(toy, saved):
    support, path = saved
    same, other = toy(), toy()
    next(other.decoder.pixels.parameters()).data += 0.1
    for network in (same, other):
        load_support(network, path)
    assert same.prototype.pixel_readout.any() and not other.prototype.pixel_readout.any()
    torch.testing.assert_close(same.prototype.pixel_readout, support.network.prototype.pixel_readout)
    assert torch.equal(same.prototype.readout, other.prototype.readout)


def test_the_scale_follows_the_supports_and_is_saved(toy, shapes, tmp_path):
    dots = (np.indices((600, 600)) % 50 < 10).all(0).astype(np.uint8)
    support = SupportSet(toy())
    support.add("dots", scan_from_array(200 * dots), dots)
    support.save(tmp_path / "p.fss")
    scale = support.network.prototype.scale
    assert scale.tile and load_support(toy(), tmp_path / "p.fss").network.prototype.scale == scale
    (from_checkpoint := toy()).load_state_dict(support.network.state_dict())
    assert from_checkpoint.prototype.scale == scale
    for seed in (0, 1):
        support.add(str(seed), *shapes(seed)[:2])
    support.apply()
    assert not support.network.prototype.tile
    for seed in (0, 1):
        support.remove(str(seed))
    support.apply()
    assert support.network.prototype.scale == scale


def test_version_1_opens(shipped, tmp_path):
    """Users keep these files. This is the layout written out by hand: it may never change."""
    size = 4 * 384
    rows, columns = torch.triu_indices(size, size)
    tensors = {
        "values": torch.tensor([3]),
        "shapes": torch.zeros(1, 1, 1, 1),
        "sums.weight": torch.tensor(1.0).double(),
        "sums.channels": torch.tensor([384] * 4),
        "sums.x": torch.zeros(size).double(),
        "sums.xx": (rows == columns).float(),
        "sums.y": torch.full((1, 4), 0.5).double(),
        "sums.xy": torch.eye(size)[-1].repeat(1, 4, 1).double() / 2,
        "sums.present": torch.ones(1).double(),
        "sums.single": torch.ones(1).double(),
    }
    fields = header(version=1, names=["liver"], backbone="vit_small_patch14_reg4_dinov2.lvd142m")
    save_file(tensors, tmp_path / "old.fss", fields)
    assert load_support(shipped, tmp_path / "old.fss").labels == {3: "liver"}
    # With unit covariance, the regression is the covariance with the mask in +-1: the last feature alone.
    torch.testing.assert_close(shipped.prototype.readout[0, 0], torch.eye(size)[-1], atol=0.01, rtol=0)
    assert shipped.prototype.single_object.tolist() == [True] and not shipped.prototype.unannotated


def test_fit_does_not_replace_a_file_of_another_kind(toy, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    for output, cause in (("thesis.txt", "not a saved prototype"), ("thesis.txt/p", "cannot be"), (".", "folder")):
        with pytest.raises(InputError, match=cause):
            fit(toy(), tmp_path, tmp_path / output)
    assert (tmp_path / "thesis.txt").read_text() == "mine"


def test_fit_keeps_a_file_that_it_is_asked_to_replace_and_never_takes_an_images_place(toy, samples, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    notes = fit(toy(), [(samples / "a.png", samples / "a_mask.png")], tmp_path / "thesis.txt", overwrite=True).notes
    (backup,) = tmp_path.glob("thesis.txt.*.bak")
    assert backup.read_text() == "mine" and str(backup) in notes[-1]
    (tmp_path / "mask.png").write_bytes((samples / "a_mask.png").read_bytes())
    with pytest.raises(InputError, match="is an image"):
        fit(toy(), samples / "support", tmp_path / "mask.png", overwrite=True)
