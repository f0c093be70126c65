"""Starting MONAI Label's server with our app and with safe settings."""

import json
import logging
import os
import shutil
import signal
import socket
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from monai_fss.errors import InputError, one_line
from monai_fss.label.compat import check_parameters, name_token_algorithm, require_monai_label
from monai_fss.label.scratch import claim
from monai_fss.label.store import NotFoundError, labels_folder

logger = logging.getLogger("monai_fss.label")


def serve(
    studies: str | Path,
    support: str | Path | None = None,
    labels: str | Mapping[int, str] | None = None,
    port: int = 8000,
    *,
    host: str = "127.0.0.1",
    output: str | Path | None = None,
    allow_origin: Sequence[str] = (),
    preset: str = "default",
    encoder_weights: str | Path | None = None,
    device: str | None = None,
) -> None:
    """Serve a folder of images for annotation, until the process is interrupted.

    MONAI Label keeps its settings in globals, so call this once, from the main thread of a process of its own.

    Args:
        studies: the folder of images.
        support: a support folder or a saved prototype to start from.
        labels: ``"liver,spleen"``, or values and names as for ``segment``.
        port: 0 takes any free one.
        host: the address to listen on.
        output: where labels are kept; by default ``studies/labels``.
        allow_origin: web origins, such as an OHIF viewer's, that may call the server.
        preset: as for ``segment``.
        encoder_weights: as for ``segment``.
        device: as for ``segment``.

    Raises:
        InputError: MONAI Label is not installed, the port or the labels' folder is taken, or a folder or an option
            cannot be used.
    """
    require_monai_label()
    origins = [_origin(url) for url in allow_origin]
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logging.getLogger("timeloop").addFilter(lambda record: False)  # its lines would bury the address
    # uvicorn raises the signal again after it has stopped, which would otherwise skip the clean-up below.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    with _bind(host, port) as listener, claim(labels_folder(studies, output)) as scratch:
        (uploads := scratch / "uploads").mkdir()
        tempfile.tempdir = str(uploads)
        conf = {"support": support, "labels": labels, "preset": preset, "encoder_weights": encoder_weights}
        conf |= {"device": device, "output": output, "scratch": scratch}
        os.environ.setdefault("PYTHONPATH", "")  # MONAI Label starts no task without it
        os.environ.update(
            MONAI_LABEL_APP_DIR=str(Path(__file__).parent),
            MONAI_LABEL_STUDIES=str(studies),
            MONAI_LABEL_APP_CONF=json.dumps(conf, default=str),
            MONAI_LABEL_SESSION_PATH=str(scratch / "sessions"),
            MONAI_LABEL_TRACKING_ENABLED="false",
            MONAI_LABEL_API_STR="",
        )
        _run(listener, origins)


def _run(listener: socket.socket, origins: list[str]) -> None:
    """Import MONAI Label, which reads its settings from the environment as it loads, and serve."""
    import uvicorn
    from monailabel.config import settings

    host, port = listener.getsockname()[:2]
    url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
    settings.MONAI_LABEL_CORS_ORIGINS = [url, *origins]  # none would mean all

    from monailabel.app import app
    from monailabel.interfaces.utils.app import app_instance
    from monailabel.utils.async_tasks.task import AsyncTask

    from monai_fss.label.guard import LOOPBACK, Guard
    from monai_fss.label.routes import router

    name_token_algorithm()
    check_parameters()
    app.include_router(router)
    for error in (InputError, shutil.ReadError):
        app.add_exception_handler(error, _refusal)
    instance = app_instance()
    if host not in LOOPBACK and not settings.MONAI_LABEL_AUTH_ENABLE:
        logger.warning("Anyone who can reach %s can read the images and change the labels: there is no login.", host)
    store = instance.learner.store
    store.refiles = True
    store.refresh()
    logger.info("%d images, %d labelled. Labels are kept in %s", len(store.sources), len(store.final), store.folder)
    if store.unmatched:
        logger.warning("%d more labels belong to images that are no longer here.", len(store.unmatched))
    config = uvicorn.Config(Guard(app, origins, host in LOOPBACK), log_level="warning", ws="none", lifespan="on")
    listener.listen()
    logger.info("The page to annotate in is at %s (and so is MONAI Label, for 3D Slicer). Ctrl+C stops it.", url)
    try:
        uvicorn.Server(config).run([listener])
    except KeyboardInterrupt:
        pass
    finally:
        for method in ("train", "batch_infer"):
            AsyncTask.stop(method)
        instance.close()


def _refusal(request: Any, error: Exception) -> Any:
    from starlette.responses import JSONResponse

    detail = one_line(error) if isinstance(error, InputError) else "The upload is not an archive that can be unpacked"
    status = 404 if isinstance(error, NotFoundError) else 500 if getattr(error.__cause__, "errno", None) else 400
    return JSONResponse({"detail": detail}, status)


def _origin(url: str) -> str:
    parts = urlsplit(url.lower())
    if parts.scheme not in ("http", "https") or not parts.hostname or "*" in url:
        raise InputError(f"allow-origin: {url!r} must be one origin, such as http://localhost:3000")
    return f"{parts.scheme}://{parts.netloc}"


def _bind(host: str, port: int) -> socket.socket:
    """Take the port before anything slow starts. Nothing is accepted until ``listen``."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    if os.name == "posix":
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, OverflowError) as error:
        listener.close()
        raise InputError(f"cannot listen on {host}, port {port}: {error}") from None
    return listener
