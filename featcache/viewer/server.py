"""The viewer's web server. It listens on loopback, wants its token with every request, and takes no path from one."""

import re
import secrets
import threading
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs

from bokeh.resources import Resources

from featcache.viewer.scenes import Scenes
from featcache.viewer.slide_page import TEMPLATES, slide_page
from featcache_stats.common.errors import FeatcacheError

HOST = "127.0.0.1"
_SLIDE = re.compile(r"/(?:slides/([0-9]{1,9}))?")
_TILE = re.compile(r"/tiles/([0-9]{1,9})/([0-9]{1,2})/([0-9]{1,9})/([0-9]{1,9})\.jpg")
_SCRIPTS = {
    "/bokeh.js": Path(Resources("absolute", components=["bokeh"]).js_files[0]),
    "/viewer.js": TEMPLATES / "viewer.js",
}
_HEADERS = {
    # The browser may ask no other host for anything. Bokeh compiles its callbacks, and writes its own styles.
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self' 'unsafe-eval'; img-src 'self' data:; style-src 'unsafe-inline'; "
        "frame-ancestors 'none'"
    ),
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",  # or patients' slides would stay on the browser's disk
}

Answer = tuple[HTTPStatus, str, bytes]  # with the content's type


def _refusal(status: HTTPStatus, text: str) -> Answer:
    return status, "text/plain; charset=utf-8", text.encode()


class ViewerServer(ThreadingHTTPServer):
    """It answers from threads of its own until it is stopped."""

    request_queue_size = 64

    def __init__(self, scenes: Scenes, port: int) -> None:
        try:
            super().__init__((HOST, port), _Handler)
        except OSError as error:
            raise FeatcacheError(f"port {port} cannot be used ({error.strerror}); choose another --port") from None
        self.scenes = scenes
        self.stopped = threading.Event()
        self._token = secrets.token_urlsafe(32)
        self.url = f"http://{HOST}:{self.server_port}/?token={self._token}"
        threading.Thread(target=self.serve_forever, args=(0.1,), name="viewer", daemon=True).start()

    def stop(self) -> None:
        self.stopped.set()
        self.shutdown()
        self.server_close()
        self.scenes.close()

    def answer(self, target: str) -> Answer:
        path, _, query = target.partition("?")
        given = parse_qs(query).get("token", [""])[0]
        if not secrets.compare_digest(given.encode(), self._token.encode()) or self.stopped.is_set():
            return _refusal(HTTPStatus.FORBIDDEN, "Open the whole address that featcache view printed, with its token.")
        try:
            return self._content(path) or _refusal(HTTPStatus.NOT_FOUND, "The viewer has no such slide or tile.")
        except FeatcacheError as error:
            return _refusal(HTTPStatus.INTERNAL_SERVER_ERROR, str(error))

    def _content(self, path: str) -> Answer | None:
        if path in _SCRIPTS:
            return HTTPStatus.OK, "text/javascript; charset=utf-8", _SCRIPTS[path].read_bytes()
        if not (route := _SLIDE.fullmatch(path) or _TILE.fullmatch(path)):
            return None
        number, *place = map(int, route.groups("0"))
        if number >= len(self.scenes.subjects):
            return None
        if not place:
            return HTTPStatus.OK, "text/html; charset=utf-8", slide_page(self.scenes, number, self._token).encode()
        tile = self.scenes[number].pyramid.tile(*place)
        return None if tile is None else (HTTPStatus.OK, "image/jpeg", tile)


class _Handler(BaseHTTPRequestHandler):
    server: ViewerServer
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True  # or a tile waits 40 ms after its headers

    def handle(self) -> None:
        with suppress(ConnectionError):  # the browser has moved on
            super().handle()

    def do_GET(self) -> None:
        status, kind, content = self.server.answer(self.path)
        self.send_response(status)
        for name, value in (_HEADERS | {"Content-Type": kind, "Content-Length": str(len(content))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def log_message(self, format: str, *args: Any) -> None:
        """Log no request, since each holds the token."""
