"""What dialects share. The model's own chat template lays out only what is new, so sampled ids stay."""

import functools
import re
from collections.abc import Sequence
from typing import Any

import jinja2
import msgspec
from msgspec.structs import replace

from engine.models.seam import ContextOverflow, Rejected, Reply, Request, Tool
from events.conversation import Message, Tokens
from events.errors import BadInput
from events.event import Usage

# The template is given numbered slots in place of texts, so it can neither rewrite nor obey them.
_SLOT = re.compile("\ue000(\\d+)\ue001")
_LAST_REPLY = "\ue002"
_NO_IMAGE = "\n[The image is left out: this model reads text only.]"


class Prompt(msgspec.Struct, frozen=True):
    ids: list[int]
    added: tuple[int, ...]  # the end of `ids`: what follows the last sampled id
    opening: str  # the template's text and ours that the reply continues
    stops: frozenset[int]  # a reply ends with the first of these
    max_tokens: int


class Dialect:
    """By itself, plain conversation with no tools."""

    def __init__(self, tokenizer: Any) -> None:
        from tokenizers import Tokenizer

        self._tokenizer = tokenizer
        self._backend = backend = tokenizer.backend_tokenizer
        # The same vocabulary without its added tokens: no text can spell one.
        self._plain = Tokenizer(backend.model)
        self._plain.normalizer, self._plain.pre_tokenizer = backend.normalizer, backend.pre_tokenizer
        self._added = {token.content: id_ for id_, token in backend.get_added_tokens_decoder().items()}
        names = sorted(self._added, key=len, reverse=True)
        self._marker = re.compile(f"({'|'.join(map(re.escape, names)) or '(?!)'})")

    def prompt(self, request: Request, longest: int) -> Prompt:
        """`longest` is the model's own limit on a sequence."""
        ids, added, opening = self.encode(request.messages, request.tools)
        limit = min(longest, request.settings.context_tokens)
        if len(ids) >= limit:
            raise ContextOverflow(f"the prompt has {len(ids):,} tokens, and the context holds {limit:,}")
        stops = self._ends | self._stops(request.tools)
        return Prompt(ids, added, opening, stops, min(request.max_tokens, limit - len(ids)))

    def encode(
        self, messages: Sequence[Message], tools: Sequence[Tool] = (), opening: str = ""
    ) -> tuple[list[int], tuple[int, ...], str]:
        """All the ids, those of them that are new, and the text with which the reply is opened."""
        if any(message.images for message in messages if message.role != "tool"):
            raise Rejected("local/ and vllm/ models read text only; reach a vision model as openai/NAME")
        ids: list[int] = []
        start = 0
        for index, message in enumerate(messages):
            if message.tokens:
                ids += message.tokens.prompt + message.tokens.sampled
                start = index + 1
        texts = [message.text + _NO_IMAGE * bool(message.images) for message in messages[start:]]
        slots = [(self._role(message), f"\ue000{at}\ue001") for at, message in enumerate(messages[start:])]
        if start:
            frame = self._render([("user", "-"), ("assistant", _LAST_REPLY), *slots]).split(_LAST_REPLY)[1]
        else:
            frame = self._render(slots, self._declared(tools))
        frame += opening or self._opening(tools)
        added = self._ids(frame, texts)
        if ids and added[0] == ids[-1] and ids[-1] in self._ends:  # the model closed its turn itself
            del added[0]
        return ids + added, tuple(added), _SLOT.split(frame)[-1]

    def reply(
        self,
        request: Request,
        prompt: Prompt,
        sampled: Sequence[int],
        logprobs: Sequence[float],
        version: int,
    ) -> Reply:
        done = sampled[-1] in prompt.stops
        text = self._decode(sampled[:-1] if sampled[-1] in self._ends else sampled)
        message = self._read(text, prompt.opening, request.tools, len(request.messages))
        tokens = Tokens(prompt.added, tuple(sampled), tuple(logprobs), version)
        return Reply(
            replace(message, calls=message.calls if done else (), tokens=tokens),
            Usage(input_tokens=len(prompt.ids), output_tokens=len(sampled)),
            "done" if done else "length",
        )

    def token(self, text: str) -> int:
        """The id of a text that is one token."""
        return int(self._plain.encode(text).ids[-1])

    def _read(self, text: str, opening: str, tools: Sequence[Tool], place: int) -> Message:
        return Message("assistant", text.strip())

    def _role(self, message: Message) -> str:
        return message.role

    def _declared(self, tools: Sequence[Tool]) -> Sequence[Tool]:
        """The tools that the template is to describe."""
        return tools

    def _opening(self, tools: Sequence[Tool]) -> str:
        return ""

    def _stops(self, tools: Sequence[Tool]) -> frozenset[int]:
        return frozenset()

    @functools.cached_property
    def _ends(self) -> frozenset[int]:
        """The end of the text, and what the template puts after a reply."""
        after = self._render([("user", "-"), ("assistant", _LAST_REPLY), ("user", "-")]).split(_LAST_REPLY)[1]
        closer = self._marker.match(after.lstrip())
        names = (self._tokenizer.eos_token, "<|endoftext|>", closer and closer[0])
        return frozenset(self._added[name] for name in names if name in self._added)

    def _render(self, messages: Sequence[tuple[str, str]], tools: Sequence[Tool] = ()) -> str:
        try:
            frame: str = self._tokenizer.apply_chat_template(
                [{"role": role, "content": content} for role, content in messages],
                tools=[{"type": "function", "function": msgspec.to_builtins(tool)} for tool in tools] or None,
                add_generation_prompt=True,
                tokenize=False,
            )
        except jinja2.TemplateError as error:
            raise BadInput(
                f"The chat template of {self._tokenizer.name_or_path} refuses the conversation ({error}). "
                "Name a model whose template takes a system prompt, and several messages between replies."
            ) from None
        return frame

    def _ids(self, frame: str, texts: Sequence[str]) -> list[int]:
        """Only the frame's own markers become special tokens."""
        ids: list[int] = []
        for index, part in enumerate(self._marker.split(frame)):
            if index % 2:
                ids.append(self._added[part])
            else:
                text = _SLOT.sub(lambda slot: texts[int(slot[1])], part).encode(errors="replace").decode()
                ids += self._plain.encode_batch_fast([text])[0].ids  # unlike `encode`, it lets go of the GIL
        return ids

    def _decode(self, ids: Sequence[int]) -> str:
        return str(self._backend.decode(list(ids), skip_special_tokens=False))
