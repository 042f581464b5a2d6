"""Anthropic's Messages API, through its SDK. Every request streams, as long ones must."""

import base64
from collections.abc import Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from engine.models.failures import senseless, status_within
from engine.models.hosted import Count, Hosted, Send, ServerSaid, as_object, open_hosted
from engine.models.seam import ContextOverflow, Reply, Request, Unavailable
from events.catalog import encode
from events.conversation import Message, Stop, ToolCall
from events.event import Usage
from events.log.blobs import Blobs
from events.settings import ModelSettings

if TYPE_CHECKING:
    import httpx2

Block = dict[str, Any]
_CACHED = {"cache_control": {"type": "ephemeral"}}
_STOPS: dict[str, Stop] = {"max_tokens": "length", "refusal": "refused"}
_BROKEN = ("pause_turn", "schema_enforcement_failed")


class _Usage(msgspec.Struct):
    input_tokens: Count | None = None  # those that met no cache
    cache_read_input_tokens: Count | None = None
    cache_creation_input_tokens: Count | None = None
    output_tokens: Count | None = None


class _Delta(msgspec.Struct):
    text: str = ""
    thinking: str = ""
    partial_json: str = ""
    signature: str = ""
    stop_reason: str | None = None


class _Start(msgspec.Struct):
    usage: _Usage | None = None


class _Event(msgspec.Struct):
    index: int = 0
    message: _Start | None = None
    content_block: Block | None = None
    delta: _Delta | None = None
    usage: _Usage | None = None


def open_model(settings: ModelSettings, blobs: Blobs, work: Path) -> AbstractAsyncContextManager[Hosted]:
    return open_hosted(_connect, settings, blobs)


def _connect(settings: ModelSettings, key: str, http: "httpx2.AsyncClient") -> Send:
    import anthropic

    url = settings.urls[0].removesuffix("/v1") if settings.urls else None
    client = anthropic.AsyncAnthropic(
        api_key=key, base_url=url, http_client=http, max_retries=0, timeout=None
    )

    async def send(request: Request, images: Mapping[str, bytes]) -> Reply:
        try:
            # Plain dictionaries: `messages.stream` parses a call's arguments again at every piece of them,
            # and raises at a malformed call, which the model is owed an answer to.
            async with await client.post(
                "/v1/messages",
                body=_body(request, images),
                cast_to=object,
                stream=True,
                stream_cls=anthropic.AsyncStream[object],
            ) as stream:
                return _reply([msgspec.convert(event, _Event) async for event in stream])
        except anthropic.APIStatusError as error:
            status = error.status_code if error.status_code != 200 else status_within({"type": error.type})
            raise ServerSaid(status, error.body or "", error.response.headers) from None
        except anthropic.APIConnectionError as error:
            raise ConnectionError(str(error.__cause__ or error)) from None

    return send


def _body(request: Request, images: Mapping[str, bytes]) -> dict[str, Any]:
    system = [{"type": "text", "text": m.text} for m in request.messages if m.role == "system" and m.text]
    turns = _turns(request.messages, images)
    if request.tools or request.key:  # a one-shot question would pay for a cache that nothing reads
        # The system prompt is shared by all rollouts. The turn before the last is where the previous request
        # ended, which the server would not find again beyond 20 blocks back.
        marked: list[list[Block]] = [system, *[t["content"] for t in turns if t["role"] == "user"][-2:]]
        for blocks in filter(None, marked):
            blocks[-1] = blocks[-1] | _CACHED
    body = {
        "model": request.settings.model_name,
        "max_tokens": request.max_tokens,
        "messages": turns,
        "stream": True,
    }
    if system:
        body["system"] = system
    if request.tools:
        body["tools"] = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in request.tools
        ]
    if effort := request.settings.effort:
        body["thinking"] = {"type": "adaptive", "display": "summarized"}
        body["output_config"] = {"effort": effort}
    return body


