"""A model in this process, on transformers. One thread samples for all rollouts, in batches."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import anyio.to_thread

from engine.models import seam
from engine.models.dialects import Dialects
from engine.models.local_files import load
from engine.models.local_sampler import Row, chances, sample
from engine.models.local_weights import BASE, Adapter, Weights
from engine.models.seam import ContextOverflow, Reply, Request
from events.conversation import Message
from events.log.blobs import Blobs
from events.settings import ModelSettings
from projections.adapter import base_revision

MOST_ROWS = 64
MOST_TOKENS = 32768  # that a batch's cache may come to hold


class _Waiting(NamedTuple):
    weights: seam.Weights
    version: Future[int]  # set when the row is sampled


class LocalModel:
    def __init__(self, settings: ModelSettings) -> None:
        """This blocks."""
        self.revision = base_revision(settings)
        self._settings = settings
        self._dialects = Dialects(load("AutoTokenizer", settings, self.revision), settings.model_name)
        self._weights = Weights(settings, self.revision)
        self._adapters: dict[seam.Weights, Adapter] = {"base": BASE, "latest": BASE}
        self._waiting: dict[Row, _Waiting] = {}
        self._thread = ThreadPoolExecutor(1, "sampler")
        self._linger = 0.05

    async def reply(self, request: Request) -> Reply:
        dialect = self._dialects[request.settings]
        prompt = await anyio.to_thread.run_sync(dialect.prompt, request, self._weights.longest)
        row = Row(prompt.ids, prompt.stops, prompt.max_tokens, request.seed, request.temperature)
        self._waiting[row] = waiting = _Waiting(request.weights, Future())
        self._thread.submit(self._sample_with, row).add_done_callback(
            lambda batch: _pass_on_failure(batch, waiting.version)
        )
        try:
            version = await asyncio.wrap_future(waiting.version)
        finally:
            row.abandoned = True
            del self._waiting[row]
        return await anyio.to_thread.run_sync(
            dialect.reply, request, prompt, row.sampled, row.logprobs, version
        )

    async def rate(
        self, messages: Sequence[Message], openings: Sequence[str], options: Sequence[str]
    ) -> list[list[float]]:
        dialect = self._dialects[self._settings]

        def work() -> list[list[float]]:
            prompts = [dialect.encode(messages, (), opening)[0] for opening in openings]
            if (longest := max(map(len, prompts))) > self._weights.longest:
                raise ContextOverflow(f"the prompt has {longest:,} tokens, more than the model takes")
            with self._weights.under(BASE) as model:
                return chances(model, prompts, [dialect.token(option) for option in options])

        return await asyncio.wrap_future(self._thread.submit(work))

    async def serve(self, version: int, adapter: Path | None) -> None:
        self._adapters["latest"] = await anyio.to_thread.run_sync(self._weights.read, version, adapter)

    @contextlib.asynccontextmanager
    async def keep(self, version: int, adapter: Path | None) -> AsyncIterator[None]:
        self._adapters[version] = await anyio.to_thread.run_sync(self._weights.read, version, adapter)
        try:
            yield
        finally:
            del self._adapters[version]

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    def _sample_with(self, first: Row) -> None:
        """Sample this row and those that can join it, unless an earlier batch has taken it."""
        if first.done:
            return
        seen = 0
        while seen < (seen := len(self._waiting)) < MOST_ROWS:  # a row costs far less in company
            time.sleep(self._linger)
        waiting = self._waiting.copy()
        if first not in waiting:
            return
        rows, adapter, began = [first], self._adapters[waiting[first].weights], time.monotonic()
        for row, (weights, _) in waiting.items():
            if (
                row is not first
                and not row.done
                and self._adapters.get(weights) is adapter
                and _fit(*rows, row)
            ):
                rows.append(row)

        def hand_over(row: Row) -> None:
            with contextlib.suppress(InvalidStateError):  # its request was cancelled
                waiting[row].version.set_result(adapter.version)

        with self._weights.under(adapter) as model:
            sample(model, rows, hand_over)
        self._linger = min(max((time.monotonic() - began) / 10, 0.02), 2.0)


def _fit(*rows: Row) -> bool:
    longest = max(len(row.ids) for row in rows) + min(max(row.max_tokens for row in rows), 1024)
    return len(rows) <= MOST_ROWS and len(rows) * longest <= MOST_TOKENS


def _pass_on_failure(batch: Future[None], version: Future[int]) -> None:
    if not batch.cancelled() and (error := batch.exception()):
        with contextlib.suppress(InvalidStateError):
            version.set_exception(error)


@contextlib.asynccontextmanager
async def open_model(settings: ModelSettings, blobs: Blobs, work: Path) -> AsyncIterator[LocalModel]:
    with contextlib.closing(await anyio.to_thread.run_sync(LocalModel, settings)) as model:
        yield model
