"""For models too small to write a tool call: each reply is opened with a code fence, and its code is run."""

import functools
import shlex
from collections.abc import Sequence

import msgspec

from engine.models.dialects.template import Dialect
from engine.models.seam import Tool
from events.conversation import Message, ToolCall

FENCE = "```"
OPENING = f"{FENCE}python\n"


class Fence(Dialect):
    """An empty block is the final answer."""

    def _role(self, message: Message) -> str:
        return "user" if message.role == "tool" else message.role

    def _declared(self, tools: Sequence[Tool]) -> Sequence[Tool]:
        return ()

    def _opening(self, tools: Sequence[Tool]) -> str:
        return OPENING if any(tool.name == "shell" for tool in tools) else ""

    def _stops(self, tools: Sequence[Tool]) -> frozenset[int]:
        return self._fences if self._opening(tools) else frozenset()

    @functools.cached_property
    def _fences(self) -> frozenset[int]:
        return frozenset(id_ for token, id_ in self._backend.get_vocab().items() if FENCE in token)

    def _read(self, text: str, opening: str, tools: Sequence[Tool], place: int) -> Message:
        if not self._opening(tools):
            return super()._read(text, opening, tools, place)
        if not (code := text.partition(FENCE)[0].rstrip()):
            return Message("assistant", OPENING + text)
        command = f"printf '%s\\n' {shlex.quote(code)} > main.py && python main.py"
        call = ToolCall(f"call_{place}_0", "shell", msgspec.json.encode({"command": command}).decode())
        return Message("assistant", OPENING + text, calls=(call,))