def _turns(messages: Sequence[Message], images: Mapping[str, bytes]) -> list[dict[str, Any]]:
    turns: list[dict[str, Any]] = []
    for message in messages:
        if message.role == "system":
            continue
        blocks: list[Block] = [{"type": "text", "text": message.text}] if message.text.strip() else []
        for name in message.images:
            data = base64.b64encode(images[name]).decode()
            blocks.append(
                {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
            )
        if message.role == "tool":
            blocks = [{"type": "tool_result", "tool_use_id": message.call_id, "content": blocks or ""}]
        elif message.role == "assistant":
            blocks = _own_blocks(message, blocks)
        role = "assistant" if message.role == "assistant" else "user"
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += blocks
        elif blocks:  # an empty turn would be refused
            turns.append({"role": role, "content": blocks})
    return turns


def _own_blocks(message: Message, text: list[Block]) -> list[Block]:
    """Signed thinking must come back in its place among the text and the calls."""
    uses = [
        {"type": "tool_use", "id": call.id, "name": call.name, "input": as_object(call.arguments)}
        for call in message.calls
    ]
    if not (isinstance(message.native, list) and (text or uses)):
        return text + uses
    return [uses.pop(0) if block["type"] == "tool_use" else block for block in message.native]


def _reply(events: Sequence[_Event]) -> Reply:
    starts: dict[int, Block] = {}
    deltas: dict[int, list[_Delta]] = {}
    counts: dict[str, int] = dict.fromkeys(_Usage.__struct_fields__, 0)
    reason = None
    for event in events:
        if usage := event.message.usage if event.message else event.usage:
            counts |= {name: count for name, count in msgspec.structs.asdict(usage).items() if count}
        if event.content_block is not None:
            starts[event.index], deltas[event.index] = event.content_block, []
        elif event.delta and event.delta.stop_reason:
            reason = event.delta.stop_reason
        elif event.delta and not event.usage:
            deltas[event.index].append(event.delta)
    if reason is None:
        raise Unavailable("the reply broke off before its end", suspect=True)
    read, written = counts["cache_read_input_tokens"], counts["cache_creation_input_tokens"]
    total = Usage(
        input_tokens=counts["input_tokens"] + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=counts["output_tokens"],
    )
    if reason == "model_context_window_exceeded":
        raise ContextOverflow("the reply reached the end of the model's context").billed(total)
    if reason in _BROKEN:
        raise senseless(f"it ended with {reason}").billed(total)
    return Reply(_message(starts, deltas), total, _STOPS.get(reason, "done"))


def _message(starts: Mapping[int, Block], deltas: Mapping[int, list[_Delta]]) -> Message:
    texts, thoughts, calls, kept = [], [], [], []
    for index, block in starts.items():
        written = "".join(delta.text + delta.thinking + delta.partial_json for delta in deltas[index])
        match block["type"]:
            case "text":
                texts.append(text := f"{block.get('text') or ''}{written}")
                kept += [{"type": "text", "text": text}] if text.strip() else []
            case "thinking":
                thoughts.append(text := f"{block.get('thinking') or ''}{written}")
                signature = "".join(delta.signature for delta in deltas[index]) or block.get("signature")
                kept += [{"type": "thinking", "thinking": text, "signature": signature}] if signature else []
            case "redacted_thinking":
                kept.append(block)
            case "tool_use":
                arguments = written or encode(block.get("input") or {}).decode()
                calls.append(ToolCall(str(block["id"]), str(block["name"]), arguments))
                kept.append({"type": "tool_use"})
    while kept and kept[-1]["type"].endswith("thinking"):  # a turn that ends in thinking would be refused
        kept.pop()
    signed = any(block["type"].endswith("thinking") for block in kept)
    return Message(
        "assistant",
        "".join(texts),
        reasoning="\n\n".join(filter(None, thoughts)),
        calls=tuple(calls),
        native=kept if signed else None,
    )
