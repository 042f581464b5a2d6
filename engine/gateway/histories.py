"""The conversation that a coding agent sends with each request, as our messages."""

import json
from collections.abc import Sequence
from typing import Any

from engine.gateway.replies import responses_call
from events.conversation import Message


def _text(content: Any) -> str:
    if not isinstance(content, list):
        return content if isinstance(content, str) else json.dumps(content)
    return "\n".join(str(part.get("text", f"[{part.get('type')}]")) for part in content)


def responses(body: dict[str, Any]) -> list[Message]:
    items = body.get("input", [])
    history = []
    for item in [{"role": "user", "content": items}] if isinstance(items, str) else items:
        if call := responses_call(item):
            history.append(Message("assistant", calls=(call,)))
        elif str(item.get("type")).endswith("_output"):
            history.append(Message("tool", _text(item.get("output", "")), call_id=str(item.get("call_id"))))
        elif item.get("role") in ("user", "assistant", "developer"):
            role: Any = "system" if item["role"] == "developer" else item["role"]
            history.append(Message(role, _text(item.get("content", ""))))
    return history


def messages(body: dict[str, Any]) -> list[Message]:
    history = []
    for message in body.get("messages", []):
        content = message["content"]
        if message["role"] == "assistant":
            history.append(Message("assistant"))
            continue
        for block in [{"text": content}] if isinstance(content, str) else content:
            if block.get("type") == "tool_result":
                text, failed = _text(block.get("content", "")), {"failed": bool(block.get("is_error"))}
                history.append(Message("tool", text, call_id=str(block["tool_use_id"]), native=failed))
            else:
                history.append(Message("user" if message["role"] == "user" else "system", _text([block])))
    return history


def latest(history: Sequence[Message]) -> Sequence[Message]:
    """What came after the model last spoke."""
    spoken = [at for at, message in enumerate(history) if message.role == "assistant"]
    return history[spoken[-1] + 1 :] if spoken else history
