"""The bundle under MONAI's own commands."""

import json
import runpy
import sys
import tomllib
from pathlib import Path

import monai.bundle
import pytest
import torch
from monai.bundle import ConfigParser, ConfigWorkflow
from PIL import Image, ImageOps

from monai_fss import Segmenter
from monai_fss.errors import InputError, one_line, unwrapped_errors
from monai_fss.inference import bundle_root, export_bundle
from tests.masks import dice, picture

CONFIGS = bundle_root() / "configs"
INFERENCE, METADATA = str(CONFIGS / "inference.json"), str(CONFIGS / "metadata.json")

pytestmark = pytest.mark.filterwarnings("ignore:parsing config_file")


@pytest.fixture
def run(segment, monkeypatch):
    """``python -m monai.bundle run``, in this process. Returns the cause of an error, or ""."""
    monkeypatch.chdir(segment.images.parent)

    def run(config_file=INFERENCE, **keys):
        keys = {"config_file": config_file, "logging_file": False, "dataset_dir": "in", "output_dir": "out", **keys}
        try:
            with monkeypatch.context() as patch:
                patch.setattr("atexit.register", lambda function, *_, **__: function)
                patch.setattr(sys, "argv", ["", "run", *(f"--{key}={value!r}" for key, value in keys.items())])
                runpy.run_module("monai.bundle", run_name="__main__", alter_sys=True)
        except Exception as error:
            return one_line(error)
        return ""

    return run


def test_the_metadata_verifies():
    monai.bundle.verify_metadata(meta_file=METADATA, filepath=Path(__file__).with_name("metadata_schema.json"))
    metadata = json.loads(Path(METADATA).read_text())
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert metadata["version"] == metadata["required_packages_version"]["monai-fss"] == project["version"]
    assert all((bundle_root() / name).is_file() for name in ("LICENSE", "docs/README.md", "models/model.pt"))


def test_the_network_verifies():
    monai.bundle.verify_net_in_out("network_def", METADATA, INFERENCE, device="cpu")


def test_the_config_has_the_keys_that_monai_requires_and_every_option_of_segment(run):
    workflow = ConfigWorkflow(INFERENCE, logging_file=False, workflow_type="infer", dataset_dir="in", output="out")
    workflow.initialize()
    assert workflow.check_properties() == []
    assert {"support", "labels", "format", "preset", "encoder_weights", "overwrite"} <= workflow.parser.get().keys()


def test_a_support_is_not_overwritten_by_the_shipped_weights(run, segment, samples, tmp_path):
    for folder, change in (("images", lambda image: image), ("masks", ImageOps.invert)):
        (tmp_path / "skin" / folder).mkdir(parents=True)
        change(Image.open(samples / "support" / folder / "support_0.png")).save(tmp_path / "skin" / folder / "a.png")
    assert run(support_dir="skin") == ""
    mask = picture(segment.mask("0.png"))
    assert dice(mask, picture(samples / "truth/lesion_0.png") == 0) > 0.8
    assert dice(mask, Segmenter(support="skin")("in/0.jpg").mask) > 0.995


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"suport_dir": "x"}, "no key 'suport_dir': did you mean 'support_dir'?"),
        ({"dataset_dir": None}, "--dataset_dir is required"),
        ({"output_dir": True}, "was given none"),
        ({"dataset_dir": "empty"}, "holds no images"),
        ({"output_dir": "in/0.jpg"}, "cannot write"),
        ({"preset": "acurate"}, "default, accurate"),
        ({"format": "jpg"}, "png, nifti, dicom-seg"),
        ({"overwrite": "maybe"}, "true, false"),
        ({"batch_size": 0}, "above 0"),
        ({"inferer#prest": "accurate"}, "prest"),
        ({"support_dir": "empty"}, "empty"),
        ({"encoder_weights": "missing"}, "missing"),
        ({"checkpoint": "in/0.jpg"}, "0.jpg"),
    ],
)
def test_bad_input_has_its_cause(run, keys, cause):
    Path("empty").mkdir()
    assert cause in run(**keys)


def test_keys_in_overlays_and_argument_files_are_checked_too(run, segment):
    Path("mine.json").write_text(json.dumps({"suport": "x"}))
    assert "no key 'suport'" in run([INFERENCE, "mine.json"])
    assert "no key 'suport'" in run(args_file="mine.json")
    Path("mine.json").write_text(json.dumps({"batch_size": "@pictures"}))
    assert run([INFERENCE, "mine.json"], pictures=2) == ""
    assert len(segment.masks) == 3


def test_false_on_the_command_line_is_false(run, segment):
    segment.output.mkdir()
    (segment.output / "results.csv").write_text("mine")
    assert "not written by" in run(overwrite="false")


def test_paths_that_the_command_line_mangles_are_mended(run, segment):
    segment.images.rename("2024")
    assert run(dataset_dir=2024, output_dir="run #1") == ""
    assert run(dataset_dir=2024, output_dir=("a", "b")) == ""
    assert Path("run #1/masks/0.png").read_bytes() == Path("a,b/masks/0.png").read_bytes()


def test_an_exported_bundle_uses_its_own_weights_wherever_it_lies(run, segment):
    root = export_bundle("copy #1")
    state = torch.load(root / "models/model.pt")
    state["prototype.readout"].neg_()
    state["prototype.distilled"].fill_(False)
    torch.save(state, root / "models/model.pt")
    assert ConfigParser(ConfigParser.load_config_file(root / "configs/inference.json")).bundle_root == root
    root.rename("moved")
    with pytest.raises(InputError, match="give its folder as bundle_root"), unwrapped_errors():
        monai.bundle.run(config_file="moved/configs/inference.json", dataset_dir="in", output="out", logging_file=False)
    assert run("moved/configs/inference.json") == ""
    assert dice(picture(segment.mask("0.png")), Segmenter()("in/0.jpg").mask) < 0.5


def test_evaluate_json_scores_the_run(run, segment, samples):
    configs = [INFERENCE, str(CONFIGS / "evaluate.json")]
    assert "--truth_dir is required" in run(configs)
    assert run(configs, dataset_dir=str(samples / "images"), truth_dir=str(samples / "truth")) == ""
    scores = [dice(picture(segment.mask(truth.name)), picture(truth)) for truth in (samples / "truth").iterdir()]
    summary = json.loads((segment.output / "summary.json").read_text())
    assert summary["means"]["dsc"] == pytest.approx(sum(scores) / 6, abs=1e-4)
