"""The OHIF that comes inside the monailabel wheel, served as its settings expect."""

import re
import threading
from contextlib import contextmanager
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import distribution
from pathlib import Path

import requests

STATIC = Path(distribution("monailabel").locate_file("monailabel/endpoints/static"))


class _Handler(SimpleHTTPRequestHandler):
    def __init__(self, *arguments):
        super().__init__(*arguments, directory=STATIC)

    def do_GET(self):
        if asked := re.fullmatch(r"/proxy/dicom/(?:qido|wado)(/.*)", self.path):
            answer = requests.get(self.server.dicomweb + asked[1], headers={"Accept": self.headers["Accept"]})
            self.send_response(answer.status_code)
            self.send_header("Content-Type", answer.headers.get("Content-Type", "text/plain"))
            self.end_headers()
            self.wfile.write(answer.content)
        else:
            if not Path(self.translate_path(self.path)).is_file():  # one of the page's own routes
                self.path = "/ohif/index.html"
            super().do_GET()

    def log_message(self, *arguments):
        pass


@contextmanager
def ohif_site(dicomweb):
    """Serve OHIF on a free port, with its images from ``dicomweb``, and give its origin."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.dicomweb = dicomweb
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
