import subprocess
import sys

import pytest

from monai_fss import InputError, Segmenter, cli
from monai_fss.inference import bundle_root
from monai_fss.scoring import evaluate
from tests.masks import dice, picture


def test_help_and_usage_errors_import_nothing_heavy():
    script = "import sys; from monai_fss import cli; cli._parser().format_help(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "monai_fss.cli" in modules
    assert not {"numpy", "torch", "monai", "PIL"} & set(modules)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ("segment in --output out --suport s", "--suport"),
        ("segment in --output out --over", "--over"),
        ("segment in --output out --format jpeg", "jpeg"),
        ("segment in", "--output"),
        ("segmnt", "segmnt"),
    ],
)
def test_a_usage_error_is_one_line(capsys, arguments, named):
    with pytest.raises(SystemExit, match="2"):
        cli.main(arguments.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert named in line


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("segment missing --output out", "missing: no such file"),
        ("segment empty --output out", "empty: holds no images"),
        ("segment in --output in/0.jpg/out", "cannot write the output"),
        ("segment in --output taken", "taken/masks: cannot write the output"),
        ("segment in --output out --support missing", "missing"),
        ("segment in --output out --preset fast", "one of default, accurate"),
        ("segment in --output out --labels nucleus", "255=nucleus"),
        ("segment in --output out --encoder-weights missing", "encoder weights"),
        ("segment in --output out --encoder-weights in/0.jpg", "0.jpg"),
        ("segment in --output out --device gpu", "device 'gpu' cannot be used"),
        ("segment in --output out --device meta", "device 'meta' cannot be used"),
        ("fit in --output prototype --device cuda:99", "device 'cuda:99' cannot be used"),
        ("demo --output out --device xla", "device 'xla' cannot be used"),
        ("fit empty --output prototype", "empty"),
        ("evaluate empty in --output out", "empty"),
        ("export-bundle out --support missing", "missing"),
        ("export-bundle out --labels 1=cell", "needs --support"),
        ("export-bundle in", "not an empty folder"),
    ],
)
def test_bad_input_is_one_line(segment, monkeypatch, capsys, arguments, cause):
    monkeypatch.chdir(segment.images.parent)
    (segment.images.parent / "empty").mkdir()
    (segment.images.parent / "taken").mkdir()
    (segment.images.parent / "taken/masks").touch()
    assert cli.main(arguments.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line


def test_the_demo_can_be_scored(tmp_path, capsys):
    assert cli.main(["demo", "--output", str(tmp_path)]) == 0
    assert str(tmp_path / "report.html") in capsys.readouterr().out
    assert cli.main(["evaluate", str(tmp_path), str(tmp_path / "samples/masks"), "--output", str(tmp_path)]) == 0
    assert len((tmp_path / "metrics.csv").read_text().splitlines()) == 13
    for job in (tmp_path / "cells", tmp_path / "organ"):
        assert evaluate(job, job / "samples/masks", job).means["dsc"] > 0.8


def test_a_fitted_prototype_gives_its_supports_masks(segment, samples, tmp_path):
    assert cli.main(["fit", str(samples / "support"), "--output", str(tmp_path / "skin.fss")]) == 0
    assert segment("--support", tmp_path / "skin.fss") == 0
    assert dice(picture(segment.mask("0.png")), Segmenter(samples / "support")(segment.images / "0.jpg").mask) > 0.995


@pytest.mark.parametrize("keys", [{"preset": "fast"}, {"format": "jpg"}, {"devise": "cpu"}, {"device": "nowhere"}])
def test_segmenter_raises_input_errors_themselves(keys):
    with pytest.raises(InputError, match=next(iter(keys))):
        Segmenter(**keys)


@pytest.mark.parametrize("share", [0, 0.3, 0.9])
def test_a_checkpoint_with_a_damaged_block_is_refused(tmp_path, share):
    content = bytearray((bundle_root() / "models/model.pt").read_bytes())
    start = int(share * len(content))
    content[start : start + 4096] = bytes(4096)
    (tmp_path / "model.pt").write_bytes(content)
    with pytest.raises(InputError, match=r"model\.pt: is damaged"):
        Segmenter(checkpoint=tmp_path / "model.pt")


def test_segmenter_saves_a_files_mask_and_lets_no_other_image_take_its_name(samples, tmp_path):
    segmenter = Segmenter(output=tmp_path / "out")
    mask = segmenter(samples / "c.jpg").mask
    (tmp_path / "c.png").write_bytes((samples / "a.png").read_bytes())
    with pytest.raises(InputError, match="another image"):
        segmenter(tmp_path / "c.png")
    with pytest.raises(InputError, match=r"nothing\.png"):
        Segmenter()(tmp_path / "nothing.png")
    assert dice(picture(tmp_path / "out/masks/c.png"), mask) == 1
