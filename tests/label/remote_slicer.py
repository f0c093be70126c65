"""Objects in the interpreter that `make slicer-install` sets up: slicer-core has no wheel for this one."""

import pickle
import subprocess
from functools import cache, partial
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PYTHON = ROOT / ".venv/slicer/bin/python"
REQUEST = {"result_extension": ".nrrd", "result_dtype": "uint8"}

needs_slicer = pytest.mark.skipif(not PYTHON.exists(), reason="`make slicer-install` has not been run")


@cache
def _worker(module):
    return subprocess.Popen([PYTHON, "-EsB", "-m", module], cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _call(module, number, method, *arguments):
    pickle.dump((number, method, arguments), _worker(module).stdin)
    _worker(module).stdin.flush()
    try:
        return pickle.load(_worker(module).stdout)
    except EOFError:
        _worker.cache_clear()
        pytest.fail(f"Slicer failed in {method}; its traceback is on stderr")


class _Remote:
    def __init__(self, *arguments):
        self.number = _call(self.module, None, "__init__", *arguments)

    def __getattr__(self, name):
        method = partial(_call, self.module, self.number, name)
        return method() if name in ("values", "mask", "places") else method


class Slicer(_Remote):
    """A `slicer_logic.Slicer`."""

    module = "tests.label.slicer_logic"


class Panel(_Remote):
    """A `slicer_panel.Panel`."""

    module = "tests.label.clients.slicer_panel"
