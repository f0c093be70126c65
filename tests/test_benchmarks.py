import copy
import importlib
from pathlib import Path

import pytest
import torch

from benchmarks.few_shot_runner import RememberingEncoder
from benchmarks.paper_cache import cache_frozen_steps
from monai_fss.transforms.loading import load_scan, to_tensor
from tests.masks import dice

BENCHMARKS = sorted(file.stem for file in (Path(__file__).parents[1] / "benchmarks").glob("[!_]*.py"))


@pytest.mark.parametrize("name", BENCHMARKS)
def test_a_benchmark_imports_and_says_what_it_measures(name):
    try:
        module = importlib.import_module(f"benchmarks.{name}")
    except ModuleNotFoundError as error:
        if error.name not in ("matplotlib", "transformers"):
            raise
        pytest.skip(f"{error.name} is only in the benchmarks extra")
    assert module.__doc__


@pytest.mark.parametrize(
    "remember", [cache_frozen_steps, lambda network: network.add_module("encoder", RememberingEncoder())]
)
@torch.no_grad()
def test_a_benchmarks_cache_of_features_keeps_the_mask(remember, network, samples):
    image, cached = to_tensor(load_scan(samples / "c.jpg", 224))[None], copy.deepcopy(network)
    remember(cached)
    assert dice(cached(image) > 0, network(image) > 0) > 0.995
