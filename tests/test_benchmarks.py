import importlib
from pathlib import Path

import pytest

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
