"""The hot path to a model server: JSON over aiohttp, with no SDK in between."""

import contextlib
import json
import urllib.request
from collections.abc import AsyncIterator
from typing import TypeVar
from urllib.parse import urlsplit

import aiohttp
import msgspec

from engine.models.failures import failure
from engine.models.seam import Unavailable
from events.catalog import encode
from events.settings import ModelSettings

T = TypeVar("T")


class Connection:
    def __init__(self, client: aiohttp.ClientSession, settings: ModelSettings, key: str) -> None:
        self._client = client
        self._settings = settings
        self._key = key
        self._proxies = {url: proxy_for(url) for url in settings.urls}

    async def post(self, url: str, path: str, body: object, answer: type[T]) -> T:
        """One request to one of the settings' servers."""
        try:
            async with self._client.post(
                url + path, data=encode(body), proxy=self._proxies[url], allow_redirects=False
            ) as response:
                data = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise Unavailable(f"{urlsplit(url).hostname} cannot be reached: {error!s}") from None
        if response.status != 200:
            raise failure(
                self._settings, response.status, data.decode(errors="replace"), response.headers, self._key
            )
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
