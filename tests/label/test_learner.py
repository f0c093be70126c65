"""The store and the learner, without a server."""

import copy

import numpy as np
import pytest
import torch

from monai_fss import Segmenter
from monai_fss.cli import main
from monai_fss.errors import InputError
from monai_fss.finetuning import finetune as finetuning
from monai_fss.finetuning.finetune import Tuning
from monai_fss.inference.proposals import Proposal
from monai_fss.io.folders.pairing import pair_masks
from monai_fss.io.folders.sources import find_images
from monai_fss.io.images.reading import read_geometry
from monai_fss.io.masks.reading import read_mask
from monai_fss.label import learner as learner_module
from monai_fss.label.export import export_labels
from monai_fss.label.learner import Learner
from monai_fss.label.store import LabelStore
from monai_fss.label.tasks import FineTuneTask
from monai_fss.networks import FewShotSegNet, SpectralPartition
from monai_fss.networks.tuned import TunedHead
from monai_fss.support.prototype_file import write_tensors
from monai_fss.support.support_set import load_support
from tests.label import scenes
from tests.label.scenes import ball, itk_label, save, scene, store_label
from tests.masks import dice

pytestmark = pytest.mark.slow


@pytest.fixture
def studies(tmp_path):
    scenes.write_scenes(tmp_path / "studies", 3)
    return tmp_path / "studies"


@pytest.fixture
def start(studies, network):
    return lambda **options: Learner(LabelStore(studies), copy.deepcopy(network), **options)


def submit(learner, seed, value):
    store_label(learner.store, f"scene_{seed}.png", (scene(seed)[1] == value) * next(iter(learner.labels)))
    learner.update()


def logits(learner):
    return Proposal(learner.pipeline, scene(7)[0]).result.logits


def test_with_no_label_dermoscopy_gets_the_built_in_prototype(start, shared_data):
    image = min((shared_data / "isic2017/validation/images").iterdir())
    mask = Proposal(start(labels="mole,hair").pipeline, image).result.mask
    assert set(mask.flat) == {0, 1} and dice(mask, Segmenter()(image).mask) >= 0.995


def test_with_no_label_another_image_gets_its_spectral_cut(start, network):
    pipeline = start().pipeline
    image = pipeline.load(scene(0)[0])["image"][None]
    with torch.no_grad():
        cut = SpectralPartition()(network.encoder(image), image).mask
    assert dice(Proposal(pipeline, scene(0)[0]).result.logits[0] > 0, cut[0]) > 0.95


def test_a_restart_encodes_only_what_changed(start, monkeypatch):
    first = start()
    for seed in range(3):
        submit(first, seed, 2)
    first.save()
    submit(first, 1, 1)

    calls, summarise = [], FewShotSegNet.summarise
    monkeypatch.setattr(FewShotSegNet, "summarise", lambda *given: calls.append(1) or summarise(*given))
    second = start()
    assert len(calls) == 2  # the old label out, and the new one in
    second.save()
    assert torch.allclose(logits(start()), logits(first), atol=0.02) and len(calls) == 2


def test_a_label_teaches_only_with_the_image_that_it_was_drawn_on(start, studies):
    learner = start()
    learner.store.refiles = True
    submit(learner, 0, 2)
    alone = logits(learner)
    submit(learner, 1, 2)
    learner.save()
    save(studies / "scene_1.png", scene(5)[0])
    (studies / "scene_0.png").rename(studies / "renamed.png")
    learner.store.refresh()
    learner.update()
    for one in (learner, start()):
        assert len(one.support) == 1 and torch.allclose(logits(one), alone, atol=0.02)


def test_a_support_given_once_does_not_linger(start, tmp_path):
    pairs = [(scene(9)[0], scene(9)[1] == 1)]
    first = start(support=pairs)
    assert dice(Proposal(first.pipeline, scene(7)[0]).result.mask, scene(7)[1] == 1) > 0.85
    first.save()
    assert not start().support.has_object
    with pytest.raises(InputError, match="leave out --support"):
        start(support=first.prototype_path)


def whole_view_logits(learner):  # a close view would move with them
    return learner.pipeline.network(torch.tensor(scene(7)[0]).permute(2, 0, 1)[None]).detach()


