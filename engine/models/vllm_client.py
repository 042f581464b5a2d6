"""One vLLM server: completions by token ids, and the adapters that it holds."""

import contextlib
import time
from pathlib import Path
from typing import Annotated, Any

import anyio
import msgspec

from engine.models.http import Connection
from engine.models.seam import Unavailable
from events.errors import Stopped

RESPITE = 30.0  # seconds for which a server that has failed comes last
# Said outright, since a server takes whatever is left out from the model's generation_config.json.
_WHOLE_DISTRIBUTION = {"top_p": 1.0, "top_k": -1, "min_p": 0.0, "repetition_penalty": 1.0}
_WHOLE_DISTRIBUTION |= {"presence_penalty": 0.0, "frequency_penalty": 0.0}


class Logprobs(msgspec.Struct):
    token_logprobs: list[float | None]  # None only for the first token of an echoed prompt


class Choice(msgspec.Struct):
    logprobs: Logprobs
    token_ids: list[int]


class _Completion(msgspec.Struct):
    choices: Annotated[list[Choice], msgspec.Meta(min_length=1)]


class _Card(msgspec.Struct):
    id: str
    max_model_len: int | None = None


class _Cards(msgspec.Struct):
    data: list[_Card]


class Server:
    """An adapter is a PEFT folder, and is served under that folder's name."""

    def __init__(self, connection: Connection, url: str, model: str) -> None:
        self.url = url
        self._connection = connection
        self._model = model
        self._longest = 0
        self._holds: set[Path] = set()
        self._loading = anyio.Lock()
        self._failed_at = -RESPITE

    @property
    def is_down(self) -> bool:
        return time.monotonic() - self._failed_at < RESPITE

    async def complete(self, adapter: Path | None, context_tokens: int, **body: Any) -> Choice:
        body |= _WHOLE_DISTRIBUTION | {"return_token_ids": True, "logprobs": 0, "ignore_eos": True}
        body["model"] = adapter.name if adapter else self._model
        try:
            await self._check_context(context_tokens)
            for _ in range(2):
                if adapter:
                    await self.load(adapter)
                answer = await self._connection.exchange("POST", self.url, "/completions", body)
                if answer[0] != 404 or adapter is None:
                    break
                self._holds.discard(adapter)  # the server was restarted
            return self._connection.read(answer, _Completion).choices[0]
        except (Unavailable, anyio.get_cancelled_exc_class()) as error:  # a server that hangs is timed out
            if not (isinstance(error, Unavailable) and error.suspect):
                self._failed_at, self._longest = time.monotonic(), 0
            raise

    async def load(self, adapter: Path) -> None:
        if adapter in self._holds:
            return
        async with self._loading:
            if adapter in self._holds:
                return
            body = {"lora_name": adapter.name, "lora_path": str(adapter)}
            answer = await self._connection.exchange("POST", self.url, "/load_lora_adapter", body)
            status, said = answer[0], " ".join(answer[1].decode(errors="replace").split())[:400]
            if status == 200 or "already been loaded" in said:
                self._holds.add(adapter)
            elif "EngineCore encountered an issue" in said:
                raise Unavailable("its engine has died")
            elif status in (400, 404, 500):
                raise Stopped(
                    f"{self.url} cannot load an adapter ({said}). Start it with `replica serve`, and "
                    f"let it read {adapter.parent}; `agent.adapter_folder` names a folder to share."
                )
            else:
                self._connection.read(answer, object)

    async def unload(self, adapter: Path) -> None:
        """A server that is out of reach has lost its adapters, or keeps a name that is never used again."""
        self._holds.discard(adapter)
        with contextlib.suppress(Unavailable), anyio.move_on_after(10):
            await self._connection.exchange(
                "POST", self.url, "/unload_lora_adapter", {"lora_name": adapter.name}
            )

    async def _check_context(self, tokens: int) -> None:
        """A server with less room than the settings promise would cut rollouts short without a word."""
        if not self._longest:
            answer = await self._connection.exchange("GET", self.url, "/models")
            cards = {card.id: card for card in self._connection.read(answer, _Cards).data}
            if self._model not in cards:
                raise Stopped(
                    f"{self.url} serves {', '.join(cards) or 'nothing'}, not {self._model}. "
                    "Check `model` and `base_url`."
                )
            self._longest = cards[self._model].max_model_len or 1 << 30
        if self._longest < tokens:
            raise Stopped(
                f"{self.url} takes {self._longest:,} tokens, and `context_tokens` is {tokens:,}. "
                "Lower that, or start the server with `replica serve`."
            )
