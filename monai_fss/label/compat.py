"""Everything that MONAI Label 0.8.5 needs in order to run beside current libraries."""

import json
import sys
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace

import pydicom.uid

from monai_fss.errors import InputError
from monai_fss.label.parameters import read_object, read_request

# Their declared requirements would downgrade NumPy and pydicom and bring in SAM 2, so they are installed without...
WITHOUT_DEPENDENCIES = ("monailabel==0.8.5", "pydicom-seg==0.4.1")
# ...and this is what they really import.
DEPENDENCIES = (
    "bcrypt",
    "cachetools",
    "dicomweb-client",
    "expiring-dict",
    "expiringdict",
    "fastapi",
    "girder-client",
    "google-auth",
    "httpx",
    "itk-core",
    "itk-filtering",
    "itk-io",
    "jsonschema",
    "legacy-cgi",
    "passlib",
    "psutil",
    "pydantic-settings",
    "pyjwt[crypto]",
    "pynetdicom",
    "pynrrd",
    "python-dotenv",
    "python-multipart",
    "requests",
    "requests-toolbelt",
    "schedule",
    "setuptools",
    "shapely",
    "SimpleITK",
    "timeloop",
    "uvicorn",
    "watchdog",
)


def require_monai_label() -> None:
    """Say how to install MONAI Label if it is missing."""
    if find_spec("monailabel") is None:
        raise InputError(f"MONAI Label is not installed. Install it with: {sys.executable} -m monai_fss.label.install")


def alias_pydicom() -> None:
    """pydicom-seg, which MONAI Label imports, wants a private module that pydicom 3 merged into ``pydicom.uid``."""
    sys.modules.setdefault("pydicom._storage_sopclass_uids", pydicom.uid)


def name_token_algorithm() -> None:
    """MONAI Label names no signature algorithm when it checks a token, so PyJWT 2 refuses every token."""
    import jwt
    from monailabel.endpoints.user import auth

    auth.jwt = SimpleNamespace(decode=partial(jwt.decode, algorithms=["RS256"]))


def check_parameters() -> None:
    """MONAI Label takes whatever JSON a form holds for an object, and fails on anything else."""
    from monailabel.endpoints import datastore, infer

    datastore.json = SimpleNamespace(loads=read_object)
    infer.json = SimpleNamespace(loads=read_request, dumps=json.dumps)
