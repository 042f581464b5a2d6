"""The HTTP client that the providers' SDKs are given."""

import itertools

import httpx2

from engine.models.http import KEEP_ALIVE, proxy_for

POOLS = 32  # a pool looks through all its connections at each request, so one large pool is quadratic


class _Pools(httpx2.AsyncBaseTransport):
    """Connections to one server, without the SDKs' own cap of 1,000."""

    def __init__(self) -> None:
        self._tls = httpx2.create_ssl_context()
        self._pools: dict[int, httpx2.AsyncHTTPTransport] = {}
        self._turns = itertools.cycle(range(POOLS))

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        if (turn := next(self._turns)) not in self._pools:
            self._pools[turn] = httpx2.AsyncHTTPTransport(
                verify=self._tls,
                limits=httpx2.Limits(max_connections=None, max_keepalive_connections=16),
                proxy=proxy_for(str(request.url)),
                socket_options=KEEP_ALIVE,
            )
        return await self._pools[turn].handle_async_request(request)

    async def aclose(self) -> None:
        for pool in self._pools.values():
            await pool.aclose()


def http_client() -> httpx2.AsyncClient:
    """It follows no redirect, which would take the key to another host. `Caller` holds the deadline."""
    return httpx2.AsyncClient(transport=_Pools(), follow_redirects=False, timeout=None)
