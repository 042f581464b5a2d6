"""Any server that speaks OpenAI's Chat Completions. No other endpoint is assumed."""

import base64
import contextlib
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import anyio.to_thread
import msgspec

from engine.models.http import Connection, connect
from engine.models.keys import read_key
from engine.models.seam import Reply, Request
from events.catalog import encode
from events.conversation import Message, Stop, ToolCall
from events.event import Usage
from events.log.blobs import Blobs
from events.settings import ModelSettings

_Count = Annotated[int, msgspec.Meta(ge=0, le=2**40)]
_STOPS: dict[str | None, Stop] = {"length": "length", "content_filter": "refused"}


class _Function(msgspec.Struct):
    name: str | None = None
    arguments: Any = None


class _Call(msgspec.Struct):
    function: _Function
    id: str | None = None


class _Part(msgspec.Struct):
    text: str = ""


class _Said(msgspec.Struct):
    content: str | list[_Part] | None = None
    tool_calls: list[_Call] | None = None
    refusal: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None


class _Choice(msgspec.Struct):
    message: _Said
    finish_reason: str | None = None


class _Details(msgspec.Struct):
    cached_tokens: _Count | None = None


class _Usage(msgspec.Struct):
    prompt_tokens: _Count = 0
    completion_tokens: _Count = 0
    prompt_tokens_details: _Details | None = None


class _Completion(msgspec.Struct):
    choices: Annotated[list[_Choice], msgspec.Meta(min_length=1)]
    usage: _Usage | None = None


class ChatModel:
    def __init__(self, connection: Connection, blobs: Blobs) -> None:
        self._connection = connection
        self._blobs = blobs

    async def reply(self, request: Request) -> Reply:
        settings = request.settings
        # Each message is encoded once: doing the whole history anew would cost more than the rest of a turn.
        done, history = request.memo.get("chat", (0, b""))
        added = request.messages[done:]
        images = {image for message in added for image in message.images}
        urls = await anyio.to_thread.run_sync(self._data_urls, images) if images else {}
        if added:
            tail = encode(_wire(added, urls))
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
        completion = await self._connection.post(settings.urls[0], "/chat/completions", body, _Completion)
        return _reply(completion, len(request.messages))

    def _data_urls(self, images: set[str]) -> dict[str, str]:
        return {
            name: f"data:image/png;base64,{base64.b64encode(self._blobs.get(name)).decode()}"
            for name in images
        }


def _wire(messages: Sequence[Message], urls: Mapping[str, str]) -> list[dict[str, Any]]:
    def pictures(images: Sequence[str]) -> list[dict[str, Any]]:
        return [{"type": "image_url", "image_url": {"url": urls[image]}} for image in images]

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
    wire: dict[str, Any] = {"role": "assistant", "content": message.text}
    if message.calls:
        # Servers parse the history's arguments, and would refuse every request after a malformed call.
        broken = message.native.get("broken", ()) if message.native else ()
        wire["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": "{}" if call.id in broken else call.arguments},
            }
            for call in message.calls
        ]
    if message.reasoning:
        wire[message.native["reasoning_key"]] = message.reasoning
    return wire


def _reply(completion: _Completion, place: int) -> Reply:
    choice, usage = completion.choices[0], completion.usage or _Usage()
    said = choice.message
    text = "".join(part.text for part in said.content) if isinstance(said.content, list) else said.content
    calls = tuple(
        ToolCall(
            call.id or f"call_{place}_{at}", call.function.name or "unnamed", _text(call.function.arguments)
        )
        for at, call in enumerate(said.tool_calls or ())
    )
    reasoning = said.reasoning_content or said.reasoning or ""
    native: dict[str, Any] = {}
    if reasoning:
        native["reasoning_key"] = "reasoning_content" if said.reasoning_content else "reasoning"
    if broken := [call.id for call in calls if not _is_object(call.arguments)]:
        native["broken"] = broken
    cached = usage.prompt_tokens_details.cached_tokens if usage.prompt_tokens_details else 0
    return Reply(
        Message(
            "assistant", text or said.refusal or "", reasoning=reasoning, calls=calls, native=native or None
        ),
        Usage(
            input_tokens=usage.prompt_tokens,
            cache_read_tokens=cached or 0,
            output_tokens=usage.completion_tokens,
        ),
        "refused" if said.refusal else _STOPS.get(choice.finish_reason, "done"),
    )


def _text(arguments: Any) -> str:
    return arguments if isinstance(arguments, str) else msgspec.json.encode(arguments).decode()


def _is_object(text: str) -> bool:
    try:
        return isinstance(msgspec.json.decode(text), dict)
    except (msgspec.DecodeError, RecursionError):
        return False


@contextlib.asynccontextmanager
async def open_model(settings: ModelSettings, blobs: Blobs, work: Path) -> AsyncIterator[ChatModel]:
    async with connect(settings, read_key("openai")) as connection:
        yield ChatModel(connection, blobs)
