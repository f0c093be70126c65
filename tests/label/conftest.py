from importlib.util import find_spec

import pytest


def pytest_pycollect_makemodule(module_path):
    if find_spec("monailabel") is None:
        pytest.skip("MONAI Label is not installed: run make label-install")
