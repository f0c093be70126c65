"""`slicer_logic`, in the interpreter that `make slicer-install` sets up: slicer-core has no wheel for this one."""

import pickle
import subprocess
from functools import cache, partial
from pathlib import Path

import pytest

PYTHON = Path(__file__).parents[2] / ".venv/slicer/bin/python"
REQUEST = {"result_extension": ".nrrd", "result_dtype": "uint8"}

needs_slicer = pytest.mark.skipif(not PYTHON.exists(), reason="`make slicer-install` has not been run")


@cache
def _worker():
    command = [PYTHON, "-I", Path(__file__).with_name("slicer_logic.py")]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _call(number, method, *arguments):
    pickle.dump((number, method, arguments), _worker().stdin)
    _worker().stdin.flush()
    try:
        return pickle.load(_worker().stdout)
    except EOFError:
        _worker.cache_clear()
        pytest.fail(f"Slicer failed in {method}; its traceback is on stderr")


class Slicer:
    """A `slicer_logic.Slicer` in that process."""

    def __init__(self, path, labels):
        self.number = _call(None, "__init__", path, labels)

    def __getattr__(self, name):
        method = partial(_call, self.number, name)
        return method() if name in ("values", "mask") else method
