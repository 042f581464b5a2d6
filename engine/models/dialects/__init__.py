"""How a model family writes conversations: messages into ids, and sampled ids into tool calls."""

from typing import Any

from engine.models.dialects.fence import Fence
from engine.models.dialects.qwen import Qwen
from engine.models.dialects.template import Dialect
from events.errors import BadInput
from events.settings import ModelSettings


class Dialects:
    """One tokenizer's dialects, since the tables that share a model may each name their own."""

    def __init__(self, tokenizer: Any, name: str) -> None:
        if not tokenizer.chat_template:
            raise BadInput(f"{name} has no chat template. Name an instruction-tuned model.")
        self._default = "qwen" if "<tool_call>" in str(tokenizer.chat_template) else "fence"
        self._known = {"qwen": Qwen(tokenizer), "fence": Fence(tokenizer)}

    def __getitem__(self, settings: ModelSettings) -> Dialect:
        return self._known[settings.dialect or self._default]
