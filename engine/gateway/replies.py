"""What a provider's reply says and cost, whether it came whole or as a stream."""

import json
import re
from typing import Any, NamedTuple

import msgspec

from events.conversation import Message, Stop, ToolCall
from events.event import Usage

Body = dict[str, Any]
_STATUSES = {"rate_limit": 429, "overloaded|unavailable": 503, "server_error|api_error|internal": 500}


class Reading(NamedTuple):
    usage: Usage | None = None  # None: the provider did not say
    complete: bool = False
    error: Any = None  # as the provider gave it within a stream
    message: Message = Message("assistant")
    stop: Stop = "done"

    @property
    def error_status(self) -> int:
        """The status that the error would have had before the stream began."""
        text = str(self.error).lower()
        return next((status for words, status in _STATUSES.items() if re.search(words, text)), 400)


def split(data: bytes | bytearray) -> list[Body]:
    """The events of a stream, or a whole reply as its one event."""
    whole = data.lstrip()[:1] in (b"{", b"[")
    found: list[Any] = []
    for text in [data] if whole else re.findall(rb"(?m)^data: ?(\{.*)", data):
        try:
            value = json.loads(text.decode(errors="replace"))
        except ValueError:
            continue  # it was cut off
        found += value if isinstance(value, list) else [value]
    return [event for event in found if isinstance(event, dict)]


def _usage(**counts: Any) -> Usage:
    return msgspec.convert({name: max(int(count or 0), 0) for name, count in counts.items()}, Usage)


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


def responses(events: list[Body]) -> Reading:
    items, final, error = [], None, None
    for event in events:
        kind = event.get("type")
        if kind == "response.output_item.done":
            items.append(event["item"])
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            final = event["response"]
        elif kind == "error":
            error = event
        elif kind is None:
            final = event
    response = final or {}
    items = items or response.get("output") or []
    said = [item.get("content") or [] for item in items if item.get("type") == "message"]
    cut = (response.get("incomplete_details") or {}).get("reason")
    refused = cut == "content_filter" or any(part.get("refusal") for parts in said for part in parts)
    message = Message(
        "assistant",
        "\n\n".join(
            "".join(part.get("text") or part.get("refusal") or "" for part in parts) for parts in said
        ),
        reasoning="\n\n".join(part["text"] for item in items for part in item.get("summary") or ()),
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
    counts: Body = {}
    reason = error = None
    for event in events:
        kind = event.get("type")
        counts |= {name: n for name, n in (event.get("message", event).get("usage") or {}).items() if n}
        if kind == "message":
            blocks, reason = dict(enumerate(event["content"])), event.get("stop_reason") or "end_turn"
        elif kind == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        elif kind == "content_block_delta":
            block = blocks[event["index"]]
            for name in event["delta"].keys() & {"text", "thinking", "partial_json"}:
                block[name] = block.get(name, "") + event["delta"][name]
        elif kind == "message_delta":
            reason = event["delta"].get("stop_reason") or reason
        elif kind == "error":
            error = event
    read, written = counts.get("cache_read_input_tokens", 0), counts.get("cache_creation_input_tokens", 0)
    usage = _usage(
        input_tokens=counts.get("input_tokens", 0) + read + written,
        cache_read_tokens=read,
        cache_write_tokens=written,
        output_tokens=counts.get("output_tokens"),
    )
    message = Message(
        "assistant",
        "\n\n".join(block["text"] for block in blocks.values() if block.get("text")),
        reasoning="\n\n".join(block["thinking"] for block in blocks.values() if block.get("thinking")),
        calls=tuple(
            ToolCall(
                str(block["id"]),
                str(block["name"]),
                str(block.get("partial_json") or json.dumps(block["input"])),
            )
            for block in blocks.values()
            if block["type"] == "tool_use"
        ),
    )
    stop: Stop = "refused" if reason == "refusal" else "length" if reason == "max_tokens" else "done"
    return Reading(usage if counts and reason else None, reason is not None, error, message, stop)


def gemini(events: list[Body]) -> Reading:
    counts = next((event["usageMetadata"] for event in reversed(events) if event.get("usageMetadata")), None)
    usage = counts and _usage(
        input_tokens=counts.get("promptTokenCount", 0) + counts.get("toolUsePromptTokenCount", 0),
        cache_read_tokens=counts.get("cachedContentTokenCount"),
        output_tokens=counts.get("candidatesTokenCount", 0) + counts.get("thoughtsTokenCount", 0),
    )
    return Reading(
        usage, bool(events), next((event["error"] for event in events if event.get("error")), None)
    )
