"""The routes under ``/page``. Each needs the role that its like in MONAI Label's API does.

As MONAI Label's are, they are coroutines that do not yield while they work, so that requests run one at a time.
"""

import json
import tempfile
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

from fastapi import APIRouter, Cookie, Depends, Query, Request
from monailabel.config import settings
from monailabel.endpoints.user.auth import RBAC, User, get_current_user
from monailabel.interfaces.utils.app import app_instance
from starlette.responses import FileResponse, Response
from urllib3 import encode_multipart_formdata

from monai_fss.io.images.reading import read_geometry, read_image
from monai_fss.io.own_folders import MASKS, RESULTS
from monai_fss.label.app import FewShotApp
from monai_fss.label.page.display import describe, encode_slices, upright_grid
from monai_fss.label.page.drafts import Drafts
from monai_fss.label.page.files import POLICY, ReportFiles, page_file
from monai_fss.label.parameters import read_object
from monai_fss.report.overlays import label_colour
from monai_fss.report.page import REPORT

_may_view = RBAC(settings.MONAI_LABEL_AUTH_ROLE_USER)
VIEW = Depends(_may_view)
ANNOTATE = Depends(RBAC(settings.MONAI_LABEL_AUTH_ROLE_ANNOTATOR))
ADMINISTER = Depends(RBAC(settings.MONAI_LABEL_AUTH_ROLE_ADMIN))
HAS_LOGIN = settings.MONAI_LABEL_AUTH_ENABLE

router = APIRouter(prefix="/page")


async def _app() -> FewShotApp:
    return app_instance()


async def _author(user: Annotated[User, Depends(get_current_user)], annotator: Annotated[str, Cookie()] = "") -> str:
    """With no login, a cookie tells people apart. Unlike a page's storage, it holds for every port of a host."""
    return f"user:{user.username}" if HAS_LOGIN else f"browser:{annotator}"


App = Annotated[FewShotApp, Depends(_app)]
Author = Annotated[str, Depends(_author)]
Ids = Annotated[tuple[str, ...], Query()]


@router.get("/overview", dependencies=[VIEW])
async def overview(app: App, author: Author) -> Response:
    """The labels and the images, and those on which the caller has unsaved work, newest first."""
    store, labels = app.learner.store, enumerate(app.learner.labels.items())
    store.refresh()
    return _json(
        folder=store.studies.name,
        labels=[{"value": value, "name": name, "colour": label_colour(place)} for place, (value, name) in labels],
        images=list(store.sources),
        labelled=list(store.final),
        unsaved=[draft.image for draft in Drafts(store).all() if draft.author == author],
    )


@router.get("/image", dependencies=[VIEW])
async def image(app: App, image: str) -> Response:
    """A form with the image's ``facts`` and every ``slice``, so that no other request can hold up scrolling."""
    source = app.datastore().source(image)
    key, scan = app.datastore().key(source.name), read_image(source)
    slices, kind = encode_slices(scan.pixels, scan.geometry)
    is_supported = app.learner.support.has_object
    facts = json.dumps({"name": source.name, "key": key, "isSupported": is_supported, **describe(scan.geometry)})
    body, form = encode_multipart_formdata([("facts", facts), *(("slice", ("slice", each, kind)) for each in slices)])
    return Response(body, media_type=form)


@router.get("/versions", dependencies=[VIEW])
async def versions(app: App, author: Author, image: str, key: str) -> Response:
    """An image's submitted labels and its drafts, newest first."""
    store, name = app.learner.store, app.datastore().checked_name(image, key)
    labels = [
        {"id": id, "time": path.stat().st_mtime, "isInUse": path == store.final.get(name)}
        for id, path in store.versions(name).items()
    ]
    drafts = [
        {"id": one.id, "time": one.time, "isOwn": one.author == author, "user": one.author.partition("user:")[2]}
        for one in Drafts(store).of(name)
    ]
    return _json(labels=labels, drafts=drafts, hasLogin=HAS_LOGIN)


@router.get("/label", dependencies=[VIEW])
async def label(app: App, image: str, key: str, id: str) -> Response:
    """One of those labels, as the models answer: a NRRD of the labels' places."""
    name = app.datastore().checked_name(image, key)
    with tempfile.TemporaryDirectory() as folder:
        grid = upright_grid(read_geometry(app.learner.store.sources[name]))
        app.datastore().write_version(name, id, grid, path := Path(folder, "label.nrrd"))
        return Response(path.read_bytes(), media_type="application/octet-stream")


@router.get("/draft", dependencies=[VIEW])
async def read_draft(app: App, image: str, key: str, id: str) -> Response:
    return _json(work=Drafts(app.learner.store).read(app.datastore().checked_name(image, key), id))


@router.put("/draft", dependencies=[ANNOTATE])
async def save_draft(
    app: App, author: Author, request: Request, image: str, key: str, id: str, replaces: Ids = ()
) -> None:
    work = read_object(await request.body())
    drafts, name = Drafts(app.learner.store), app.datastore().checked_name(image, key)
    drafts.save(name, id, author, work)
    drafts.remove(name, replaces, author)


@router.delete("/draft", dependencies=[ANNOTATE])
async def remove_drafts(app: App, author: Author, image: str, key: str, id: Ids = ()) -> None:
    """With no login anyone may, or a draft would outlast its author's cookie for ever."""
    Drafts(app.learner.store).remove(app.datastore().checked_name(image, key), id, author if HAS_LOGIN else None)


@router.get("/progress", dependencies=[VIEW])
async def progress(app: App, request: Request) -> Response:
    """The DSC to expect, and how the run on the rest is going."""
    files = ReportFiles(app.learner.store, app.rest.output)
    addresses = {"report": files.address(REPORT), "table": files.address(RESULTS)}
    links = {name: f"report/{quote(address)}" for name, address in addresses.items() if address}
    rest = {**app.rest.state, **links, "isStopping": app.rest.is_stopping, "masks": str(app.rest.output / MASKS)}
    response = _json(expected=app.expectation.state(), rest=rest)
    if HAS_LOGIN and links:  # A link carries no token. With no path, a cookie holds for /page, behind any proxy.
        token, secure = request.headers["authorization"].partition(" ")[2], request.url.scheme == "https"
        response.set_cookie("report_token", token, path=None, secure=secure, httponly=True, samesite="strict")
    return response


@router.post("/expected", dependencies=[VIEW])
async def start_check(app: App) -> None:
    app.expectation.start()


@router.post("/rest", dependencies=[ADMINISTER])
async def start_rest(app: App) -> None:
    app.datastore().refresh()
    app.save()
    app.rest.start()


@router.delete("/rest", dependencies=[ADMINISTER])
async def stop_rest(app: App) -> None:
    app.rest.stop()


@router.get("/report/{address:path}")
async def report(app: App, address: str, report_token: Annotated[str, Cookie()] = "") -> Response:
    await _may_view(await get_current_user(report_token))
    path, kind = ReportFiles(app.learner.store, app.rest.output).find(address)
    return FileResponse(path, media_type=kind)


@router.get("/")
@router.get("/{name}")
async def page(name: str = "index.html") -> Response:
    """The page's own files show no patient, and hold the form to log in."""
    content, kind = page_file(name)
    return Response(content, media_type=kind, headers={"Content-Security-Policy": POLICY})


def _json(**content: Any) -> Response:
    """In ASCII, which can hold a file name that is not valid Unicode."""
    return Response(json.dumps(content), media_type="application/json")
