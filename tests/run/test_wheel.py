"""The wheel, installed outside the checkout, in an environment with only what it requires."""

import subprocess
import sys
import venv
from importlib.metadata import distribution, distributions
from pathlib import Path

from packaging.requirements import Requirement

from tests.masks import dice, picture

CHECKOUT = Path(__file__).parents[2]


def lend_requirements(wheel, packages):
    """Link what pip would install, and nothing else, from this environment. Installing torch again takes minutes."""
    waiting, seen = [(wheel, "")], set()
    while waiting:
        needy, extra = waiting.pop()
        for line in set(needy.requires or ()):
            requirement = Requirement(line)
            if line in seen or (requirement.marker and not requirement.marker.evaluate({"extra": extra})):
                continue
            if requirement.name == "pyjpegls":  # the Makefile leaves it out
                continue
            seen.add(line)
            needed = distribution(requirement.name)
            waiting += [(needed, each) for each in ("", *requirement.extras)]
            for top in {file.parts[0] for file in needed.files} - {".."}:
                if not (packages / top).is_symlink():
                    (packages / top).symlink_to(needed.locate_file(top))


def test_the_wheel_segments_and_exports_a_bundle_that_runs(samples, tmp_path):
    def run(*command):
        return subprocess.run(command, cwd=tmp_path, check=True, stdout=subprocess.PIPE, text=True).stdout

    venv.create(tmp_path / "env", symlinks=True)
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/monai-fss"
    pip = (sys.executable, "-m", "pip", "--disable-pip-version-check")
    run(*pip, "wheel", "--no-deps", "--no-build-isolation", CHECKOUT)
    run(*pip, "--python", python, "install", "--no-deps", "--no-index", *tmp_path.glob("*.whl"))
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (wheel,) = distributions(path=[str(packages)])
    lend_requirements(wheel, packages)
    assert run(python, "-c", "import importlib.util as u; print(u.find_spec('pytest'))") == "None\n"
    assert run(python, "-c", "import monai_fss; print(monai_fss.__file__)").startswith(str(packages))

    run(command, "segment", samples / "c.jpg", "--output", "by_command")
    run(command, "export-bundle", "bundle")
    keys = ("--dataset_dir", samples / "c.jpg", "--output_dir", "by_bundle")
    run(python, "-m", "monai.bundle", "run", "--config_file", "bundle/configs/inference.json", *keys)
    assert dice(*(picture(tmp_path / folder / "masks/c.png") for folder in ("by_command", "by_bundle"))) > 0.995
    assert (tmp_path / "bundle/docs/README.md").is_file()
