"""The benchmarks run as the manual says, and their figures are what the product gives."""

import argparse
import copy
import re
import shlex
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks import baselines, dermoscopy, pictures
from benchmarks.__main__ import NAMES, parse
from benchmarks.common import RememberingEncoder, Runner, link_pairs, pairs_in
from benchmarks.few_shot import shrink
from benchmarks.paper import cache_frozen_steps
from monai_fss import Segmenter
from monai_fss.transforms.loading import load_scan, to_tensor
from tests.masks import dice, picture

ROOT = Path(__file__).parents[1]
MANUAL = "".join(page.read_text() for page in sorted(ROOT.glob("docs/*.md"))).replace("\\\n", "")
DOCUMENTED = re.findall(r"python -m benchmarks ([a-z_]+)([^`#\n]*)", MANUAL)


@pytest.mark.parametrize(("name", "options"), sorted(set(DOCUMENTED)))
def test_a_documented_command_is_accepted(name, options):
    assert callable(parse([name, *shlex.split(options)]).run)


def test_the_manual_names_every_benchmark():
    assert set(NAMES) == {name for name, _ in DOCUMENTED}


@pytest.mark.parametrize("name", NAMES)
def test_each_benchmark_says_what_it_measures(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        parse([name, "--help"])
    assert import_module(f"benchmarks.{name}").__doc__.splitlines()[0] in capsys.readouterr().out


def test_an_image_that_was_trained_on_is_not_scored(samples, tmp_path):
    link_pairs(pairs_in(samples / "support"), tmp_path)
    for part in ("images", "masks"):
        (tmp_path / part / "support_1.png").rename(tmp_path / part / "validation44.png")
    assert [image.files[0].name for image, _ in pairs_in(tmp_path)] == ["support_0.png", "support_2.png"]


def test_an_outline_is_drawn_round_its_mask():
    mask = np.zeros((224, 448), np.uint8)
    mask[20:100, 40:200] = 255
    pixels = pictures.outlined(np.zeros((224, 448, 3), np.uint8), {"blue": mask})
    assert Image.fromarray(pixels[..., 2] > 150).getbbox() == (20, 10, 100, 50)


def test_a_shrunk_mask_lies_on_its_shrunk_object():
    mask = np.zeros((90, 120), np.uint8)
    mask[12:42, 60:111] = 255
    pixels, truth = shrink(np.dstack([mask] * 3), mask, "a")
    assert (truth.shape, np.count_nonzero(truth)) == (mask.shape, 10 * 17)
    assert np.array_equal(pixels[..., 0] > 127, truth > 0)


def test_the_dermoscopy_table_has_each_methods_own_score(samples, tmp_path):
    rows = {row[0]: row for row in dermoscopy.compare(samples / "images", samples / "truth", tmp_path, ["otsu"])}
    segmenter = Segmenter()
    for title, method in (("monai-fss", lambda pixels: segmenter(pixels).mask), ("otsu", baselines.otsu)):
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
