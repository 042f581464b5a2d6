"""The hot path to a model server: JSON over aiohttp, with no SDK in between."""

import contextlib
import socket
import urllib.request
from collections.abc import AsyncIterator, Mapping
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aiohttp

from engine.models.failures import failure, senseless, status_within
from engine.models.keys import read_key, without_key
from engine.models.loose_json import load
from engine.models.seam import Unavailable
from events.catalog import encode
from events.settings import ModelSettings

T = TypeVar("T")
Answer = tuple[int, bytes, Mapping[str, str]]  # status, body and headers
# A model may think for many minutes, and routers drop a connection that is silent for that long.
KEEP_ALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1), (socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)]
IDLE_SECONDS = 4  # vLLM closes an idle connection after 5, and a request sent just then would fail


class Connection:
    def __init__(self, client: aiohttp.ClientSession, settings: ModelSettings, key: str) -> None:
        self._client = client
        self._settings = settings
        self._key = key
        self._proxies = {url: proxy_for(url) for url in settings.urls}

    async def exchange(self, method: str, url: str, path: str, body: object = None) -> Answer:
        data = None if body is None else encode(body)
        try:
            async with self._client.request(
                method, url + path, data=data, proxy=self._proxies[url], allow_redirects=False
            ) as response:
                return response.status, await response.read(), response.headers
        except (aiohttp.ClientError, OSError) as error:
            raise Unavailable(f"{urlsplit(url).hostname} cannot be reached: {error!s}") from None

    def read(self, answered: Answer, answer: type[T]) -> T:
        status, data, headers = answered
        if status != 200:
            raise failure(self._settings, status, data.decode(errors="replace"), headers, self._key)
        try:
            return load(data, answer)
        except (ValueError, RecursionError) as error:
            raise senseless(without_key(str(error), self._key)) from None

    def failure_within(self, error: object) -> Exception:
        """For an error in the body of HTTP 200."""
        return failure(self._settings, status_within(error), encode(error).decode(), {}, self._key)


def proxy_for(url: str) -> str | None:
    # Looked up once: aiohttp's `trust_env` would do it in a thread for every request.
    parts = urlsplit(url)
    local = parts.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(parts.netloc)
    return None if local else urllib.request.getproxies().get(parts.scheme)


def _socket(address: tuple[Any, ...]) -> socket.socket:
    made = socket.socket(*address[:3])
    for option in KEEP_ALIVE:
        made.setsockopt(*option)
    return made


def session(headers: Mapping[str, str] | None = None) -> aiohttp.ClientSession:
    """With no cap on connections and no deadline: that is its caller's."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=IDLE_SECONDS, socket_factory=_socket),
        headers=headers,
        timeout=aiohttp.ClientTimeout(total=None),
        cookie_jar=aiohttp.DummyCookieJar(),
    )


@contextlib.asynccontextmanager
async def connect(settings: ModelSettings) -> AsyncIterator[Connection]:
    key = read_key(settings)
    headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {key}"} if key else {})
    async with session(headers) as client:
        yield Connection(client, settings, key)
