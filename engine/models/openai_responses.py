"""OpenAI's Responses API, through its SDK. The provider stores nothing: reasoning comes back encrypted."""

import hashlib
from collections.abc import Mapping, Sequence, Set
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec

from engine.models.failures import status_within
from engine.models.hosted import Count, Hosted, Send, ServerSaid, data_url, open_hosted
from engine.models.seam import Reply, Request, Unavailable
from events.conversation import Message, ToolCall
from events.event import Usage
from events.log.blobs import Blobs
from events.settings import ModelSettings

if TYPE_CHECKING:
    import httpx2

Item = dict[str, Any]
_FEWEST_TOKENS = 16  # that `max_output_tokens` may be
# Asked for until the server refuses them: some models have no reasoning, and some accounts get no summaries.
_EXTRAS = ("include", "reasoning.summary")


class _Text(msgspec.Struct):
    text: str = ""
    refusal: str = ""


class _Item(msgspec.Struct):
    type: str
    content: list[_Text] | None = None
    summary: list[_Text] | None = None
    encrypted_content: str | None = None
    call_id: str = ""
    name: str = "unnamed"
    arguments: str = ""


class _Details(msgspec.Struct):
    cached_tokens: Count | None = None
    cache_write_tokens: Count | None = None


class _Usage(msgspec.Struct):
    input_tokens: Count = 0
    output_tokens: Count = 0
    input_tokens_details: _Details | None = None


class _Incomplete(msgspec.Struct):
    reason: str | None = None


class _Response(msgspec.Struct):
    output: list[Item] | None = None
    usage: _Usage | None = None
    incomplete_details: _Incomplete | None = None
    error: Item | None = None


class _Event(msgspec.Struct):
    type: str
    item: Item | None = None
    response: _Response | None = None
    code: str | int | None = None
    message: str | None = None


def open_model(settings: ModelSettings, blobs: Blobs, work: Path) -> AbstractAsyncContextManager[Hosted]:
    return open_hosted(_connect, settings, blobs)


def _connect(settings: ModelSettings, key: str, http: "httpx2.AsyncClient") -> Send:
    import openai

    url = settings.urls[0] if settings.urls else None
    client = openai.AsyncOpenAI(api_key=key, base_url=url, http_client=http, max_retries=0, timeout=None)
    refused: set[str] = set()

    async def send(request: Request, images: Mapping[str, bytes]) -> Reply:
        extras = set(_EXTRAS) - refused
        try:
            # Streamed, so that a long reply keeps its connection. Plain dictionaries, since the typed methods
            # would walk the whole history at every turn.
            async with await client.post(
                "/responses",
                body=_body(request, images, extras),
                cast_to=object,
                stream=True,
                stream_cls=openai.AsyncStream[object],
            ) as stream:
                return _reply([msgspec.convert(event, _Event) async for event in stream])
        except openai.APIStatusError as error:
            if error.status_code == 400 and (extra := str(error.param)) in extras:
                refused.add(extra)
                return await send(request, images)
            raise ServerSaid(error.status_code, error.body or "", error.response.headers) from None
        except openai.APIConnectionError as error:
            raise ConnectionError(str(error.__cause__ or error)) from None
        except openai.APIError as error:
            raise _streamed(error.body) from None

    return send


def _streamed(error: object) -> ServerSaid:
    return ServerSaid(status_within(error), error)


def _body(request: Request, images: Mapping[str, bytes], extras: Set[str]) -> dict[str, Any]:
    body = {
        "model": request.settings.model_name,
        "input": [item for message in request.messages for item in _items(message, images)],
        "max_output_tokens": max(request.max_tokens, _FEWEST_TOKENS),
        "store": False,
        "stream": True,
    }
    if "include" in extras:
        body["include"] = ["reasoning.encrypted_content"]
    if request.key:
        body["prompt_cache_key"] = hashlib.sha256(request.key.encode()).hexdigest()[:32]
    if request.tools:
        # Strict, the default, would have the model fill in every optional argument.
        body["tools"] = [
            {"type": "function", "strict": False, **msgspec.structs.asdict(tool)} for tool in request.tools
        ]
    if effort := request.settings.effort:
        body["reasoning"] = {"effort": effort} | (
            {"summary": "auto"} if "reasoning.summary" in extras else {}
        )
    return body


def _items(message: Message, images: Mapping[str, bytes]) -> list[Item]:
    if message.role == "assistant":
        if isinstance(message.native, list):
            return list(message.native)
        calls = [
            {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": call.arguments}
            for call in message.calls
        ]
        return [{"role": "assistant", "content": message.text}, *calls] if message.text else calls
    pictures = [
        {"type": "input_image", "image_url": data_url(images[name]), "detail": "auto"}
        for name in message.images
    ]
    content = [{"type": "input_text", "text": message.text}, *pictures] if pictures else message.text
    if message.role == "tool":
        return [{"type": "function_call_output", "call_id": message.call_id, "output": content}]
    return [{"role": message.role, "content": content}]


def _reply(events: Sequence[_Event]) -> Reply:
    for event in events:
        if event.type == "error":
            raise _streamed({"code": event.code, "message": event.message})
        if event.response and event.type == "response.failed":
            raise _streamed(event.response.error)
        if event.response and event.type in ("response.completed", "response.incomplete"):
            done = [one.item for one in events if one.item and one.type == "response.output_item.done"]
            return _finished(event.response, event.response.output or done, event.type.endswith("completed"))
    raise Unavailable("the reply broke off before its end", suspect=True)


def _finished(response: _Response, output: list[Item], complete: bool) -> Reply:
    items = msgspec.convert(output, list[_Item])
    said = [part for item in items if item.type == "message" for part in item.content or ()]
    thoughts = [p for item in items if item.type == "reasoning" for p in item.summary or item.content or ()]
    calls = [item for item in items if item.type == "function_call"]
    # Reasoning would be refused with only its id, which nothing has stored, or with nothing after it.
    kept = [
        raw
        for raw, item in zip(output, items, strict=True)
        if item.type != "reasoning" or item.encrypted_content or item.content
    ]
    while kept and kept[-1]["type"] == "reasoning":
        kept.pop()
    message = Message(
        "assistant",
        "\n\n".join(part.text or part.refusal for part in said),
        reasoning="\n\n".join(part.text for part in thoughts),
        calls=tuple(ToolCall(call.call_id, call.name, call.arguments or "{}") for call in calls),
        native=kept,
    )
    counts = response.usage or _Usage()
    details = counts.input_tokens_details or _Details()
    usage = Usage(
        input_tokens=counts.input_tokens,
        cache_read_tokens=details.cached_tokens or 0,
        cache_write_tokens=details.cache_write_tokens or 0,
        output_tokens=counts.output_tokens,
    )
    reason = response.incomplete_details.reason if response.incomplete_details else None
    if reason == "content_filter" or any(part.refusal for part in said):
        return Reply(message, usage, "refused")
    return Reply(message, usage, "done" if complete else "length")
