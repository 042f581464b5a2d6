"""What the hosted models share. Each SDK takes seconds to import, so it is loaded at its first request."""

import base64
import contextlib
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import anyio
import msgspec
from msgspec.structs import replace

from engine.models.failures import failure, senseless
from engine.models.keys import read_key, without_key
from engine.models.seam import Reply, Request, Unavailable
from events.catalog import encode
from events.conversation import Message
from events.log.blobs import Blobs
from events.settings import ModelSettings

if TYPE_CHECKING:
    import httpx2

Count = Annotated[int, msgspec.Meta(ge=0, le=2**40)]
Send = Callable[[Request, Mapping[str, bytes]], Awaitable[Reply]]  # the request, and its images by name
Connect = Callable[[ModelSettings, str, "httpx2.AsyncClient"], Send]  # given the key; it may block


class ServerSaid(Exception):
    """An error's answer, or an error within a stream with the status that it would have had."""

    def __init__(self, status: int, body: object, headers: Mapping[str, str] | None = None) -> None:
        self.status = status
        self.body = body if isinstance(body, str) else encode(body).decode()
        self.headers = headers or {}


class Hosted:
    def __init__(
        self, connect: Connect, settings: ModelSettings, blobs: Blobs, stack: contextlib.AsyncExitStack
    ) -> None:
        self._connect = connect
        self._settings = settings
        self._blobs = blobs
        self._stack = stack
        self._key = read_key(settings)
        self._send: Send | None = None
        self._loading = anyio.Lock()

    async def reply(self, request: Request) -> Reply:
        """`duration_s` leaves out the loading of the SDK."""
        if self._send is None:
            async with self._loading:
                self._send = self._send or await anyio.to_thread.run_sync(self._load)
        images = await read_images(self._blobs, request.messages)
        started = time.monotonic()
        reply = await self._attempt(self._send, request, images)
        return replace(reply, duration_s=time.monotonic() - started)

    def _load(self) -> Send:
        from engine.models.transport import http_client

        http = http_client()
        self._stack.push_async_callback(http.aclose)
        # With no key an SDK would look for other credentials, and send them to `base_url`.
        return self._connect(self._settings, self._key or "none", http)

    async def _attempt(self, send: Send, request: Request, images: Mapping[str, bytes]) -> Reply:
        import httpx2

        try:
            return await send(request, images)
        except ServerSaid as said:
            raise failure(request.settings, said.status, said.body, said.headers, self._key) from None
        except (httpx2.HTTPError, OSError) as error:
            cause = without_key(str(error), self._key) or type(error).__name__
            raise Unavailable(f"its server cannot be reached: {cause}") from None
        except (ValueError, LookupError, RecursionError) as error:
            raise senseless(without_key(str(error), self._key)) from None


@contextlib.asynccontextmanager
async def open_hosted(connect: Connect, settings: ModelSettings, blobs: Blobs) -> AsyncIterator[Hosted]:
    async with contextlib.AsyncExitStack() as stack:
        yield Hosted(connect, settings, blobs, stack)


async def read_images(blobs: Blobs, messages: Sequence[Message]) -> dict[str, bytes]:
    names = {name for message in messages for name in message.images}
    return await anyio.to_thread.run_sync(lambda: {name: blobs.get(name) for name in names}) if names else {}


def data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def as_object(arguments: str) -> dict[str, Any]:
    """A call's arguments for the history: a provider would refuse every request after a malformed call."""
    try:
        return msgspec.json.decode(arguments, type=dict[str, Any])
    except (ValueError, RecursionError):
        return {}
