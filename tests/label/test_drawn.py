"""The model `drawn`, with the requests of Slicer's Scribbles panel."""

import nibabel
import numpy as np
import pytest
import requests
from monailabel.client.client import MONAILabelClientException

from benchmarks.label_server import label_command, running
from tests.inference.drawn.phantoms import only
from tests.label.remote_slicer import REQUEST, Slicer, needs_slicer
from tests.label.scenes import ball, itk_array, itk_label, write_volume
from tests.masks import dice

pytestmark = pytest.mark.slow

SEGMENTS = ["other", "ball", "background_scribbles", "foreground_scribbles"]
INFO = [{"name": name, "id": place} for place, name in enumerate(SEGMENTS, 1)]
SCRIBBLES = {**REQUEST, "roi": [], "label_info": INFO, "selected_label_name": "ball"}
NAME = "volume.nii.gz"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    studies = tmp_path_factory.mktemp("studies")
    write_volume(studies / NAME)
    with running(label_command(studies, "--labels", "other,ball")) as server:
        yield server


@pytest.fixture(scope="module")
def view(server):
    """The file that Slicer opens, and the ball in it."""
    path = requests.get(f"{server.url}/datastore/image/info", params={"image": NAME}).json()["path"]
    return path, itk_array(path) > 500


@pytest.fixture
def update(server, view, tmp_path):
    def send(segments, **params):
        upload = itk_label(tmp_path / "sent.nii.gz", segments, view[0])
        return itk_array(server.client.infer("drawn", NAME, SCRIBBLES | params, upload)[0])

    return send


def middle(truth):
    return truth.sum((1, 2)).argmax()


def test_slicer_lists_it_under_scribbles(server):
    assert server.client.info()["models"]["drawn"]["type"] == "scribbles"


def test_the_selected_segment_comes_back_alone_and_yields_to_the_others(update, view):
    truth, index = view[1], middle(view[1])
    segments = 2 * only(truth, index)
    segments[index + 1, 12:15, 37:40] = 1
    answer = update(segments)
    assert answer.max() == 1 and dice(answer, truth) > 0.85
    assert np.array_equal(answer[index], truth[index]) and not answer[segments == 1].any()


def test_scribbles_over_an_earlier_answer_are_the_drawing(update, view):
    truth, index = view[1], middle(view[1])
    segments = np.where(only(truth, index), 4, 2 * truth)
    segments[index + 1, 2, 2:9] = 3
    answer = update(segments)
    assert dice(answer[: index + 1], truth[: index + 1]) > 0.85 and not answer[index + 1 :].any()


def test_another_client_gets_every_label(server, tmp_path):
    write_volume(tmp_path / NAME)
    truth = ball()[1]
    upload = itk_label(tmp_path / "sent.nii.gz", 2 * only(truth, 2), tmp_path / NAME)
    path, params = server.client.infer("drawn", NAME, {}, upload)
    assert dice(params["label_names"]["ball"] == nibabel.load(path).get_fdata().T, truth) > 0.85


def test_a_request_with_no_drawing_is_refused(server, update, view, tmp_path):
    with pytest.raises(MONAILabelClientException, match="Draw ball"):
        update(3 * only(view[1], middle(view[1])))
    with pytest.raises(MONAILabelClientException, match="must be one of"):
        update(2 * view[1], selected_label_name="spleen")
    with pytest.raises(MONAILabelClientException, match="upload one"):  # a path is not an upload
        server.client.infer("drawn", NAME, {"label": str(tmp_path / "sent.nii.gz")})


@needs_slicer
def test_slicers_own_logic_sends_a_slice_and_shows_the_object(server, view, tmp_path):
    slicer = Slicer(view[0], SEGMENTS)
    truth = slicer.values > 500
    slicer.draw(2 * only(truth, middle(truth.T), axis=2), tmp_path)
    upload, *_ = slicer.save_label(tmp_path / "scribbles.nii.gz")
    slicer.show(server.client.infer("drawn", NAME, SCRIBBLES, upload)[0], ["ball"])
    assert dice(slicer.mask == 2, truth) > 0.85
