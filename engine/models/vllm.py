"""vLLM as the policy: token ids in and out, over any number of servers."""

import contextlib
import functools
import hashlib
import shutil
import socket
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from statistics import fmean, median

import anyio.to_thread

from engine.models.dialects import Dialects
from engine.models.dialects.template import Prompt
from engine.models.http import connect
from engine.models.local_files import load
from engine.models.outage import Outage
from engine.models.seam import Rejected, Reply, Request, Unavailable, Weights
from engine.models.vllm_adapters import Adapter, Adapters
from engine.models.vllm_client import Server
from events.errors import BadInput, Stopped
from events.log.blobs import Blobs
from events.settings import AgentSettings, ModelSettings, seconds
from events.training import ProbeMade
from projections.adapter import base_revision

PROBE_TOLERANCE = 0.2  # of how far the probe moves the trainer's log-probabilities from the base model's
COLDEST, HOTTEST = 0.01, 2  # vLLM raises a lower temperature without a word, and refuses a higher one


class VllmModel:
    def __init__(self, settings: ModelSettings, servers: Sequence[Server], folder: Path) -> None:
        """This blocks."""
        self.revision = base_revision(settings)
        self._settings = settings
        self._dialects = Dialects(load("AutoTokenizer", settings, self.revision), settings.model_name)
        self._servers = servers
        self._adapters = Adapters(servers, folder)
        self._held: dict[Weights, Adapter] = {"base": Adapter(0, None), "latest": Adapter(0, None)}

    async def reply(self, request: Request) -> Reply:
        dialect = self._dialects[request.settings]
        prompt = await anyio.to_thread.run_sync(dialect.prompt, request, request.settings.context_tokens)
        async with self._adapters.using(adapter := self._held[request.weights]):
            *others, last = sorted(self._servers, key=functools.partial(_preference, request.key))
            for server in others:
                with contextlib.suppress(Unavailable):
                    ids, logprobs = await _sample(server, adapter, request, prompt)
                    break
            else:
                ids, logprobs = await _sample(last, adapter, request, prompt)
        return await anyio.to_thread.run_sync(dialect.reply, request, prompt, ids, logprobs, adapter.version)

    async def serve(self, version: int, adapter: Path | None) -> None:
        new = await self._adapters.add(version, adapter)
        old, self._held["latest"] = self._held["latest"], new
        await self._adapters.release(old)

    @contextlib.asynccontextmanager
    async def keep(self, version: int, adapter: Path | None) -> AsyncIterator[None]:
        self._held[version] = await self._adapters.add(version, adapter)
        try:
            yield
        finally:
            await self._adapters.release(self._held.pop(version))

    async def check(self, probe: ProbeMade, blob: Path, temperature: float) -> None:
        """Stop unless every server computes what the trainer did."""
        adapter = await self._adapters.add(0, blob)
        try:
            for server in self._servers:
                attempt = functools.partial(self._check, server, adapter, probe, temperature)
                await Outage(self._settings, attempt).endure(attempt)
        except Rejected as error:
            raise Stopped(f"A server refused the probe ({error}). Start it with `replica serve`.") from None
        finally:
            await self._adapters.release(adapter)

    async def _check(self, server: Server, adapter: Adapter, probe: ProbeMade, temperature: float) -> None:
        async def echo(ids: Sequence[int], heat: float) -> list[float]:
            body = {"prompt": ids, "echo": True, "max_tokens": 1, "temperature": heat, "seed": 0}
            with anyio.move_on_after(seconds(self._settings.request_timeout)):
                choice = await server.complete(adapter.folder, self._settings.context_tokens, **body)
                if len(logprobs := choice.logprobs.token_logprobs[1:]) == len(ids):
                    return [value or 0.0 for value in logprobs]
            raise Unavailable("it gives no log-probabilities for the probe")

        found = (await echo(probe.ids, 1.0))[:-1]
        apart, from_base = _distance(found, probe.logprobs), _distance(found, probe.base_logprobs)
        if not apart <= PROBE_TOLERANCE * _distance(probe.logprobs, probe.base_logprobs):
            raise Stopped(
                f"{server.url} does not compute what the trainer does: with a probe adapter its "
                f"log-probabilities are {apart:.3f} from the trainer's, and {from_base:.3f} from the base "
                "model's. Check that it serves the same revision and can adapt every projection."
            )
        if temperature != 1:
            # Near a temperature of zero the drawn token is all but certain, unless the values are raw.
            certainty = [(await echo(probe.ids[:length], COLDEST))[-1] for length in range(2, 10)]
            if median(certainty) < -0.05:
                raise Stopped(
                    f"{server.url} reports log-probabilities that ignore the temperature. "
                    "Start it with `replica serve`, or with --logprobs-mode processed_logprobs."
                )


def _preference(key: str, server: Server) -> tuple[bool, bytes]:
    """A conversation keeps to one server, whose cache has its prefix, for as long as that server is up."""
    return server.is_down, hashlib.sha256(f"{key}/{server.url}".encode()).digest()


def _distance(ours: Sequence[float], theirs: Sequence[float]) -> float:
    return fmean(abs(one - other) for one, other in zip(ours, theirs, strict=True))


async def _sample(
    server: Server, adapter: Adapter, request: Request, prompt: Prompt
) -> tuple[list[int], list[float]]:
    choice = await server.complete(
        adapter.folder,
        request.settings.context_tokens,
        prompt=prompt.ids,
        max_tokens=prompt.max_tokens,
        temperature=request.temperature,
        seed=request.seed,
        stop_token_ids=sorted(prompt.stops),
    )
    ids, logprobs = choice.token_ids, [value for value in choice.logprobs.token_logprobs if value is not None]
    if len(ids) != len(logprobs) or not ids or (ids[-1] not in prompt.stops and len(ids) < prompt.max_tokens):
        raise Unavailable("the server broke off its reply", suspect=True)
    return ids, logprobs


@contextlib.asynccontextmanager
async def open_model(settings: ModelSettings, blobs: Blobs, work: Path) -> AsyncIterator[VllmModel]:
    agent = settings if isinstance(settings, AgentSettings) else AgentSettings()
    if not COLDEST <= agent.temperature <= HOTTEST:
        raise BadInput(f"`agent.temperature` is {agent.temperature:g}. vLLM takes {COLDEST} to {HOTTEST}.")
    # The same name at each start of a run, so that what a crash left behind is cleared by the next.
    owner = f"{socket.gethostname()}:{work.absolute()}:{settings.model}:{settings.urls}"
    folder = (
        Path(agent.adapter_folder or work).absolute()
        / f"adapters-{hashlib.sha256(owner.encode()).hexdigest()[:12]}"
    )
    await anyio.to_thread.run_sync(shutil.rmtree, folder, True)
    async with connect(settings) as connection:
        servers = [Server(connection, url, settings.model_name) for url in settings.urls]
        model = await anyio.to_thread.run_sync(VllmModel, settings, servers, folder)
        try:
            yield model
        finally:
            await model.serve(0, None)
            shutil.rmtree(folder, ignore_errors=True)
