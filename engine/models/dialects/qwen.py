"""Qwen's reasoning and tool calls: the XML form of Qwen3.6, and the JSON form of its forerunners."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from engine.models.dialects.template import Dialect
from engine.models.seam import Tool
from events.conversation import Message, ToolCall

UNREADABLE = "unreadable"  # no tool has this name, so the loop answers with an error and goes on
_END = "</tool_call>"
_ATTEMPT = re.compile(r"<tool_call>|<function=")
_OPENER = re.compile(r"<tool_call>\s*(?:<function=|\{)")
_FUNCTION = re.compile(r"<tool_call>\s*<function=([^<>\s]+)>(.*)</function>\s*</tool_call>(.*)", re.DOTALL)
_JSON_CALL = re.compile(r'<tool_call>\s*(\{(?:[^"<]|"(?:[^"\\]|\\.)*+")*+)</tool_call>')
_TAG = re.compile(f"{_JSON_CALL.pattern}|</?tool_call>")  # what a JSON string holds is no tag
_FIRST_KEY = re.compile(r"<parameter=([^<>\s]+)>")
_NEXT_KEY = re.compile(r"</parameter>\s*<parameter=([^<>\s]+)>")


class Qwen(Dialect):
    def _read(self, text: str, opening: str, tools: Sequence[Tool], place: int) -> Message:
        reasoning = ""
        if opening.rstrip().endswith("<think>") or text.lstrip().startswith("<think>"):
            reasoning, closed, text = text.lstrip().removeprefix("<think>").partition("</think>")
            if not closed and tools and (attempt := _ATTEMPT.search(reasoning)):
                reasoning, text = reasoning[: attempt.start()], reasoning[attempt.start() :]
        calls: tuple[ToolCall, ...] = ()
        if tools and (attempt := _ATTEMPT.search(text)):
            text, blocks = text[: attempt.start()], _blocks(text[attempt.start() :])
            calls = tuple(
                ToolCall(f"call_{place}_{at}", *_call(block, tools)) for at, block in enumerate(blocks)
            )
        return Message("assistant", text.strip(), reasoning=reasoning.strip(), calls=calls)


def _blocks(text: str) -> Iterator[str]:
    """A new call starts only where the one before it is closed, as are the calls quoted in its arguments."""
    start = depth = 0
    for tag in _TAG.finditer(text):
        if tag[0] == _END:
            depth -= 1
        elif _OPENER.match(text, tag.start()):
            if depth <= 0 and text[start : tag.start()].strip():
                yield text[start : tag.start()]
                start = tag.start()
            depth = max(depth, 0) + (tag[0] == "<tool_call>")
    yield text[start:]


def _call(block: str, tools: Sequence[Tool]) -> tuple[str, str]:
    try:
        if whole := _JSON_CALL.match(block):
            call, rest = json.loads(whole[1]), block[whole.end() :]
            name, arguments = str(call["name"]), call.get("arguments", {})
        elif (function := _FUNCTION.match(block)) and len(_OPENER.findall(block)) <= block.count(_END):
            name, body, rest = function.groups()
            types = {tool.name: tool.parameters for tool in tools}.get(name, {}).get("properties", {})
            arguments = {key: _typed(value, types.get(key, {})) for key, value in _parameters(body, types)}
        else:
            return UNREADABLE, block
        if _ATTEMPT.search(rest):
            return UNREADABLE, block
        return name, json.dumps(arguments, ensure_ascii=False)
    except (ValueError, LookupError, TypeError, RecursionError):
        return UNREADABLE, block


def _parameters(body: str, known: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """A closing tag ends a value only at the body's end, or before a key that can be this call's own."""
    if not (body := body.strip()):
        return
    if not ((first := _FIRST_KEY.match(body)) and body.endswith("</parameter>")):
        raise ValueError("the parameters are not enclosed")
    key, keys = first[1], {first[1]}
    start = counted = first.end()
    open_keys = open_calls = 0  # that the value quotes
    last_close = body.rfind("</function>")  # past it, an opening tag is only mentioned
    for tag in _NEXT_KEY.finditer(body):
        piece, counted = body[counted : tag.start()], tag.start()
        open_keys += piece.count("<parameter=") - piece.count("</parameter>")
        open_calls += piece.count("<function=") - piece.count("</function>")
        in_quoted_call = open_calls > 0 and tag.start() < last_close
        if tag[1] not in keys and (open_keys <= 0 or (tag[1] in known and not in_quoted_call)):
            yield key, body[start : tag.start()]
            keys.add(key := tag[1])
            start = counted = tag.end()
            open_keys = open_calls = 0
    yield key, body[start : -len("</parameter>")]


def _typed(value: str, schema: dict[str, Any]) -> Any:
    """The template writes a string as it is, between two line breaks, and anything else as JSON."""
    value = value.removeprefix("\n").removesuffix("\n")
    if schema.get("type", "string") == "string":
        return value
    try:
        return json.loads(value.lower() if schema["type"] == "boolean" else value)
    except ValueError:
        return value  # the tool says what is wrong with it
