"""The models of a run, each opened once, behind retries, prices and the cost cap."""

import asyncio
import contextlib
import importlib
import time
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

from msgspec.structs import replace

from engine.budget import Budget
from engine.models.keys import KEY_VARIABLES, read_key
from engine.models.outage import Outage
from engine.models.prices import cost_usd
from engine.models.seam import Model, Reply, Request, Unavailable
from events.conversation import Message
from events.errors import BadInput
from events.log.blobs import Blobs
from events.settings import ModelSettings, seconds


class Caller:
    def __init__(self, model: Model, settings: ModelSettings, budget: Budget) -> None:
        self.model = model
        self._budget = budget
        self._timeout = seconds(settings.request_timeout)
        canary = Request(settings=settings, messages=[Message("user", "Say OK.")], max_tokens=16)
        self._outage = Outage(settings, lambda: self._once(canary, None))

    async def reply(self, request: Request, role: str) -> Reply:
        """`duration_s` is the time of the request that succeeded: waits and retries are not in it."""
        return await self._outage.endure(lambda: self._once(request, role))

    async def _once(self, request: Request, role: str | None) -> Reply:
        async with self._budget:
            started = time.monotonic()
            try:
                async with asyncio.timeout(self._timeout):
                    reply = await self.model.reply(request)
            except TimeoutError:
                raise Unavailable(f"no answer within `request_timeout`, {self._timeout:g} s") from None
        name = request.settings.model or ""
        usage = replace(reply.usage, role=role, model=name, cost_usd=cost_usd(name, reply.usage))
        return replace(
            reply, usage=usage, duration_s=round(reply.duration_s or time.monotonic() - started, 6)
        )


def _identity(settings: ModelSettings) -> tuple[object, ...]:
    return settings.model, settings.urls, settings.api, settings.revision, settings.dtype


def _terms(settings: ModelSettings) -> tuple[object, ...]:
    return *_identity(settings), settings.request_timeout, settings.patience


class Models:
    def __init__(self, callers: dict[tuple[object, ...], Caller], budget: Budget) -> None:
        self._callers = callers
        self.budget = budget

    def __getitem__(self, settings: ModelSettings) -> Caller:
        return self._callers[_terms(settings)]


def _module(settings: ModelSettings) -> str:
    if settings.provider == "openai":
        return "chat" if settings.urls and settings.api != "responses" else "openai_responses"
    return {"anthropic": "anthropic_messages", "google": "gemini"}.get(settings.provider, settings.provider)


def check_key(settings: ModelSettings) -> None:
    """A hosted model needs its key, unless it has a server of its own."""
    variable = KEY_VARIABLES.get(settings.provider)
    if not read_key(settings.provider) and variable and not settings.urls:
        raise BadInput(f"{settings.model} needs a key. Set {variable} in the environment.")


@contextlib.asynccontextmanager
async def open_models(
    tables: Iterable[ModelSettings], blobs: Blobs, work: Path, budget: Budget | None = None
) -> AsyncIterator[Models]:
    """Tables that name the same model share it, and the first of them opens it."""
    callers: dict[tuple[object, ...], Caller] = {}
    opened: dict[tuple[object, ...], Model] = {}
    budget = budget or Budget()
    async with contextlib.AsyncExitStack() as stack:
        for settings in tables:
            if (identity := _identity(settings)) not in opened:
                check_key(settings)
                provider = importlib.import_module(f"engine.models.{_module(settings)}")
                opened[identity] = await stack.enter_async_context(provider.open_model(settings, blobs, work))
            callers.setdefault(_terms(settings), Caller(opened[identity], settings, budget))
        yield Models(callers, budget)
