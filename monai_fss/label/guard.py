"""What the server refuses before MONAI Label sees a request."""

from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers, QueryParams
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from monai_fss.errors import InputError, one_line
from monai_fss.label.parameters import read_request
from monai_fss.label.scratch import clear_uploads

LOOPBACK = frozenset({"127.0.0.1", "localhost", "::1"})
# MONAI Label's other routes forward requests, load scripts from the internet or reload the app without a login.
SERVED = frozenset(
    {"activelearning", "auth", "batch", "datastore", "infer", "info", "model", "page", "session", "train"}
)
# No browser is to keep a patient's image on its disk, take a file for a script, or show an answer in a frame.
HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff"), (b"x-frame-options", b"DENY")]
TAKE_JSON = frozenset({"activelearning", "batch", "train"})  # as the whole body; the others take it in a form


class Guard:
    """ASGI middleware that keeps web pages from other sites away from the images.

    CORS alone would hide the answer from such a page but still run its request.

    Args:
        app: MONAI Label's application.
        origins: the web origins that may call it, such as ``http://localhost:3000``.
        loopback: whether it listens on loopback only. A request must then name loopback or an allowed origin's host,
            since a foreign site can point its own name at 127.0.0.1.
    """

    def __init__(self, app: ASGIApp, origins: Collection[str], loopback: bool) -> None:
        self.app = app
        self.origins = origins
        self.hosts = LOOPBACK | {urlsplit(origin).hostname for origin in origins} if loopback else None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        answer, unread = self._own_answer(scope), []
        if answer is None and scope["path"].split("/")[1] in TAKE_JSON:
            body = await Request(scope, receive).body()
            unread.append({"type": "http.request", "body": body})
            try:
                read_request(b"{}" if body.strip() in (b"", b"null") else body)
            except InputError as error:
                answer = _refusal(400, one_line(error))

        async def receive_again() -> Message:
            return unread.pop() if unread else await receive()

        async def send_and_clear(message: Message) -> None:
            if message.get("status", 0) >= 400:  # no other request is at work, since none of MONAI Label's yields
                clear_uploads()
            if message["type"] == "http.response.start":
                message = {**message, "headers": [*message.get("headers", ()), *HEADERS]}
            await send(message)

        await (answer or self.app)(scope, receive_again, send_and_clear)

    def _own_answer(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        host = headers.get("host", "")
        if self.hosts is not None and urlsplit(f"//{host}").hostname not in self.hosts:
            return _refusal(403, "This server answers to localhost only; --allow-origin adds a name")
        if "origin" in headers:
            foreign = headers["origin"] not in {*self.origins, f"http://{host}"}
        else:  # a browser sends no origin for an <img> or a <script>
            foreign = headers.get("sec-fetch-site") in {"cross-site", "same-site"}
        if foreign:
            return _refusal(403, "This server answers no other web origin; --allow-origin adds one")
        section = scope["path"].split("/")[1]
        if not section:
            return RedirectResponse("page/")
        if section not in SERVED:
            return _refusal(404, "Not Found")
        if section == "model" and scope["method"] in {"PUT", "DELETE"}:
            return _refusal(405, "The prototype is made from the labels; start the server with --support to add one")
        if scope["path"].startswith(("/infer/wsi/", "/infer/wsi_v2/")):
            return _refusal(400, "This app does not segment whole slides")
        if section == "infer" and QueryParams(scope["query_string"]).get("output") == "dicom_seg":
            return _refusal(400, "This server gives no DICOM SEG: use segment with --format dicom-seg")
        return None


def _refusal(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)
