"""Serves a site on loopback, to this machine's own pages alone."""

import contextlib
import re
import sys
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from events.errors import BadInput, Stopped
from projections.web.routes import NotFound, Request, Response, Site

LARGEST_BODY = 1 << 20
# Any port, since an SSH tunnel may arrive from another.
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_STATUS = {BadInput: 400, NotFound: 404, Stopped: 503}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",
}


class _Server(ThreadingHTTPServer):
    request_queue_size = 128
    allow_reuse_address = sys.platform != "win32"  # there it would share a port that is in use

    def __init__(self, site: Site, port: int, public_origin: str | None) -> None:
        self.site, self.public_origin = site, public_origin
        super().__init__(("127.0.0.1", port), _Exchange)


class _Exchange(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30
    disable_nagle_algorithm = True

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the browser has moved on
            super().handle()

    def do_GET(self) -> None:
        response = Response(b"The server failed. Its terminal says why.", status=500)
        try:
            response = self._refusal() or self._answer()
        except (BadInput, NotFound, Stopped) as error:
            status = next(status for kind, status in _STATUS.items() if isinstance(error, kind))
            response = self.server.site.page("error.html", status, message=str(error))
        finally:
            self._send(response)

    do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Paths can hold private links, so no request is printed."""

    def _refusal(self) -> Response | None:
        header, public = self.headers.get, self.server.public_origin
        host, length = header("Host", "").lower(), header("Content-Length", "0")
        own = f"http://{host}" if _LOOPBACK.fullmatch(host) else None
        if not own and not (public and host == urlsplit(public).netloc):
            return Response(b"This server answers only as localhost or 127.0.0.1.", status=403)
        followed_link = self.command == "GET" and header("Sec-Fetch-Dest") == "document"
        foreign = header("Sec-Fetch-Site") in ("cross-site", "same-site") and not followed_link
        if foreign or header("Origin") not in (None, own, public):
            return Response(b"This server takes no requests from other sites.", status=403)
        if not re.fullmatch("[0-9]{1,9}", length) or int(length) > LARGEST_BODY:
            return Response(f"A request may hold {LARGEST_BODY} bytes at most.".encode(), status=413)
        return None

    def _answer(self) -> Response:
        path, _, query = self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", "0")))
        is_form = self.headers.get_content_type() == "application/x-www-form-urlencoded"
        form = _fields(body.decode(errors="replace")) if is_form else {}
        return self.server.site.answer(self.command, Request(path, _fields(query), form, body))

    def _send(self, response: Response) -> None:
        self.send_response(response.status)
        sized = {"Content-Type": response.content_type, "Content-Length": str(len(response.body))}
        for name, value in {**_HEADERS, **sized, **response.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.body)


def _fields(text: str) -> dict[str, str]:
    return dict(parse_qsl(text, keep_blank_values=True))


def _origin(public_url: str) -> str:
    match = re.fullmatch(r"(https?://[\w.-]+(:\d+)?)/?", public_url.lower())
    if not match:
        raise BadInput(f"{public_url} is not a site's address. Give one like https://study.example.org.")
    return re.sub(r"^(https://.*):443$|^(http://.*):80$", r"\1\2", match[1])


@contextlib.contextmanager
def listening(site: Site, port: int = 0, public_url: str | None = None) -> Iterator[str]:
    """Serve on threads, and give the address. `public_url` is that of the user's own proxy."""
    try:
        server = _Server(site, port, _origin(public_url) if public_url else None)
    except (OSError, OverflowError) as error:
        cause = getattr(error, "strerror", "there is no such port")
        raise BadInput(f"Port {port} cannot be used: {cause}. Give another --port, or 0 for any.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), name="web", daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def serve(site: Site, port: int, public_url: str | None = None) -> None:
    """Print the address, and serve until Ctrl-C."""
    with listening(site, port, public_url) as address, contextlib.suppress(KeyboardInterrupt):
        print(f"{address}/", flush=True)
        print("Open that address in a browser. Ctrl-C stops the server.", file=sys.stderr)
        threading.Event().wait()
