"""A real Orthanc, as a DICOMweb archive for this machine alone."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import pytest
import requests

PROGRAM = shutil.which("Orthanc", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")
DICOMWEB = Path("/usr/share/orthanc/plugins/libOrthancDicomWeb.so")

needs_orthanc = pytest.mark.skipif(
    not (PROGRAM and DICOMWEB.exists()), reason="orthanc and orthanc-dicomweb are not installed"
)


@contextmanager
def archive(folder, files):
    """Run Orthanc in ``folder`` with these DICOM files, and give the address of its DICOMweb."""
    settings = {
        "HttpPort": (port := _free_port()),
        "HttpBindAddresses": ["127.0.0.1"],  # which Debian 12's Orthanc is too old to know
        "RemoteAccessAllowed": False,
        "DicomServerEnabled": False,
        "StorageDirectory": str(folder / "storage"),
        "IndexDirectory": str(folder / "storage"),
        "Plugins": [str(DICOMWEB)],
    }
    (folder / "orthanc.json").write_text(json.dumps(settings))
    with subprocess.Popen([PROGRAM, folder / "orthanc.json"], stderr=subprocess.PIPE, text=True) as process:
        try:
            log = ""
            while "Orthanc has started" not in log:
                log += (line := process.stderr.readline())
                assert line, log
            for file in files:
                requests.post(f"http://127.0.0.1:{port}/instances", file.read_bytes()).raise_for_status()
            yield f"http://127.0.0.1:{port}/dicom-web"
        finally:
            process.terminate()
            process.communicate()


def _free_port():
    """Orthanc cannot choose one itself."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]
