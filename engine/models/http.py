"""The hot path to a model server: JSON over aiohttp, with no SDK in between."""

import contextlib
import json
import urllib.request
from collections.abc import AsyncIterator, Mapping
from typing import TypeVar
from urllib.parse import urlsplit

import aiohttp
import msgspec

from engine.models.failures import failure
from engine.models.seam import Unavailable
from events.catalog import encode
from events.settings import ModelSettings

T = TypeVar("T")
Answer = tuple[int, bytes, Mapping[str, str]]  # status, body and headers


class Connection:
    def __init__(self, client: aiohttp.ClientSession, settings: ModelSettings, key: str) -> None:
        self._client = client
        self._settings = settings
        self._key = key
        self._proxies = {url: proxy_for(url) for url in settings.urls}

    async def post(self, url: str, path: str, body: object, answer: type[T]) -> T:
        """One request to one of the settings' servers."""
        return self.read(await self.exchange("POST", url, path, body), answer)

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
            return _decode(data, answer)
        except (ValueError, RecursionError) as error:
            raise Unavailable(f"the server's answer makes no sense: {error}", suspect=True) from None


def _decode(data: bytes, answer: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=answer)
    except ValueError:
        # A reply cut inside a character has half a surrogate pair, which msgspec refuses.
        return msgspec.json.decode(encode(json.loads(data.decode(errors="replace"))), type=answer)


def proxy_for(url: str) -> str | None:
    # Looked up once: aiohttp's `trust_env` would do it in a thread for every request.
    parts = urlsplit(url)
    local = parts.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(parts.netloc)
    return None if local else urllib.request.getproxies().get(parts.scheme)


@contextlib.asynccontextmanager
async def connect(settings: ModelSettings, key: str) -> AsyncIterator[Connection]:
    headers = {"content-type": "application/json"} | ({"authorization": f"Bearer {key}"} if key else {})
    async with aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        headers=headers,
        timeout=aiohttp.ClientTimeout(total=None),  # `Caller` holds the deadline
        cookie_jar=aiohttp.DummyCookieJar(),
    ) as client:
        yield Connection(client, settings, key)
