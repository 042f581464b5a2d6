"""The models of a run, each opened once, behind retries, prices and the cost cap."""

import asyncio
import contextlib
import functools
import importlib
import time
from collections.abc import AsyncIterator, Iterable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from engine.budget import Budget
from engine.models.failures import senseless
from engine.models.keys import check_key
from engine.models.outage import Outage
from engine.models.prices import priced
from engine.models.seam import Failed, Model, Reply, Request, Unavailable
from events.catalog import encode
from events.conversation import Message
from events.event import Usage
from events.log.blobs import Blobs
from events.settings import ModelSettings, seconds

EMPTY_RETRIES = 2  # a reply of no tokens is often a server's slip, and would end a rollout as finished


class Caller:
    def __init__(self, model: Model, settings: ModelSettings, budget: Budget) -> None:
        self.model = model
        self._settings = settings
        self._budget = budget
        self._timeout = seconds(settings.request_timeout)
        self._discard = functools.partial(discard, budget, settings)
        self._outage = Outage(settings, self._try_server)

    async def reply(self, request: Request, role: str) -> Reply:
        """`duration_s` is the time of the request that succeeded: waits and retries are not in it."""
        reply = await self._outage.endure(lambda: self._once(request))
        for _ in range(EMPTY_RETRIES):
            if not _is_empty(reply):
                break
            await self._discard(reply.usage, "the reply was empty")
            reply = await self._outage.endure(lambda: self._once(request))
        return replace(reply, usage=priced(reply.usage, self._settings, role))

    async def _try_server(self) -> None:
        trial = Request(settings=self._settings, messages=[Message("user", "Say OK.")], max_tokens=16)
        await self._discard((await self._once(trial)).usage, "a trial of a failing server")

    async def _once(self, request: Request) -> Reply:
        async with self._budget:
            started = time.monotonic()
            try:
                async with asyncio.timeout(self._timeout):
                    reply = _loggable(await self.model.reply(request))
            except TimeoutError:
                raise Unavailable(f"no answer within `request_timeout`, {self._timeout:g} s") from None
            except Failed as error:
                await self._discard(error.usage, str(error))
                raise
        return replace(reply, duration_s=round(reply.duration_s or time.monotonic() - started, 6))


async def discard(budget: Budget, table: ModelSettings, usage: Usage | None, reason: str) -> None:
    """Bill a reply that is not used."""
    if usage and (usage.input_tokens or usage.output_tokens):
        await budget.charge(priced(usage, table, "discarded"), reason)


def _is_empty(reply: Reply) -> bool:
    message = reply.message
    return reply.stop == "done" and not (reply.usage.output_tokens or message.text or message.calls)


def _loggable(reply: Reply) -> Reply:
    """A prompt's digest packs what the provider wants back, and can hold no integer past 64 bits."""
    if reply.message.native:
        try:
            msgspec.msgpack.encode(msgspec.json.decode(encode(reply.message.native)))
        except (ValueError, OverflowError, RecursionError) as error:
            raise senseless(str(error)).billed(reply.usage) from None
    return reply


def _identity(settings: ModelSettings) -> tuple[object, ...]:
    return (
        settings.model,
        settings.urls,
        settings.key_variable,
        settings.api,
        settings.revision,
        settings.dtype,
    )


def _terms(settings: ModelSettings) -> tuple[object, ...]:
    return *_identity(settings), settings.request_timeout, settings.patience


class Models:
    def __init__(self, callers: dict[tuple[object, ...], Caller], budget: Budget) -> None:
        self._callers = callers
        self.budget = budget

    def __getitem__(self, settings: ModelSettings) -> Caller:
        return self._callers[_terms(settings)]


def speaks_chat(settings: ModelSettings) -> bool:
    """Whether an openai/ model is asked through Chat Completions, and not Responses."""
    return bool(settings.urls) and settings.api != "responses"


def _module(settings: ModelSettings) -> str:
    if settings.provider == "openai":
        return "chat" if speaks_chat(settings) else "openai_responses"
    return {"anthropic": "anthropic_messages", "google": "gemini"}.get(settings.provider, settings.provider)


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
