"""Other ways to run: with a login, in MONAI Label's stock app, and not at all."""

import json
import shutil
import socket
import subprocess
import sys
import sysconfig
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from importlib.metadata import version
from pathlib import Path

import jwt
import numpy as np
import pytest
import requests
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

import monai_fss
from benchmarks.label_server import label_command, running
from monai_fss import Segmenter
from monai_fss.cli import main
from monai_fss.label.install import installed_as_floors
from tests.label.scenes import itk_array, save, scene, write_scenes
from tests.masks import dice

pytestmark = pytest.mark.slow


@pytest.fixture
def realm():
    """The three routes of a Keycloak realm that MONAI Label calls. Every login gets the role of a plain user."""
    key = rsa.generate_private_key(65537, 2048)
    public = key.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    claims = {"preferred_username": "reader", "realm_access": {"roles": ["monailabel-user"]}}

    class Realm(BaseHTTPRequestHandler):
        def do_GET(self):
            self.answer(public_key="".join(public.decode().splitlines()[1:-1]), token_endpoint=f"{url}/token")

        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            self.answer(access_token=jwt.encode(claims, key, "RS256"), token_type="Bearer")

        def answer(self, **content):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(content).encode())

    with HTTPServer(("127.0.0.1", 0), Realm) as server:
        url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever).start()
        yield url
        server.shutdown()


def test_a_team_server_asks_for_a_login_and_checks_roles(realm, tmp_path):
    write_scenes(tmp_path, 1)
    with running(
        label_command(tmp_path), {"MONAI_LABEL_AUTH_ENABLE": "true", "MONAI_LABEL_AUTH_REALM_URI": realm}
    ) as on:
        assert on.client.auth_enabled()
        assert requests.get(f"{on.url}/datastore/image?image=scene_0.png").status_code == 401
        assert requests.get(f"{on.url}/info/", headers={"Authorization": "Bearer mistyped"}).status_code == 401
        on.client.update_auth(on.client.auth_token("reader", "password"))
        assert on.client.info()["datastore"]["total"] == 1
        with pytest.raises(Exception, match=r"403.*monailabel-annotator"):
            on.client.save_label("scene_0.png", save(tmp_path / ".label.png", scene(0)[1] == 1))


@pytest.mark.parametrize("has_support", [False, True])
def test_the_exported_bundle_runs_in_the_stock_app(has_support, skin_support, samples, tmp_path):
    support, options = (skin_support, ["--support", str(skin_support)]) if has_support else (None, [])
    app = shutil.copytree(f"{sysconfig.get_path('data')}/monailabel/sample-apps/monaibundle", tmp_path / "app")
    assert main(["export-bundle", str(app / "model/fss_segmentation"), *options]) == 0
    (tmp_path / "studies").mkdir()
    shutil.copy(samples / "a.png", tmp_path / "studies")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = ["-m", "monai_fss.label", "start_server", "--app", app, "--studies", tmp_path / "studies"]
    for key, value in {
        "models": "fss_segmentation",
        "zoo_source": "local",
        "sam2": "false",
        "skip_trainers": "true",
    }.items():
        command += ["--conf", key, value]
    with running(
        [*command, "--host", "127.0.0.1", "--port", port], {"MONAI_LABEL_TRACKING_ENABLED": "false"}
    ) as server:
        path, _ = server.client.infer("fss_segmentation", "a", {"result_extension": ".nrrd", "result_dtype": "uint8"})
        mask, expected = np.squeeze(itk_array(path)), Segmenter(support)(samples / "a.png").mask
    assert mask.shape == expected.shape
    assert all(dice(mask == value, expected == value) >= 0.995 for value in np.unique(expected[expected > 0]))
    assert (mask != expected).mean() < 0.001  # with that support, the background is only a few pixels


@pytest.mark.parametrize(("options", "cause"), [([], "cannot listen"), (["--allow-origin", "*"], "must be one origin")])
def test_a_server_that_cannot_start_says_why_in_one_line(tmp_path, options, cause):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [sys.executable, *label_command(tmp_path, "--port", taken.getsockname()[1], *options)]
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    assert done.returncode and len(done.stderr.splitlines()) == 1 and cause in done.stderr


def test_without_monai_label_it_says_how_to_install_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("monai_fss.label.compat.find_spec", lambda name: None)
    assert main(["label", str(tmp_path)]) != 0
    assert "-m monai_fss.label.install" in capsys.readouterr().err


def test_only_the_label_package_imports_monai_label():
    package = Path(monai_fss.__file__).parent
    assert {path.parent.name for path in package.rglob("*.py") if "monailabel" in path.read_text()} == {"label"}


def test_the_installer_holds_every_package_at_its_version_or_above():
    assert {f"{name}>={version(name)}" for name in ("numpy", "pydicom", "monai")} <= set(installed_as_floors().split())