def test_a_tuned_head_reaches_the_server_and_the_prototype(start, network, monkeypatch):
    def sure_of_the_object(support, progress):
        head = TunedHead(sum(network.encoder.channels), list(support.labels))
        head.last[-1].bias.data[4:] += 100
        support.use_tuned(head.state_dict())
        return Tuning(True, 0.5, 0.6, "1 support")

    monkeypatch.setattr(learner_module, "finetune", sure_of_the_object)
    server = start()
    submit(server, 0, 2)
    before = whole_view_logits(server)
    start().finetune()
    assert server.update() and before.min() < -3 and whole_view_logits(server).min() >= 0
    server.save()
    assert load_support(copy.deepcopy(network), server.prototype_path).network.prototype.tuned is not None
    (server.store.folder / "head.safetensors").unlink()
    assert torch.allclose(whole_view_logits(start()), before, atol=0.02)


def test_training_shows_its_progress_as_slicer_reads_it_and_then_its_outcome(start, monkeypatch):
    learner = start()
    for seed in range(2):
        submit(learner, seed, 2)
    task, shown = FineTuneTask(learner), []

    def briefly(support, progress):
        return finetuning.finetune(support, 2, lambda share: (progress(share), shown.append(task.stats())))

    monkeypatch.setattr(finetuning, "VIEWS", 4)
    monkeypatch.setattr(learner_module, "finetune", briefly)
    outcome = task({}, None)
    assert 0 < shown[0]["epoch"] < shown[1]["epoch"] <= shown[1]["total_epochs"] and "total_time" not in shown[1]
    assert task.stats() == outcome and "1 support left out" in outcome["message"]


def test_a_decoder_that_an_earlier_release_tuned_is_still_used(start, network):
    submit(server := start(), 0, 2)
    server.save()
    weights = copy.deepcopy(network.decoder.state_dict())
    for layer in ("head.3", "presence.2"):
        weights[f"{layer}.bias"] += 1
    write_tensors(server.store.folder / "decoder.safetensors", "monai-fss decoder", weights, {})
    assert torch.allclose(whole_view_logits(start()), whole_view_logits(server) + 1, atol=0.02)


def test_labels_can_be_renamed_and_added_to_but_not_shuffled(start):
    submit(start(labels="disc,square"), 0, 1)
    assert start(labels="circle,square,dot").labels == start().labels == {1: "circle", 2: "square", 3: "dot"}
    for labels in ("square,circle,dot", "circle"):
        with pytest.raises(InputError, match="1=circle,2=square,3=dot"):
            start(labels=labels)


def test_a_stock_datastores_labels_are_taken_over_unless_unusable(start, studies):
    (studies / "labels/final").mkdir(parents=True)
    itk_label(studies / "labels/final/scene_0.nii.gz", scene(0)[1] == 2, studies / "scene_0.png")
    (studies / "labels/final/scene_1.nii.gz").write_bytes(b"damaged")
    itk_label(studies / "labels/final/scene_2.nrrd", scene(2)[1], studies / "scene_2.png")  # two labels, not one
    learner = start()
    assert len(learner.store.sources) == 3 and len(learner.support) == 1
    assert dice(Proposal(learner.pipeline, scene(7)[0]).result.mask, scene(7)[1] == 2) > 0.85
    submit(learner, 1, 2)
    assert [path.name for path in (studies / "labels/final").glob("scene_1*")] == ["scene_1.png.png"]
    assert next((studies / "labels/replaced").rglob("scene_1.nii.gz")).read_bytes() == b"damaged"


def test_the_export_pairs_each_image_with_its_own_label(studies, tmp_path, capsys):
    save(studies / "scene_0.jpg", scene(5)[0])
    scenes.write_series(studies / "patient/series", heights=[0, 3, 6, 9, 12, 18, 21, 24])
    store = LabelStore(studies, tmp_path / "kept")
    labels = {"patient/series": ball()[1], "scene_0.jpg": scene(5)[1], "scene_0.png": scene(0)[1]}
    for name, mask in labels.items():
        store_label(store, name, mask)
    assert main(["export-labels", str(studies), str(tmp_path / "support"), "--output", str(tmp_path / "kept")]) == 0
    pairs = pair_masks(find_images(tmp_path / "support/images").sources, tmp_path / "support/masks").pairs
    assert [image.name for image in pairs] == list(labels)
    for image, mask in pairs.items():
        assert np.array_equal(read_mask(mask, read_geometry(image)).squeeze(), labels[image.name])
    for folder, cause in ((tmp_path / "support", "not empty"), (studies / "support", "is inside")):
        with pytest.raises(InputError, match=cause):
            export_labels(studies, folder, tmp_path / "kept")
