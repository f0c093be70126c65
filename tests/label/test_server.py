"""The real server, driven by MONAI Label's own client."""

import io
import json
import subprocess
import sys
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import requests
from monailabel.client.client import MONAILabelClient, MONAILabelClientException

from benchmarks.label_server import label_command, running
from monai_fss import Segmenter
from tests.label.scenes import HEIGHT, WIDTH, save, scene, write_scenes
from tests.masks import dice, picture

pytestmark = pytest.mark.slow

ORIGIN = "http://localhost:3000"


@pytest.fixture(scope="module")
def studies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("studies")
    write_scenes(folder, 8)
    (folder / "broken.jpg").write_bytes(b"\xff\xd8\xff cut off")
    return folder


@pytest.fixture(scope="module")
def shared_server(studies):
    with running(label_command(studies, "--allow-origin", ORIGIN)) as server:
        yield server


@pytest.fixture
def server(shared_server):
    yield shared_server
    for name, entry in shared_server.client.datastore()["objects"].items():
        for tag in entry["labels"]:
            delete(shared_server, name, tag)


def delete(server, name, tag="final"):
    requests.delete(f"{server.url}/datastore/label", params={"id": name, "tag": tag}).raise_for_status()


def submit(client, folder, seed, value):
    return client.save_label(f"scene_{seed}.png", save(folder / f"{seed}-{value}.png", scene(seed)[1] == value))


def proposal(client, seed=7):
    return picture(client.infer("proposal", f"scene_{seed}.png", {})[0])


def wait_for(server, route):
    while (task := requests.get(server.url + route).json())["status"] in ("SUBMITTED", "RUNNING"):
        time.sleep(0.2)
    assert task["status"] == "DONE", task


def test_a_label_joins_is_replaced_and_leaves_at_once(server, studies, tmp_path):
    client, truth = server.client, scene(7)[1]
    assert client.info()["labels"] == ["object"]
    unaided = proposal(client)
    assert unaided.shape == (HEIGHT, WIDTH) and unaided.any()

    submit(client, tmp_path, 0, 2)
    assert dice(proposal(client), truth == 2) > 0.85
    submit(client, tmp_path, 0, 1)
    assert dice(proposal(client), truth == 1) > 0.85
    assert client.info()["datastore"]["completed"] == 1
    assert np.array_equal(picture(client.download_label("scene_0.png", "final")) > 0, scene(0)[1] == 1)

    delete(server, "scene_0.png")
    assert np.array_equal(proposal(client), unaided)
    kept = [picture(path) > 0 for path in (studies / "labels/replaced/final/scene_0.png").rglob("*.png")]
    assert all(any(np.array_equal(mask, scene(0)[1] == value) for mask in kept) for value in (1, 2))


def test_an_empty_first_label_does_not_blank_the_proposals(server, tmp_path):
    unaided = proposal(server.client)
    submit(server.client, tmp_path, 0, 9)
    assert np.array_equal(proposal(server.client), unaided)


def test_unreviewed_proposals_never_become_support(server):
    client, unaided = server.client, proposal(server.client)
    client.infer("proposal", "scene_0.png", {"save_label": True})
    with pytest.raises(MONAILabelClientException, match=r"400.*nobody has reviewed"):
        client.infer("proposal", "scene_1.png", {"save_label": True, "label_tag": "final"})
    requests.post(f"{server.url}/batch/infer/proposal").raise_for_status()
    wait_for(server, "/batch/infer")
    objects = client.datastore()["objects"]
    assert [list(objects[f"scene_{seed}.png"]["labels"]) for seed in range(8)] == [["original"]] * 8
    assert np.array_equal(picture(client.download_label("scene_7.png", "original")), unaided)
    assert np.array_equal(proposal(client), unaided)


@pytest.mark.parametrize("strategy", ["representative", "random"])
def test_next_sample_offers_each_readable_unlabelled_image_in_turn(server, tmp_path, strategy):
    submit(server.client, tmp_path, 3, 1)
    offered = [server.client.next_sample(strategy, {})["id"] for _ in range(15)]
    assert sorted(offered[:7]) == [f"scene_{seed}.png" for seed in range(8) if seed != 3]
    assert set(offered) == set(offered[:7])


def test_requests_at_the_same_time_lose_nothing(server, studies, tmp_path):
    def annotate(seed):
        client = MONAILabelClient(server.url, str(tmp_path))
        submit(client, tmp_path, seed, 2)
        assert client.next_sample("random", {})["id"]
        return proposal(client, seed)

    with ThreadPoolExecutor(4) as pool:
        for seed, mask in enumerate(pool.map(annotate, range(4))):
            assert dice(mask, scene(seed)[1] == 2) > 0.85
    pairs = [(studies / f"scene_{seed}.png", tmp_path / f"{seed}-2.png") for seed in range(4)]
    assert dice(proposal(server.client), Segmenter(pairs)(studies / "scene_7.png").mask) >= 0.995


