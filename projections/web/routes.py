"""A site: its routes, its templates, and what a request and a response are."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlencode

import jinja2
import msgspec

HERE = Path(__file__).parent
_STATIC_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_IMAGES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg", b"GIF8": "image/gif"}


class NotFound(Exception):
    """Answered with status 404 and this sentence. `BadInput` is answered with 400."""


@dataclass(frozen=True)
class Request:
    path: str
    query: Mapping[str, str]
    form: Mapping[str, str]  # of a posted HTML form
    body: bytes


@dataclass(frozen=True)
class Response:
    body: bytes = b""
    content_type: str = "text/plain; charset=utf-8"
    status: int = 200
    headers: Mapping[str, str] = field(default_factory=dict)


Handler = Callable[..., Response]


def url(*parts: object, **query: object) -> str:
    """A path in which each part is one segment, whatever it holds. Empty query values are left out."""
    pairs = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return "/" + "/".join(quote(str(part), safe="") for part in parts) + (f"?{pairs}" if pairs else "")


def redirect(location: str) -> Response:
    return Response(status=303, headers={"Location": location})


def json_response(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), "application/json", status)


def image_type(data: bytes) -> str | None:
    return next((kind for magic, kind in _IMAGES.items() if data.startswith(magic)), None)


def untrusted_file(data: bytes, name: str = "file") -> Response:
    """Bytes from an agent or a paper: a raster image is shown, and all else is a download."""
    kind = image_type(data)
    disposition = f"{'inline' if kind else 'attachment'}; filename*=UTF-8''{quote(name, safe='')}"
    headers = {"Content-Disposition": disposition, "Content-Security-Policy": "default-src 'none'; sandbox"}
    return Response(data, kind or "application/octet-stream", headers=headers)


class Site:
    """`folder` may hold `templates/` and `static/`, which add to the shared ones."""

    def __init__(self, folder: Path = HERE) -> None:
        self._routes: list[tuple[str, re.Pattern[str], Handler]] = []
        self._static = {file.name: file for home in (HERE, folder) for file in home.glob("static/*")}
        self.templates = jinja2.Environment(
            loader=jinja2.FileSystemLoader([folder / "templates", HERE / "templates"]),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        self.templates.globals["url"] = url
        self.get("/static/{name}", self._static_file)

    def get(self, pattern: str, handler: Handler) -> None:
        """Each `{name}` in the pattern is one path segment, and a keyword argument after the request."""
        self._add("GET", pattern, handler)

    def post(self, pattern: str, handler: Handler) -> None:
        self._add("POST", pattern, handler)

    def page(self, template: str, /, status: int = 200, **values: Any) -> Response:
        text = self.templates.get_template(template).render(values)
        return Response(text.encode(errors="replace"), "text/html; charset=utf-8", status)

    def answer(self, method: str, request: Request) -> Response:
        for wanted, pattern, handler in self._routes:
            if wanted == method and (match := pattern.fullmatch(request.path)):
                return handler(request, **{name: unquote(part) for name, part in match.groupdict().items()})
        raise NotFound("There is no such page.")

    def _add(self, method: str, pattern: str, handler: Handler) -> None:
        expression = re.sub(r"\\\{(\w+)\\\}", r"(?P<\1>[^/]+)", re.escape(pattern))
        self._routes.append((method, re.compile(expression), handler))

    def _static_file(self, request: Request, name: str) -> Response:
        if not (file := self._static.get(name)):
            raise NotFound("There is no such file.")
        return Response(file.read_bytes(), _STATIC_TYPES[file.suffix])
