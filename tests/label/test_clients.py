"""What the real clients in clients/ cannot ask here, on a real server with two labels. ITK is Slicer's reader."""

import base64
import hashlib
import io
import json
import logging
import runpy
import sysconfig
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import unquote

import nrrd
import numpy as np
import pytest
import requests
import SimpleITK
from monailabel.client.client import MONAILabelClientException
from PIL import Image, ImageDraw

from benchmarks.label_server import label_command, running
from monai_fss.io.folders.sources import find_images
from tests.label import scenes
from tests.label.scenes import HEIGHT, WIDTH, ball, itk_array, itk_label, save, scene
from tests.masks import dice, picture

pytestmark = pytest.mark.slow

SLICER = {"result_extension": ".nrrd", "result_dtype": "uint8"}
SEGMENTS = {"label_info": [{"name": "disc", "idx": 1}, {"name": "square", "idx": 2}]}
ODD_NAMES = ["a.JPG", "a.bmp", "deep/a.jpeg", "é 1.2.tiff"]


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studies")
    scenes.write_scenes(folder, 2)
    for name in ODD_NAMES:
        save(folder / name, scene(3)[0])
    scenes.write_turned(folder / "turned.jpg", scene(4)[0], 6)
    scenes.write_volume(folder / "volume.nii.gz")
    scenes.write_series(folder / "series")
    return folder


@pytest.fixture(scope="module")
def server(studies, tmp_path_factory):
    folder = tmp_path_factory.mktemp("support")
    save(folder / "images/s.png", scene(9)[0])
    save(folder / "masks/s.png", scene(9)[1] * np.uint8(100))
    with running(label_command(studies, "--support", folder, "--labels", "100=disc,200=square")) as server:
        yield server


def opened(server, name):
    """The file that Slicer opens for an image."""
    return requests.get(f"{server.url}/datastore/image/info", params={"image": name}).json()["path"]


def stored(server, name):
    """Return a submitted label, and take it out again."""
    path = server.client.download_label(name, "final")
    requests.delete(f"{server.url}/datastore/label", params={"id": name, "tag": "final"}).raise_for_status()
    return itk_array(path)


def grid(image):
    return np.concatenate([image.GetSize(), image.GetSpacing(), image.GetOrigin(), image.GetDirection()])


def test_it_lists_what_segment_reads(server, studies):
    listed = list(server.client.datastore()["objects"])
    assert set(listed) == {*ODD_NAMES, "scene_0.png", "scene_1.png", "turned.jpg", "volume.nii.gz", "series"}
    assert listed == [source.name for source in find_images(studies).sources]


def test_the_datastore_names_what_is_downloaded(server):
    for name, entry in server.client.datastore()["objects"].items():
        listed = entry["image"]["info"]["name"]
        for image_id in (name, listed):
            answer = requests.get(f"{server.url}/datastore/image", params={"image": image_id})
            assert listed in unquote(answer.headers["content-disposition"]) and listed.endswith(entry["image"]["ext"])
            assert answer.content.startswith({".png": b"\x89PNG", ".nrrd": b"NRRD"}[entry["image"]["ext"]])


def test_a_sample_can_be_downloaded_by_a_slicer_on_another_machine(server):
    sample = server.client.next_sample("random", {})
    download = requests.get(f"{server.url}/datastore/image", params={"image": sample["id"]}).content
    assert sample["checksum"] == f"SHA256:{hashlib.sha256(download).hexdigest()}"
    assert Path(sample["path"]).read_bytes() == download and sample["path"].endswith(sample["name"])


@pytest.mark.parametrize("suffix", [".nii.gz", ".nrrd"])
def test_slicer_on_a_turned_photograph(server, tmp_path, suffix):
    pixels, truth = scene(4)
    view = opened(server, "turned.jpg")
    assert np.abs(itk_array(view) - pixels.astype(int)).mean() < 6
    path, params = server.client.infer("proposal", "turned.jpg", dict(SLICER))
    mask = SimpleITK.ReadImage(path)
    assert mask.GetPixelID() == SimpleITK.sitkUInt8 and params["label_names"] == {"disc": 1, "square": 2}
    assert np.allclose(grid(mask), [WIDTH, HEIGHT, 1, 1, 1, 1, 0, 0, 0, *np.eye(3).flat])
    assert min(dice(itk_array(path)[0] == value, truth == value) for value in (1, 2)) > 0.85

    reordered = {"label_info": [{"name": "square", "idx": 2}, {"name": "disc", "idx": 3}]}
    server.client.save_label(
        "turned.jpg", itk_label(tmp_path / f"l{suffix}", np.choose(truth, [0, 2, 1]), view), "", reordered
    )
    assert np.array_equal(stored(server, "turned.jpg"), truth * 100)


def test_a_series_is_offered_as_itk_reads_its_files(server, studies):
    values, name = ball()[0], "series"
    original = SimpleITK.ReadImage(SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(studies / name)))
    view = opened(server, name)
    assert np.array_equal(itk_array(view), values)
    assert np.allclose(grid(SimpleITK.ReadImage(view)), grid(original), atol=1e-4)