def test_training_and_both_exports_serve_segment(server, studies, tmp_path):
    client = server.client
    assert requests.get(f"{server.url}/model/proposal").status_code == 404
    submit(client, tmp_path, 0, 2)
    client.train_start("proposal", {})
    wait_for(server, "/train/")
    assert "needs masks for two" in client.info()["train_stats"]["proposal"]["message"]
    submit(client, tmp_path, 1, 2)

    (tmp_path / "prototype").write_bytes(requests.get(f"{server.url}/model/proposal").content)
    zipfile.ZipFile(io.BytesIO(requests.get(f"{server.url}/datastore/dataset").content)).extractall(
        tmp_path / "support"
    )
    for support in ("prototype", "support"):
        assert dice(Segmenter(tmp_path / support)(studies / "scene_7.png").mask, proposal(client)) >= 0.995


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("turned.png", scene(0)[1].T == 1, f"is {HEIGHT} x {WIDTH}, but its image is {WIDTH} x {HEIGHT}"),
        ("photograph.png", scene(0)[0], "not a mask"),
        ("two.png", scene(0)[1], "values 1, 2"),
        ("text.png", b"hello", "is not a PNG"),
        ("empty.nii.gz", b"", "is empty"),
        ("text.seg.nrrd", b"NRRD0004\nhello", "damaged"),
        ("label.bin", b"\0" * 100, "has 100 bytes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_label_is_refused_with_its_cause_and_changes_nothing(server, studies, tmp_path, name, content, cause):
    submit(server.client, tmp_path, 0, 1)
    path = tmp_path / name
    path.write_bytes(content) if isinstance(content, bytes) else save(path, content)
    with pytest.raises(MONAILabelClientException) as refusal:
        server.client.save_label("scene_0.png", str(path))
    assert "Status: 400" in refusal.value.msg and "The label " in refusal.value.msg and cause in refusal.value.msg
    assert [file.name for file in (studies / "labels/final").iterdir()] == ["scene_0.png.png"]
    assert np.array_equal(picture(studies / "labels/final/scene_0.png.png") > 0, scene(0)[1] == 1)


@pytest.mark.parametrize(
    ("model", "image", "params", "status"),
    [
        ("proposal", "absent.png", "{}", 404),
        ("absent", "scene_0.png", "{}", 404),
        ("proposal", "broken.jpg", "{}", 400),
        ("proposal", "scene_0.png", "{not json", 400),
        ("proposal", "scene_0.png", json.dumps({"result_extension": ".jpg"}), 400),
        ("clicks", "scene_0.png", json.dumps({"foreground": [[WIDTH, 0, 0]]}), 400),
        ("clicks", "scene_0.png", json.dumps({"foreground": [[1, 2], [3]]}), 400),
        ("clicks", "scene_0.png", json.dumps({"roi": [1, 2, 3]}), 400),
    ],
)
def test_a_bad_request_gets_its_cause(server, model, image, params, status):
    answer = requests.post(f"{server.url}/infer/{model}", params={"image": image}, data={"params": params})
    assert answer.status_code == status and answer.json()["detail"]


NOT_OBJECTS = ["[1]", '"text"', "7", "{", '{"a": NaN}', '{"a": 1e999}', '{"a": "\\ud800"}', "[" * 5000]
NOT_OBJECTS += ['{"a": ' * 400 + "1" + "}" * 400]
WRONG_KINDS = [
    json.dumps({key: value}) for key, value in {"label_tag": [1], "images": 3, "gpus": 1, "proposal": 1}.items()
]


@pytest.mark.parametrize(
    ("method", "route", "field", "more"),
    [
        ("POST", "infer/clicks", "params", ["null", '{"roi": 5}', '{"points": [[1, 2]]}', f'{{"roi": [{"9" * 400}]}}']),
        ("POST", "infer/wsi_v2/proposal", "wsi", []),
        ("PUT", "datastore/image", "params", ["null"]),
        ("PUT", "datastore/image/info", "info", ['{"strategy": 1}']),
        ("PUT", "datastore/label", "params", ['{"label_info": 1}', '{"label_info": ["disc"]}']),
        ("PUT", "datastore/label/info", "info", []),
        ("PUT", "datastore/updatelabelinfo", "params", []),
        *(("POST", route, None, WRONG_KINDS) for route in ("activelearning/random", "batch/infer/proposal", "train/")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_parameters_are_refused_everywhere(server, studies, tmp_path, method, route, field, more):
    submit(server.client, tmp_path, 0, 1)
    files = {
        "label": ("l.png", (tmp_path / "0-1.png").read_bytes()),
        "file": ("i.png", (studies / "scene_0.png").read_bytes()),
    }
    query = {"image": "scene_0.png", "label": "scene_0.png", "tag": "final"}
    for text in NOT_OBJECTS + more:
        sent = (
            {"data": {field: text}, "files": files}
            if field
            else {"data": text, "headers": {"content-type": "application/json"}}
        )
        answer = requests.request(method, f"{server.url}/{route}", params=query, **sent)
        assert answer.status_code == 400 and answer.json()["detail"], text
        assert not list(studies.glob("labels/.scratch/*/uploads/tmp*"))


def test_a_label_is_not_stored_for_an_image_that_was_replaced_under_its_viewer(server, studies, tmp_path):
    path, label = studies / "changing.png", save(tmp_path / "label.png", scene(20)[1] == 1)
    save(path, scene(20)[0])
    requests.get(f"{server.url}/datastore/image?image=changing.png").raise_for_status()
    path.rename(studies / "moved.png")
    assert server.client.save_label("changing.png", label)["label"] == "moved.png"
    (studies / "moved.png").rename(path)
    assert np.array_equal(picture(server.client.download_label("changing.png", "final")), picture(label))

    save(path, scene(21)[0])
    assert server.client.info()["datastore"]["completed"] == 0
    assert requests.get(f"{server.url}/datastore/label?label=changing.png&tag=final").status_code == 404
    with pytest.raises(MONAILabelClientException, match="open it again"):
        server.client.save_label("changing.png", label)
    shown = requests.get(f"{server.url}/datastore/image?image=changing.png").content
    assert np.array_equal(picture(io.BytesIO(shown)), scene(21)[0])
    path.unlink()


def test_a_second_server_on_the_same_labels_is_refused(server, studies):
    done = subprocess.run(list(map(str, [sys.executable, *label_command(studies)])), capture_output=True, text=True)
    assert done.returncode and "another server" in done.stderr and proposal(server.client).any()


def test_a_client_reaches_no_file_outside_the_studies(server, studies, tmp_path):
    outside = save(tmp_path / "outside.png", scene(0)[0])
    assert requests.post(f"{server.url}/infer/proposal", params={"image": outside}).status_code == 404
    with pytest.raises(MONAILabelClientException, match="400"):
        server.client.upload_image(outside, "../escaped")
    with pytest.raises(MONAILabelClientException, match="400"):
        server.client.save_label("scene_0.png", save(tmp_path / "label.png", scene(0)[1] == 1), tag="../escaped")
    assert requests.delete(f"{server.url}/datastore/image", params={"id": "scene_0.png"}).status_code == 400
    assert (studies / "scene_0.png").exists() and not list(studies.parent.rglob("escaped*"))


def test_it_listens_on_loopback_and_is_connected_to_nothing_else(server):
    proposal(server.client)
    connections = psutil.Process(server.process.pid).net_connections()
    assert [one.laddr.ip for one in connections if one.status == "LISTEN"] == ["127.0.0.1"]
    assert {one.raddr.ip for one in connections if one.raddr} <= {"127.0.0.1"}


@pytest.mark.parametrize(
    ("route", "headers", "status"),
    [
        ("/info/", {"Origin": "https://other.example"}, 403),
        ("/info/", {"Origin": "null"}, 403),
        ("/info/", {"Host": "other.example"}, 403),
        ("/datastore/image?image=scene_0.png", {"Sec-Fetch-Site": "cross-site"}, 403),
        ("/docs", {}, 404),
        ("/logs/", {}, 404),
        ("/", {}, 200),
        ("/info/", {"Origin": ORIGIN}, 200),
    ],
)
def test_only_allowed_web_origins_are_answered(server, route, headers, status):
    answer = requests.get(server.url + route, headers=headers)
    assert answer.status_code == status
    assert answer.headers.get("access-control-allow-origin") == (ORIGIN if ORIGIN in headers.values() else None)


def test_labels_survive_a_kill_and_a_restart(tmp_path):
    studies, scratch = tmp_path / "studies", tmp_path / "scratch"
    write_scenes(studies, 8)
    scratch.mkdir()
    with running(label_command(studies, "--labels", "square"), {"TMPDIR": str(scratch)}) as server:
        submit(server.client, tmp_path, 0, 2)
        submit(server.client, tmp_path, 1, 1)
        requests.get(f"{server.url}/model/proposal").raise_for_status()  # which saves the sums
        submit(server.client, tmp_path, 1, 2)
        before = proposal(server.client)
        server.client.next_sample("random", {})
        assert list(studies.glob("labels/.scratch/*/*.png"))
        children = psutil.Process(server.process.pid).children()
        server.process.kill()
    psutil.wait_procs(children, timeout=5)
    assert not list(studies.glob("labels/.scratch/*")) and not list(scratch.rglob("*.png"))
    save(studies / "labels/.scratch/after a power cut/view.png", scene(0)[0])
    with running(label_command(studies), {"TMPDIR": str(scratch)}) as server:
        info = server.client.info()
        assert info["labels"] == ["square"] and info["datastore"]["completed"] == 2
        assert dice(proposal(server.client), before) >= 0.995
        assert dice(before, scene(7)[1] == 2) > 0.85
    assert server.process.returncode == 0 and not list(studies.glob("labels/.scratch/*"))
