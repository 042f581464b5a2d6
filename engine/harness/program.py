"""What the driver needs to know of one coding agent."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import msgspec

from engine.gateway.gate import Gate
from engine.harness import Brief
from engine.sandbox.seam import Result
from events.conversation import Message, ToolCall

HOME = "/tmp/.harness"  # outside the snapshot, so the judge learns nothing from it


class Launch(msgspec.Struct, frozen=True, kw_only=True):
    """How to start it, with the prompt on standard input. Paths are within a folder of its own."""

    start: list[str]
    resume: list[str]
    sessions: str  # a pattern that matches once there is a conversation to resume
    files: dict[str, str]
    paths: dict[str, str]  # variables that name a path
    env: dict[str, str]
    unset: list[str] = []


class Program(Protocol):
    def launch_for(self, gate: Gate, brief: Brief) -> Launch: ...

    def is_turn(self, headers: Mapping[str, str], body: Mapping[str, Any]) -> bool: ...

    def as_ours(self, call: ToolCall) -> ToolCall:
        """The call under the names of our own tools, where one does the same."""
        ...

    def result(self, message: Message) -> Result: ...

    def job_news(self, message: Message) -> str | None:
        """What a message tells of background work, if that is its subject."""
        ...

    def await_job(self, history: Sequence[Message]) -> dict[str, Any] | None:
        """An item that keeps a program which is about to exit waiting for its background work."""
        ...


def renamed(call: ToolCall, names: Mapping[str, str], keys: Mapping[str, str]) -> ToolCall:
    if call.name not in names:
        return call
    try:
        given = msgspec.json.decode(call.arguments, type=dict[str, Any])
    except (ValueError, RecursionError):
        return ToolCall(call.id, names[call.name], call.arguments)
    arguments = {keys.get(key, key): value for key, value in given.items()}
    text = msgspec.json.format(msgspec.json.encode(arguments), indent=0).decode()
    return ToolCall(call.id, names[call.name], text if len(arguments) == len(given) else call.arguments)
