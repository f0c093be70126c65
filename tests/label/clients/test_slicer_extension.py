"""An annotator's work in Slicer's extension against a real server, checked in the patient's space."""

import shutil
import sysconfig

import numpy as np
import pytest

from benchmarks.label_server import label_command, running
from tests.label.clients import phantom
from tests.label.clients.phantom import CENTRES, LABELS, RADII, inside, nearest, overlap
from tests.label.remote_slicer import Panel, needs_slicer

pytestmark = [pytest.mark.slow, needs_slicer]

PATHS = [f"{sysconfig.get_path('data')}/monailabel/plugins/slicer/MONAILabel", sysconfig.get_path("purelib")]
VOLUMES = ["lps.nii.gz", "las.nii.gz"]
# Slicer turns a LAS volume over when it opens the file, and the server does so for the next sample.
WAYS = [("lps.nii.gz", "next sample"), ("las.nii.gz", "next sample"), ("las.nii.gz", "by hand")]


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studies")
    for name in VOLUMES:
        phantom.write_nifti(folder / name, name[:3])
    return folder


@pytest.fixture(scope="module")
def server(studies, tmp_path_factory):
    support = phantom.write_support(tmp_path_factory.mktemp("support"))
    with running(label_command(studies, "--support", support, "--labels", phantom.LABELS_OPTION)) as server:
        yield server


@pytest.fixture
def panel(server, studies, tmp_path):
    panel = Panel(server.url, tmp_path, PATHS)
    yield panel
    for tag in ("final", "original"):
        shutil.rmtree(studies / "labels" / tag, ignore_errors=True)
    assert panel.complaints() == []


@pytest.fixture(params=WAYS, ids=" ".join)
def name(request, panel, studies):
    """The volume that the panel has open."""
    name, way = request.param
    if way == "by hand":
        panel.open_by_hand(studies / name)
    else:
        offer(panel, name)
    assert np.array_equal(panel.values > 200, inside("tumour", panel.places))
    return name


def offer(panel, name):
    assert any(panel.next_sample() == name for _ in range(2 * len(VOLUMES)))


def test_each_model_is_listed_where_it_is_used(panel):
    boxes = ["segmentationModelSelector", "deepgrowModelSelector", "scribblesMethodSelector", "labelComboBox"]
    assert list(map(panel.choices, boxes)) == [["proposal"], ["clicks"], ["drawn"], list(LABELS.values())]


def test_a_proposal_is_corrected_by_clicks_and_submitted(panel, name, server):
    places = panel.places
    panel.run()
    proposed = {label: panel.segment(label) for label in LABELS.values()}
    assert min(overlap(label, mask, places) for label, mask in proposed.items()) > 0.75

    missed, taken = (nearest(CENTRES[part], places) for part in ("nodule", "cyst"))
    assert proposed["cyst"][taken] and not proposed["cyst"][missed]
    panel.choose_label("cyst")
    panel.click(CENTRES["nodule"], True)
    assert panel.segment("cyst")[missed]
    panel.click(CENTRES["cyst"], False)
    assert panel.segment("cyst")[missed] and not panel.segment("cyst")[taken]
    assert overlap("tumour", panel.segment("tumour"), places) > 0.75

    shown = {value: places[panel.segment(label)] for value, label in LABELS.items()}
    panel.submit()
    stored, stored_places = phantom.read_nifti(server.client.download_label(name, "final"))
    for value, points in shown.items():
        assert sorted(stored_places[stored == value].round(2).tolist()) == sorted(points.round(2).tolist())


def test_a_drawn_slice_is_completed(panel, name):
    places = panel.places
    is_drawn = places[..., 2] == places[nearest(CENTRES["cyst"], places)][2]
    drawing = inside("cyst", places) & is_drawn
    assert overlap("cyst", drawing, places) < 0.65
    panel.paint("tumour", inside("tumour", places))
    panel.choose_label("cyst")
    panel.paint("foreground_scribbles", drawing)
    panel.complete()
    assert overlap("cyst", panel.segment("cyst"), places) > 0.8
    assert np.array_equal(panel.segment("cyst") & is_drawn, drawing)
    assert np.array_equal(panel.segment("tumour"), inside("tumour", places))


def test_a_box_outlines_what_no_label_has_shown(panel):
    offer(panel, "las.nii.gz")
    panel.box(CENTRES["nodule"], [2 * RADII["nodule"][0], 2 * RADII["nodule"][1], 1])
    offset = panel.places - CENTRES["nodule"]
    is_near = (np.abs(offset) < (14, 14, 1)).all(axis=-1)
    assert overlap("nodule", panel.segment("tumour") & is_near, panel.places) > 0.7


def test_a_saved_proposal_opens_with_its_sample(panel, server):
    server.client.infer("proposal", "las.nii.gz", {"save_label": True})
    offer(panel, "las.nii.gz")
    assert min(overlap(label, panel.segment(label), panel.places) for label in LABELS.values()) > 0.75
