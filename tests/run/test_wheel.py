"""The wheel, installed outside the checkout."""

import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

from tests.masks import dice, picture

CHECKOUT = Path(__file__).parents[2]


def test_the_wheel_segments_and_exports_a_bundle_that_runs(samples, tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    venv.create(tmp_path / "env", symlinks=True)
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/monai-fss"
    pip = (sys.executable, "-m", "pip", "--disable-pip-version-check")
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", CHECKOUT)
    run(*pip, "--python", python, "install", "--no-deps", "--no-index", *tmp_path.glob("*.whl"))
    # This lends torch and the rest. Python reads no .pth file there, so the checkout stays out of sight.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "lent.pth").write_text(sysconfig.get_path("purelib"))
    assert run(python, "-c", "import monai_fss; print(monai_fss.__file__)").startswith(str(packages))

    run(command, "segment", samples / "c.jpg", "--output", "by_command")
    run(command, "export-bundle", "bundle")
    keys = ("--dataset_dir", samples / "c.jpg", "--output_dir", "by_bundle")
    run(python, "-m", "monai.bundle", "run", "--config_file", "bundle/configs/inference.json", *keys)
    assert dice(*(picture(tmp_path / folder / "masks/c.png") for folder in ("by_command", "by_bundle"))) > 0.995
    assert (tmp_path / "bundle/docs/README.md").is_file()
