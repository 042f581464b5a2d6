"""Any server that speaks OpenAI's Chat Completions. No other endpoint is assumed."""

import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from engine.models.failures import senseless
from engine.models.hosted import Count, as_object, data_url, read_images
from engine.models.http import Connection, connect
from engine.models.seam import ContextOverflow, Reply, Request
from events.catalog import encode
from events.conversation import Message, Stop, ToolCall
from events.event import Usage
from events.log.blobs import Blobs
from events.settings import ModelSettings

# Beside OpenAI's own reasons, those of vLLM, DeepSeek, Mistral, Z.ai and gateways.
_STOPS: dict[str | None, Stop] = {"length": "length", "repetition": "length", "model_length": "length"}
_STOPS |= {"content_filter": "refused", "sensitive": "refused"}
_BROKEN = ("abort", "error", "network_error", "insufficient_system_resource")


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: Any = None


class _Call(msgspec.Struct):
    function: _Function
    id: str | None = None
    extra_content: Any = None  # Gemini's thought signature


class _Part(msgspec.Struct):
    text: str = ""


class _Said(msgspec.Struct):
    content: str | list[_Part] | None = None
    tool_calls: list[_Call] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None
    reasoning_details: Any = None  # signed reasoning, as gateways pass it on


class _Choice(msgspec.Struct):
    message: _Said | None = None
    finish_reason: str | None = None
    error: Any = None


class _Details(msgspec.Struct):
    cached_tokens: Count | None = None
    cache_write_tokens: Count | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: Count | None = None
    completion_tokens: Count | None = None
    prompt_tokens_details: _Details | None = None


class _Completion(msgspec.Struct):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None  # a gateway sends its status before the model has answered


class ChatModel:
    def __init__(self, connection: Connection, blobs: Blobs) -> None:
        self._connection = connection
        self._blobs = blobs

    async def reply(self, request: Request) -> Reply:
        settings = request.settings
        # Each message is encoded once: doing the whole history anew would cost more than the rest of a turn.
        done, history = request.memo.get("chat", (0, b""))
        if added := request.messages[done:]:
            tail = encode(_wire(added, await read_images(self._blobs, added)))
            history = b"".join((memoryview(history)[:-1], b",", tail[1:])) if done else tail
            request.memo["chat"] = len(request.messages), history
        body = {
            "model": settings.model_name,
            "messages": msgspec.Raw(history),
            "max_completion_tokens": request.max_tokens,
        }
        if request.tools:
            if "tools" not in request.memo:
                request.memo["tools"] = encode(
                    [{"type": "function", "function": tool} for tool in request.tools]
                )
            body["tools"] = msgspec.Raw(request.memo["tools"])
        if settings.effort:
            body["reasoning_effort"] = settings.effort
        answer = await self._connection.exchange("POST", settings.urls[0], "/chat/completions", body)
        completion = self._connection.read(answer, _Completion)
        choice = completion.choices[0] if completion.choices else _Choice()
        if error := completion.error or choice.error:
            raise self._connection.failure_within(error)
        return _reply(choice, _usage(completion.usage or _Usage()), len(request.messages))


def _wire(messages: Sequence[Message], images: Mapping[str, bytes]) -> list[dict[str, Any]]:
    def pictures(names: Sequence[str]) -> list[dict[str, Any]]:
        return [{"type": "image_url", "image_url": {"url": data_url(images[name])}} for name in names]

    wire: list[dict[str, Any]] = []
    shown: tuple[str, ...] = ()
    for index, message in enumerate(messages):
        if message.role == "assistant":
            wire.append(_own_words(message))
        elif message.role == "tool":
            wire.append({"role": "tool", "content": message.text, "tool_call_id": message.call_id})
            # A tool message cannot hold an image, so images follow the turn's last result.
            shown += message.images
            if shown and (index + 1 == len(messages) or messages[index + 1].role != "tool"):
                wire.append({"role": "user", "content": pictures(shown)})
                shown = ()
        elif message.images:
            parts = [{"type": "text", "text": message.text}, *pictures(message.images)]
            wire.append({"role": message.role, "content": parts})
        else:
            wire.append({"role": message.role, "content": message.text})
    return wire


def _own_words(message: Message) -> dict[str, Any]:
    native = message.native if isinstance(message.native, dict) else {}
    wire: dict[str, Any] = {"role": "assistant", "content": message.text}
    if message.calls:
        # Servers parse the history's arguments, and would refuse every request after a malformed call.
        wire["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {
                    "name": call.name,
                    "arguments": call.arguments if as_object(call.arguments) else "{}",
                },
            }
            for call in message.calls
        ]
        for at, extra in native.get("extra_content", ()):
            wire["tool_calls"][at]["extra_content"] = extra
    if "reasoning_key" in native:
        wire[native["reasoning_key"]] = message.reasoning
    if "reasoning_details" in native:
        wire["reasoning_details"] = native["reasoning_details"]
    return wire


def _usage(counts: _Usage) -> Usage:
    details = counts.prompt_tokens_details or _Details()
    return Usage(
        input_tokens=counts.prompt_tokens or 0,
        cache_read_tokens=details.cached_tokens or 0,
        cache_write_tokens=details.cache_write_tokens or 0,
        output_tokens=counts.completion_tokens or 0,
    )


def _reply(choice: _Choice, usage: Usage, place: int) -> Reply:
    reason, said = choice.finish_reason, choice.message or _Said()
    if reason == "model_context_window_exceeded":
        raise ContextOverflow("the reply reached the end of the model's context").billed(usage)
    if reason in _BROKEN or not (choice.message or reason in _STOPS):
        raise senseless(f"it ended with {reason}" if reason else "it has no message").billed(usage)
    return Reply(_message(said, place), usage, "refused" if said.refusal else _STOPS.get(reason, "done"))


def _message(said: _Said, place: int) -> Message:
    text = "".join(part.text for part in said.content) if isinstance(said.content, list) else said.content
    made = list(enumerate(said.tool_calls or ()))
    calls = tuple(
        ToolCall(call.id or f"call_{place}_{at}", call.function.name or "unnamed", _text(call.function))
        for at, call in made
    )
    reasoning = said.reasoning_content or said.reasoning or ""
    wanted_back = {
        "reasoning_key": reasoning and ("reasoning_content" if said.reasoning_content else "reasoning"),
        "reasoning_details": said.reasoning_details,
        "extra_content": [(at, call.extra_content) for at, call in made if call.extra_content],
    }
    native = {key: value for key, value in wanted_back.items() if value} or None
    return Message("assistant", text or said.refusal or "", reasoning=reasoning, calls=calls, native=native)


def _text(function: _Function) -> str:
    """Some servers send the arguments as an object, and none at all for a call without any."""
    arguments = function.arguments or "{}"
    return arguments if isinstance(arguments, str) else encode(arguments).decode()


@contextlib.asynccontextmanager
async def open_model(settings: ModelSettings, blobs: Blobs, work: Path) -> AsyncIterator[ChatModel]:
    async with connect(settings) as connection:
        yield ChatModel(connection, blobs)
