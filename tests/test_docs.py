"""The manual's examples run, its commands parse, its links lead somewhere, and it lists every public name."""

import re
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import nibabel
import pytest

from monai_fss import Segmenter, cli
from tests.masks import dice

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("bundles/*/docs/*.md")]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def named(page):
    return page.relative_to(ROOT).as_posix()


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=named)
def test_python_examples_run(page, samples, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(samples, tmp_path / "samples"))
    namespace = {}
    for number, block in enumerate(blocks(page, "python"), start=1):
        exec(compile(block, f"{named(page)}, example {number}", "exec"), namespace)


def test_the_decathlon_example_scores_the_mask_that_segmenter_gives(samples, monkeypatch):
    monkeypatch.chdir(samples)
    exec(blocks(ROOT / "docs/monai.md", "python")[-1], namespace := {})
    *supports, (image, label) = [(case["image"], case["label"]) for case in namespace["cases"]]
    mask, truth = Segmenter(supports, device="cpu")(image).mask, nibabel.load(label).get_fdata()
    expected = (dice(mask == 1, truth == 1) + dice(mask == 2, truth == 2)) / 2
    assert expected > 0.85
    # The example's inferer enlarges the logits before the clean-up.
    assert namespace["evaluator"].state.metrics["dice"] == pytest.approx(expected, abs=0.005)


def test_commands_parse():
    lines = [line for page in PAGES for block in blocks(page, "bash") for line in block.replace("\\\n", "").split("\n")]
    commands = [shlex.split(line, comments=True)[1:] for line in lines if re.match(r"(\.venv/bin/)?monai-fss ", line)]
    assert commands
    for arguments in commands:
        assert callable(cli._parser().parse_args(arguments).command)


@pytest.mark.parametrize("page", PAGES, ids=named)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [named(page) for page in PAGES[1:] if f"]({named(page)})" not in readme] == []


@pytest.mark.parametrize("stub", sorted(ROOT.glob("monai_fss/**/__init__.py")), ids=named)
def test_public_names_exist_and_are_documented(stub):
    package, reference = import_module(named(stub.parent).replace("/", ".")), (ROOT / "docs/api.md").read_text()
    for name in getattr(package, "__all__", ()):
        assert getattr(package, name).__doc__, name
        assert re.search(rf"`{name}\b", reference), f"docs/api.md lacks {name}"
