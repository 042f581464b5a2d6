"""A node's model calls, made by the driver, so that the whole cluster has one policy and one outage."""

import asyncio
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from msgspec.structs import replace

from engine.budget import Budget
from engine.models.pool import Caller, Models
from engine.models.seam import Rater, Rejected, Reply, Request
from events.conversation import Message
from events.settings import ModelSettings


class Call(NamedTuple):
    number: int
    settings: ModelSettings
    method: str
    arguments: tuple[Any, ...]


async def make(models: Models, call: Call) -> object:
    """On the driver: the call's result, or its rejection."""
    caller = models[call.settings]
    try:
        if call.method == "rate" and isinstance(caller.model, Rater):
            return await caller.model.rate(*call.arguments)
        return await caller.reply(*call.arguments)
    except Rejected as rejection:
        return rejection


class RelayedModels(Models):
    """On a node: calls wait here until the driver has fetched and answered them."""

    def __init__(self) -> None:
        super().__init__({}, Budget())  # the driver keeps the cap for these calls
        self._numbers = itertools.count()
        self._unfetched: asyncio.Queue[Call] = asyncio.Queue()
        self._unanswered: dict[int, asyncio.Future[object]] = {}

    def __getitem__(self, settings: ModelSettings) -> Caller:
        return (_RelayedRater if settings.provider == "local" else _Relayed)(self, settings)

    async def call(self, settings: ModelSettings, method: str, *arguments: Any) -> Any:
        call = Call(next(self._numbers), settings, method, arguments)
        self._unanswered[call.number] = answer = asyncio.get_running_loop().create_future()
        self._unfetched.put_nowait(call)
        if isinstance(result := await answer, Rejected):
            raise result
        return result

    async def fetch(self) -> list[Call]:
        first = await self._unfetched.get()
        return [first, *(self._unfetched.get_nowait() for _ in range(self._unfetched.qsize()))]

    def answer(self, number: int, result: object) -> None:
        if not (waiting := self._unanswered.pop(number)).done():
            waiting.set_result(result)


class _Relayed(Caller):
    def __init__(self, models: RelayedModels, settings: ModelSettings) -> None:
        self.model: Any = self
        self._models = models
        self._settings = settings

    async def reply(self, request: Request, role: str) -> Reply:
        reply: Reply = await self._models.call(self._settings, "reply", replace(request, memo={}), role)
        return reply


class _RelayedRater(_Relayed):
    async def rate(self, messages: Sequence[Message], openings: Sequence[str], options: Sequence[str]) -> Any:
        return await self._models.call(self._settings, "rate", messages, openings, options)
