"""What a provider's reply says and cost, whether it came whole or as a stream."""

import json
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from engine.models.loose_json import load
from events.conversation import Message, Stop, ToolCall
from events.event import Usage

Body = dict[str, Any]
# What the readers of requests and replies raise at JSON of another shape.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError)
_MOST_TOKENS = 2**40  # sums of counts must fit the log's columns
_STOPS: dict[str, Stop] = {"refusal": "refused", "max_tokens": "length"}
_STOPS |= {"model_context_window_exceeded": "length"}


class Reading(NamedTuple):
    usage: Usage | None = None  # None: the provider did not say
    complete: bool = False
    error: Any = None  # as the provider gave it within a stream
    message: Message = Message("assistant")
    stop: Stop = "done"
    hour_writes: int = 0  # the tokens written to Anthropic's dearer cache


def split(data: bytes | bytearray) -> list[Body]:
    """The events of a stream, or a whole reply as its one event."""
    whole = data.lstrip()[:1] in (b"{", b"[")
    found: list[Any] = []
    for text in [data] if whole else re.findall(rb"(?m)^data: ?(\{.*)", data):
        try:
            value = load(text, object)
        except ValueError:
            continue  # it was cut off
        found += value if isinstance(value, list) else [value]
    return [event for event in found if isinstance(event, dict)]


def read(reader: Callable[[list[Body]], Reading], data: bytes | bytearray) -> Reading:
    """A reply that makes no sense is not complete."""
    try:
        return reader(split(data))
    except MALFORMED:
        return Reading()


def _count(number: Any) -> int:
    if not 0 <= (count := int(number or 0)) <= _MOST_TOKENS:
        raise ValueError("no count of tokens")
    return count


def _usage(**counts: Any) -> Usage:
    return msgspec.convert({name: _count(count) for name, count in counts.items()}, Usage)


def _openai_usage(usage: Body | None, given: str, made: str) -> Usage | None:
    if not usage:
        return None
    details = usage.get(f"{given}_details") or {}
    return _usage(
        input_tokens=usage.get(given),
        cache_read_tokens=details.get("cached_tokens"),
        cache_write_tokens=details.get("cache_write_tokens"),
        output_tokens=usage.get(made),
    )


def responses_call(item: Body) -> ToolCall | None:
    kind = str(item.get("type"))
    if not kind.endswith("_call") or not item.get("call_id"):
        return None
    arguments = item.get("arguments", {"input": item["input"]} if "input" in item else item.get("action"))
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(str(item["call_id"]), str(item.get("name") or kind.removesuffix("_call")), text)


def _texts(items: list[Body]) -> list[str]:
    said = (item.get("content") or [] for item in items if item.get("type") == "message")
    return ["".join(part.get("text") or part.get("refusal") or "" for part in parts) for parts in said]


def last_words(message: Message) -> str:
    """The last message of a Responses reply, without the commentary that may come before it."""
    return "".join(_texts(message.native)[-1:])


def responses(events: list[Body]) -> Reading:
    items, final, error = [], None, None
    for event in events:
        kind = event.get("type")
        if kind == "response.output_item.done":
            items.append(event["item"])
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            final = event["response"]
        elif kind == "error":
            error = event.get("error") or event
        elif kind is None and ("output" in event or event.get("error")):
            final = event
    response = final or {}
    items = items or response.get("output") or []
    said = [part for item in items if item.get("type") == "message" for part in item.get("content") or ()]
    thought = [item.get("summary") or [] for item in items if item.get("type") == "reasoning"]
    cut = (response.get("incomplete_details") or {}).get("reason")
    refused = cut == "content_filter" or any(part.get("refusal") for part in said)
    message = Message(
        "assistant",
        "\n\n".join(_texts(items)),
        reasoning="\n\n".join(part["text"] for parts in thought for part in parts),
        calls=tuple(filter(None, map(responses_call, items))),
        native=items,
    )
    usage = _openai_usage(response.get("usage"), "input_tokens", "output_tokens")
    stop: Stop = "refused" if refused else "length" if cut else "done"
    return Reading(usage, final is not None, error or response.get("error"), message, stop)


def chat(events: list[Body]) -> Reading:
    usage = next((event["usage"] for event in reversed(events) if event.get("usage")), None)
    return Reading(
        _openai_usage(usage, "prompt_tokens", "completion_tokens"),
        any(event.get("choices") for event in events),
        next((event["error"] for event in events if event.get("error")), None),
    )


def messages(events: list[Body]) -> Reading:
    blocks: dict[int, Body] = {}
    pieces: defaultdict[tuple[int, str], list[str]] = defaultdict(list)
    counts: Body = {}
    reason = error = None
    for event in events:
        kind = event.get("type")
        counts |= {name: n for name, n in (event.get("message", event).get("usage") or {}).items() if n}
        if kind == "message":
            blocks, reason = dict(enumerate(event["content"])), event.get("stop_reason") or "end_turn"
        elif kind == "content_block_start":
            blocks[event["index"]] = event["content_block"]
        elif kind == "content_block_delta":
            for name in event["delta"].keys() & {"text", "thinking", "partial_json"}:
                pieces[event["index"], name].append(event["delta"][name])
        elif kind == "message_delta":
            reason = event["delta"].get("stop_reason") or reason
        elif kind == "error":
            error = event.get("error") or event
    for (index, name), texts in pieces.items():
        blocks[index][name] = "".join([blocks[index].get(name, ""), *texts])
    message = Message(
        "assistant",
        "\n\n".join(block["text"] for block in blocks.values() if block.get("text")),
        reasoning="\n\n".join(block["thinking"] for block in blocks.values() if block.get("thinking")),
        calls=tuple(
            ToolCall(
                str(use["id"]), str(use["name"]), str(use.get("partial_json") or json.dumps(use["input"]))
            )
            for use in blocks.values()
            if use["type"] == "tool_use"
        ),
    )
    usage, hour_writes = _anthropic_usage(counts) if counts and reason else (None, 0)
    return Reading(usage, reason is not None, error, message, _STOPS.get(str(reason), "done"), hour_writes)


def _anthropic_usage(counts: Body) -> tuple[Usage, int]:
    """The counts leave out what a compaction at the server took."""
    parts = [counts, *(part for part in counts.get("iterations", ()) if part.get("type") == "compaction")]
    fresh, read, written, made = (
        sum(_count(part.get(f"{name}_tokens")) for part in parts)
        for name in ("input", "cache_read_input", "cache_creation_input", "output")
    )
    hour = sum(_count((part.get("cache_creation") or {}).get("ephemeral_1h_input_tokens")) for part in parts)
    given = fresh + read + written
    return Usage(
        input_tokens=given, cache_read_tokens=read, cache_write_tokens=written, output_tokens=made
    ), hour


def gemini(events: list[Body]) -> Reading:
    counts = next((event["usageMetadata"] for event in reversed(events) if event.get("usageMetadata")), None)
    usage = counts and _usage(
        input_tokens=_count(counts.get("promptTokenCount")) + _count(counts.get("toolUsePromptTokenCount")),
        cache_read_tokens=counts.get("cachedContentTokenCount"),
        output_tokens=_count(counts.get("candidatesTokenCount")) + _count(counts.get("thoughtsTokenCount")),
    )
    return Reading(
        usage, bool(events), next((event["error"] for event in events if event.get("error")), None)
    )
