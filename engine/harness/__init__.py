"""What drives a model: our own tool loop, or a coding agent's.

A harness is a module with `drive(actor, brief, sandbox, models)`. It opens the actor's conversation, or
takes it up where the log has it, and returns when the conversation has ended.
"""

import importlib
from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol, cast

import msgspec

from engine.actor import Actor
from engine.models.seam import Tool, Weights
from engine.sandbox.seam import Sandbox
from events.conversation import Limits, Message
from events.settings import ModelSettings

if TYPE_CHECKING:
    from engine.models.pool import Models

_MODULES = {
    "tools": "engine.loop",
    "codex": "engine.harness.codex",
    "claude-code": "engine.harness.claude_code",
}


class Answer(msgspec.Struct, frozen=True):
    """The typed channel by which a judge answers."""

    tool: Tool
    check: Callable[[str], object]  # raises ValueError with a reason that the model can act on


class Brief(msgspec.Struct, frozen=True, kw_only=True):
    """What an actor is asked to do, and with what."""

    settings: ModelSettings
    messages: tuple[Message, ...]  # the system prompt and the task
    tools: tuple[Tool, ...]  # for our own loop; a coding agent brings its own
    limits: Limits
    answer: Answer | None = None
    attachments: tuple[str, ...] = ()  # pictures in the sandbox, which a coding agent is shown with the task
    seed: int = 0
    temperature: float = 1.0
    weights: Weights = "base"


class Harness(Protocol):
    async def drive(self, actor: Actor, brief: Brief, sandbox: Sandbox, models: "Models") -> None: ...


def harness(name: str) -> Harness:
    return cast(Harness, importlib.import_module(_MODULES[name]))
