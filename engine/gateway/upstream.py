"""The providers' side of the gateway, which alone holds the real keys."""

import contextlib
import os
import re
from collections.abc import AsyncIterator, Mapping
from urllib.parse import urlsplit

import aiohttp

from engine.budget import Budget
from engine.gateway import apis, replies
from engine.models.failures import failure
from engine.models.http import proxy_for, session
from engine.models.keys import read_key, without_key
from engine.models.outage import Outage
from engine.models.pool import discard
from engine.models.seam import Rejected, Unavailable
from events.catalog import encode
from events.errors import Stopped
from events.settings import ModelSettings, seconds

# Where each provider's SDK goes, and the variable by which it is sent elsewhere.
_SERVERS = {
    "openai": ("https://api.openai.com/v1", "OPENAI_BASE_URL"),
    "anthropic": ("https://api.anthropic.com", "ANTHROPIC_BASE_URL"),
    "google": ("https://generativelanguage.googleapis.com", "GOOGLE_GEMINI_BASE_URL"),
}
_PASSED_ON = (
    *("accept", "user-agent", "originator", "session-id", "thread-id", "x-app", "openai-beta"),
    *("x-openai-internal-codex-responses-lite", "anthropic-beta", "anthropic-version"),
)


class Upstream:
    """One model at its server. `api` is the one in which it is tried when in doubt."""

    def __init__(
        self, client: aiohttp.ClientSession, table: ModelSettings, api: apis.Api, budget: Budget
    ) -> None:
        self._client, self._table, self._api, self._budget = client, table, api, budget
        default, variable = _SERVERS[table.provider]
        self._url = table.urls[0] if table.urls else (os.environ.get(variable) or default).rstrip("/")
        self._version = ""
        if table.provider != "openai" and (versioned := re.fullmatch(r"(.*)(/v1\w*)", self._url)):
            self._url, self._version = versioned.groups()
        self._proxy = proxy_for(self._url)
        self.key = read_key(table)
        self.outage = Outage(table, self._try)

    @contextlib.asynccontextmanager
    async def post(
        self, path: str, body: bytes, headers: Mapping[str, str]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A failure of the connection, at any time within the context, is `Unavailable`."""
        key = self.key or "none"
        sent = {"content-type": "application/json"} | {
            "openai": {"authorization": f"Bearer {key}"},
            "anthropic": {"x-api-key": key, "anthropic-version": "2023-06-01"},
            "google": {"x-goog-api-key": key},
        }[self._table.provider]
        sent |= {name: headers[name] for name in _PASSED_ON if headers.get(name, "\n").isprintable()}
        timeout = aiohttp.ClientTimeout(total=seconds(self._table.request_timeout))
        try:
            async with self._client.post(
                self._url + (re.sub(r"^/v1\w*", self._version, path) if self._version else path),
                data=body,
                headers=sent,
                proxy=self._proxy,
                allow_redirects=False,
                timeout=timeout,
            ) as response:
                yield response
        except TimeoutError:
            raise Unavailable(f"no answer within `request_timeout`, {timeout.total:g} s") from None
        except (aiohttp.ClientError, OSError) as error:
            cause = without_key(str(error), self.key)
            raise Unavailable(f"{urlsplit(self._url).hostname} cannot be reached: {cause}") from None

    async def blame(self, status: int, body: str, headers: Mapping[str, str], *, ours: bool) -> Exception:
        """What an error means. A sandbox can word a request so that it fails as a wrong key or model would,
        so unless the request was all `ours`, the run stops only if a plain one fails too."""
        error = failure(self._table, status, body, headers, self.key)
        if isinstance(error, Stopped) and not ours:
            with contextlib.suppress(Rejected):
                await self._try()
            return Rejected(f"HTTP {status}: {without_key(body, self.key)[:400]}")
        return error

    async def is_healthy(self) -> bool:
        try:
            await self._try()
        except (Unavailable, Rejected):
            return False
        return True

    async def _try(self) -> None:
        path, body = apis.trial(self._api, self._table)
        async with self.post(path, encode(body), {}) as response:
            data = await response.read()
        if response.status != 200:
            text = data.decode(errors="replace")
            raise failure(self._table, response.status, text, response.headers, self.key)
        usage = replies.read(self._api.read, data).usage
        await discard(self._budget, self._table, usage, "a trial of a failing server")


class Upstreams:
    def __init__(self, budget: Budget) -> None:
        self._client, self._budget = session(), budget
        self._known: dict[tuple[ModelSettings, apis.Api], Upstream] = {}

    def get(self, table: ModelSettings, api: apis.Api) -> Upstream:
        if (table, api) not in self._known:
            self._known[table, api] = Upstream(self._client, table, api, self._budget)
        return self._known[table, api]

    async def close(self) -> None:
        await self._client.close()
