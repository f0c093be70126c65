"""The benchmarks run as the manual says, and their figures are what the product gives."""

import argparse
import ast
import copy
import importlib
import pkgutil
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import torch

from benchmarks import baselines, dermoscopy
from benchmarks.few_shot_runner import RememberingEncoder, Runner
from benchmarks.few_shot_scale import shrink
from benchmarks.paper_cache import cache_frozen_steps
from monai_fss import Segmenter
from monai_fss.transforms.loading import load_scan, to_tensor
from tests.masks import dice, picture

ROOT = Path(__file__).parents[1]
MANUAL = "".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md"))).replace("\\\n", "")
OPTIONS = re.findall(r'^OPTIONS="(.*)"', MANUAL, re.MULTILINE)[0]
DOCUMENTED = re.findall(r"python -m benchmarks\.([a-z_]+)([^`#\n]*)", MANUAL.replace("$OPTIONS", OPTIONS))


class Parsed(Exception):
    pass


@pytest.mark.parametrize(("name", "options"), sorted(set(DOCUMENTED)))
def test_a_documented_command_is_accepted(name, options, monkeypatch):
    def parse_and_stop(parser):
        raise Parsed(parse(parser, shlex.split(options)))

    parse = argparse.ArgumentParser.parse_args
    monkeypatch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
    try:
        module = importlib.import_module(f"benchmarks.{name}")
    except ModuleNotFoundError as error:
        if error.name not in ("matplotlib", "transformers"):
            raise
        pytest.skip(f"{error.name} is only in the benchmarks extra")
    with pytest.raises(Parsed):
        module.main()


def test_the_manual_names_every_benchmark():
    scripts = {file.stem for file in ROOT.glob("benchmarks/*.py") if "parse_args()" in file.read_text()}
    assert scripts == {name for name, _ in DOCUMENTED}


@pytest.mark.parametrize("file", sorted(ROOT.glob("benchmarks/*.py")), ids=lambda file: file.stem)
def test_what_a_benchmark_imports_from_the_project_exists(file):
    """It holds without the benchmarks extra too."""
    nodes = [node for node in ast.parse(file.read_text()).body if isinstance(node, ast.ImportFrom)]
    for name in (f"{node.module}.{alias.name}" for node in nodes for alias in node.names):
        if re.match(r"monai_fss|benchmarks\.(?!label_server)", name):  # that one needs MONAI Label
            assert pkgutil.resolve_name(name) is not None


def test_a_shrunk_mask_lies_on_its_shrunk_object():
    mask = np.zeros((90, 120), np.uint8)
    mask[12:42, 60:111] = 255
    pixels, truth = shrink(np.dstack([mask] * 3), mask, "a")
    assert (truth.shape, np.count_nonzero(truth)) == (mask.shape, 10 * 17)
    assert np.array_equal(pixels[..., 0] > 127, truth > 0)


def test_the_dermoscopy_table_has_each_methods_own_score(samples, tmp_path):
    rows = {row[0]: row for row in dermoscopy.compare(samples / "images", samples / "truth", tmp_path, with_sam=False)}
    segmenter = Segmenter()
    for title, method in (("monai-fss", lambda pixels: segmenter(pixels).mask), ("Otsu", baselines.otsu)):
        scores = [
            dice(method(picture(samples / f"images/{truth.stem}.jpg")), picture(truth))
            for truth in (samples / "truth").iterdir()
        ]
        assert float(rows[title][1].split()[0]) == pytest.approx(np.mean(scores), abs=1e-3)  # it has three decimals


def test_a_few_shot_draw_scores_what_a_user_gets_on_the_other_images(samples):
    runner = Runner(argparse.Namespace(data=samples, preset="default", device="cpu", draws=1, queries=None))
    cases = runner.read("images", "truth")
    ((supports, queries),) = runner.draws(cases, 2)
    assert len(queries) == 4 and {*supports, *queries} == set(cases)

    def files(case):
        return samples / "images" / case.name, (samples / "truth" / case.name).with_suffix(".png")

    segmenter = Segmenter([files(case) for case in supports], device="cpu")
    scores = [dice(segmenter(image).mask, picture(truth)) for image, truth in map(files, queries)]
    assert runner.protocol(cases, 2) == pytest.approx([np.mean(scores)], abs=1e-3)


@pytest.mark.parametrize(
    "remember", [cache_frozen_steps, lambda network: network.add_module("encoder", RememberingEncoder())]
)
@torch.no_grad()
def test_a_benchmarks_cache_of_features_keeps_the_mask(remember, network, samples):
    image, cached = to_tensor(load_scan(samples / "c.jpg", 224))[None], copy.deepcopy(network)
    remember(cached)
    assert dice(cached(image) > 0, network(image) > 0) > 0.995