def test_slicer_segmentation_with_layers_and_a_crop(server, tmp_path):
    truth = scene(0)[1]
    layers = np.stack([truth == 2, truth == 1]).transpose(0, 2, 1)[:, 5:195, 3:, None].astype(np.uint8)
    header = {
        "space": "left-posterior-superior",
        "kinds": ["list", "domain", "domain", "domain"],
        "space directions": np.vstack([[np.nan] * 3, np.eye(3)]),
        "space origin": [5, 3, 0],
        "Segmentation_ReferenceImageExtentOffset": "5 3 0",
    }
    for number, (name, layer) in enumerate([("disc", 1), ("square", 0)]):
        header |= {f"Segment{number}_Name": name, f"Segment{number}_Layer": layer, f"Segment{number}_LabelValue": 1}
    nrrd.write(str(tmp_path / "l.seg.nrrd"), layers, header)
    server.client.save_label("scene_0.png", str(tmp_path / "l.seg.nrrd"), params=dict(SEGMENTS))
    assert np.array_equal(stored(server, "scene_0.png"), truth * 100)

    nrrd.write(str(tmp_path / "l.seg.nrrd"), layers, header | {"Segment0_Name": "hair"})
    with pytest.raises(MONAILabelClientException, match=r"400.*segment hair"):
        server.client.save_label("scene_0.png", str(tmp_path / "l.seg.nrrd"))


def test_slicer_on_an_image_opened_by_hand(server, studies, tmp_path):
    client, (pixels, truth) = server.client, scene(5)
    upload = save(tmp_path / "upload.png", pixels)
    path, _ = client.infer("proposal", "mine", dict(SLICER), session_id=client.create_session(upload)["session_id"])
    assert dice(itk_array(path), truth[None]) > 0.85
    assert client.upload_image(upload, "mine") == client.upload_image(upload, "mine") == {"image": "mine.png"}
    client.save_label("mine", itk_label(tmp_path / "l.nii.gz", truth, upload), params=dict(SEGMENTS))
    assert np.array_equal(stored(server, "mine.png"), truth * 100)
    with pytest.raises(MONAILabelClientException, match="another image"):
        client.upload_image(upload, "scene_0")
    (studies / "mine.png").unlink()


def test_a_series_takes_bare_voxels_by_its_uid_and_keeps_its_patient_secret(server):
    truth, query = ball()[1], {"image": scenes.SERIES_UID}
    for dtype in (np.uint8, np.uint16):
        label = {"label": ("label.bin", truth.astype(dtype).tobytes())}
        requests.put(f"{server.url}/datastore/label", params=query, files=label).raise_for_status()
        assert np.array_equal(stored(server, "series"), truth * 100)
    info = requests.get(f"{server.url}/datastore/image/info", params=query)
    assert info.json()["StudyInstanceUID"] == scenes.STUDY_UID
    assert "secret" not in (info.text + json.dumps(server.client.datastore()) + server.log.read_text()).lower()


def test_a_click_with_no_label_adds_to_the_object_beside_it(server):
    truth = scene(1)[1]
    for value in (1, 2):
        rows, columns = np.nonzero(truth == value)
        row, column = int(rows.max() + 4), int(columns.mean())
        mask = picture(server.client.infer("clicks", "scene_1.png", {"foreground": [[column, row]]})[0])
        assert mask[row, column] and mask[truth == value].mean() > 0.9 and not mask[truth == 3 - value].any()


def cvat(function, model, server, monkeypatch, **body):
    """Run one of the functions that MONAI Label ships for CVAT."""
    monkeypatch.setenv("MONAI_LABEL_SERVER", server.url)
    monkeypatch.setenv("MONAI_LABEL_MODEL", model)
    plugin = runpy.run_path(f"{sysconfig.get_path('data')}/monailabel/plugins/cvat/{function}.py")
    context = SimpleNamespace(logger=logging.getLogger("cvat"), user_data=SimpleNamespace(), Response=dict)
    Image.fromarray(scene(6)[0]).save(frame := io.BytesIO(), "PNG")
    plugin["init_context"](context)
    event = SimpleNamespace(body={"image": base64.b64encode(frame.getvalue()), **body})
    return json.loads(plugin["handler"](context, event)["body"])


def test_cvat_detector_gets_polygons(server, monkeypatch):
    shapes = cvat("detector", "proposal", server, monkeypatch)
    for value, name in enumerate(["disc", "square"], 1):
        drawn = Image.new("L", (WIDTH, HEIGHT))
        for shape in shapes:
            if shape["label"] == name:
                ImageDraw.Draw(drawn).polygon(shape["points"], 1)
        assert dice(drawn, scene(6)[1] == value) > 0.85


def test_cvat_interactor_gets_a_mask(server, monkeypatch):
    square = np.argwhere(scene(6)[1] == 2)[:, ::-1]
    box = [square.min(axis=0).tolist(), square.max(axis=0).tolist()]
    answer = cvat("interactor", "clicks", server, monkeypatch, pos_points=[square.mean(axis=0).tolist()], obj_bbox=box)
    assert dice(answer["mask"], scene(6)[1] == 2) > 0.85


def test_a_png_holds_the_labels_own_values_both_ways(server):
    path, params = server.client.infer("proposal", "deep/a.jpeg", {})
    assert params["label_names"] == {"disc": 100, "square": 200} and set(picture(path).flat) == {0, 100, 200}
    server.client.save_label("deep/a.jpeg", path)
    assert np.array_equal(stored(server, "deep/a.jpeg"), picture(path))
