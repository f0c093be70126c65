"""What the server refuses before MONAI Label sees a request."""

from collections.abc import Collection
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

LOOPBACK = frozenset({"127.0.0.1", "localhost", "::1"})
# MONAI Label's other routes forward requests, load scripts from the internet or reload the app without a login.
SERVED = frozenset({"activelearning", "auth", "batch", "datastore", "infer", "info", "model", "session", "train"})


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
        answer = self._own_answer(scope) if scope["type"] == "http" else None
        await (answer or self.app)(scope, receive, send)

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
            return RedirectResponse("/info/")
        if section not in SERVED:
            return _refusal(404, "Not Found")
        if section == "model" and scope["method"] in {"PUT", "DELETE"}:
            return _refusal(405, "The prototype is made from the labels; start the server with --support to add one")
        return None


def _refusal(status: int, detail: str) -> Response:
    return JSONResponse({"detail": detail}, status)
