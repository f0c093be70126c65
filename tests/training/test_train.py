import shutil

import pytest
import torch
from ignite.engine import Events
from monai.bundle import ConfigWorkflow
from safetensors.torch import load_file

from monai_fss import Segmenter
from monai_fss.errors import InputError, unwrapped_errors
from monai_fss.inference.bundle import bundle_root
from monai_fss.networks.weights import unnest
from monai_fss.training import distillation, episodes, lesions, stream
from monai_fss.training.stream import families
from monai_fss.training.synthetic.skin import lesion_image
from tests.decoders import last_layer
from tests.earlier import FIRST_DECODER
from tests.masks import dice, picture
from tests.pretend_gpu import pretend_gpu

pytestmark = pytest.mark.slow


@pytest.fixture
def workflow(samples, tmp_path, monkeypatch):
    for module, name, value in (
        (episodes, "SHOTS", (1,)),
        (episodes, "VIEWS", 4),
        (episodes, "CLOSENESS", episodes.CLOSENESS[:4]),
        (stream, "families", lambda *parts: {"lesions": families(*parts)["lesions"]}),
        (lesions, "BATCH", 6),
        (distillation, "AT_ONCE", 4),
        (distillation, "FEWEST_PICTURES", 3),
        (stream, "GPU_CLASSES", 1),
    ):
        monkeypatch.setattr(module, name, value)
    images = tmp_path / "images"
    images.mkdir()
    for name in ("lesion_0.jpg", "lesion_1.jpg", "lesion_2.jpg"):
        shutil.copy(samples / "images" / name, images)

    def start(output, **keys):
        keys = {"epochs": 2, "steps": 2, "classes": 1, "batch_size": 4, "shortcut_steps": 2, "device": "cpu"} | keys
        config = str(bundle_root() / "configs" / "train.json")
        started = ConfigWorkflow(
            config, workflow_type="train", dataset_dir=str(images), output_dir=str(tmp_path / output), **keys
        )
        with unwrapped_errors():
            started.initialize()
        return started

    return start


def test_a_killed_run_resumes_to_the_weights_of_an_unbroken_one(workflow, tmp_path):
    workflow("whole").run()

    def kill():
        raise KeyboardInterrupt

    broken = workflow("broken")
    trainer = broken.parser.get_parsed_content("train#trainer")
    trainer.add_event_handler(Events.ITERATION_COMPLETED(once=3), kill)
    with pytest.raises(KeyboardInterrupt):
        broken.run()
    with pytest.raises(InputError, match="2 epochs of 2 steps"), unwrapped_errors():
        workflow("broken", epochs=3).run()
    workflow("broken").run()

    whole = torch.load(tmp_path / "whole" / "model.pt")
    assert whole["decoder.head.3.weight"].any()
    torch.testing.assert_close(torch.load(tmp_path / "broken" / "model.pt"), whole)

    with pytest.raises(InputError, match=r"model\.pt exists"):
        workflow("whole")
    workflow("whole", overwrite=True).run()  # finished, so it trains no further
    torch.testing.assert_close(torch.load(tmp_path / "whole" / "model.pt"), whole)


@pytest.mark.parametrize("enough", [True, False])
def test_a_prototype_made_from_unlabelled_images_finds_lesions(workflow, samples, tmp_path, monkeypatch, enough):
    monkeypatch.setattr(distillation, "FEWEST_PICTURES", 3 if enough else 4)
    workflow("made", run_id="make_prototype").run()
    segmenter = Segmenter()
    segmenter.pipeline.network.load_state_dict(torch.load(tmp_path / "made" / "model.pt"))
    network = segmenter.pipeline.network
    assert network.prototype.sums.images == pytest.approx(3) and network.prototype.distilled == enough
    assert dice(segmenter(samples / "a.png").mask, picture(samples / "a_mask.png")) > 0.8


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
def test_a_gpu_trains_weights_that_the_cpu_can_use(workflow, tmp_path):
    with pretend_gpu():
        workflow("there", device="cuda", epochs=1).run()
    network = Segmenter(checkpoint=tmp_path / "there" / "model.pt", fast=False).pipeline.network
    assert last_layer(network.decoder).weight.any()
    pixels, mask = lesion_image(20, (224, 224))
    outline = network.predict(torch.from_numpy(pixels).permute(2, 0, 1)[None]).outline
    assert dice(outline[0, 0].detach().numpy() > 0, mask) > 0.7  # two steps do not teach it whether a lesion is there


def test_a_run_that_release_0_1_began_is_finished(workflow, tmp_path):
    weights = load_file(FIRST_DECODER)
    layers = [torch.nn.Parameter(torch.zeros(1)) for _ in range(3)]
    optimizer = torch.optim.AdamW(layers)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-9, total_steps=4, pct_start=0.02, cycle_momentum=False)
    schedule.last_epoch = 2
    checkpoint = {
        "model": unnest("decoder", weights),
        "optimizer": optimizer.state_dict(),
        "lr_scheduler": schedule.state_dict(),
        "trainer": {"epoch_length": 2, "max_epochs": 2, "iteration": 2},
    }
    (tmp_path / "old").mkdir()
    torch.save(checkpoint, tmp_path / "old" / "checkpoint.pt")
    workflow("old").run()
    change = torch.load(tmp_path / "old" / "model.pt")["decoder.head.weight"] - weights["decoder.head.weight"]
    assert 0 < change.abs().max() < 0.02


def test_a_run_can_start_from_a_checkpoint_with_several_teachers(workflow):
    shipped = str(bundle_root() / "models" / "model.pt")
    parser = workflow("more", start_from=shipped, teachers=[shipped, shipped], shortcut=None).parser
    decoder = parser.get_parsed_content("trainable").decoder
    torch.testing.assert_close(decoder.state_dict(), unnest("decoder", torch.load(shipped)))
    assert [teacher.prototype.distilled for teacher in parser.get_parsed_content("train#dataset").teachers] == [
        True
    ] * 2
