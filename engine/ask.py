"""A one-shot model call: logged, checked against a struct, and never paid for twice."""

import hashlib
import re
from collections.abc import Sequence
from typing import TypeVar, cast

import msgspec

from engine import prompts
from engine.images import store_fitted
from engine.models.pool import Models
from engine.models.seam import Rejected, Reply, Request
from events.catalog import encode
from events.conversation import Message
from events.log.seam import Log
from events.run import QuestionAnswered
from events.settings import ModelSettings

T = TypeVar("T")
TRIES = 3
_FENCED = re.compile(r"\s*```(?:json)?\s*\n(.*)```\s*", re.DOTALL)
_EARLIER = "SELECT data FROM events WHERE type = 'question_answered' AND brief = ? ORDER BY seq"


class Unanswered(Exception):
    """The model gave no usable answer. Its message says why."""


class Asker:
    """`role` names the bill, such as "rubric"."""

    def __init__(self, log: Log, models: Models, settings: ModelSettings, role: str) -> None:
        self._log = log
        self._caller = models[settings]
        self._settings = settings
        self._role = role

    async def ask(self, prompt: str, shape: type[T], images: Sequence[bytes] = ()) -> T:
        """The answer as a `shape`: `str`, or a struct whose `__post_init__` may raise ValueError.

        An unusable answer is sent back with the reason. The same question gets the logged answer.
        """
        if shape is not str:
            prompt = prompts.render(
                "ask.md", prompt=prompt, schema=encode(msgspec.json.schema(shape)).decode()
            )
        shown = tuple([await store_fitted(self._log, image) for image in images])
        # The empty text keeps the keys of earlier logs.
        key = hashlib.sha256(encode((self._settings.model, prompt, shown, ""))).hexdigest()
        for (data,) in (await self._log.query(_EARLIER, encode({"key": key}).decode())).rows:
            if (earlier := msgspec.json.decode(data, type=QuestionAnswered)).error is None:
                return _read(earlier.answer, shape)
        messages = [Message("user", prompt, shown)]
        for _ in range(TRIES):
            request = Request(
                settings=self._settings, messages=messages, max_tokens=self._settings.turn_tokens
            )
            try:
                reply = await self._caller.reply(request, self._role)
            except Rejected as refusal:
                raise Unanswered(str(refusal)) from None
            text, error = reply.message.text, self._fault(reply, shape)
            asked = messages[-1]
            await self._log.append(
                QuestionAnswered(
                    key=key,
                    prompt=asked.text,
                    images=asked.images,
                    answer=text,
                    error=error,
                    usage=reply.usage,
                )
            )
            if error is None:
                return _read(text, shape)
            messages = [
                *messages,
                reply.message,
                Message("user", prompts.render("ask_again.md", reason=error)),
            ]
        raise Unanswered(error)

    def _fault(self, reply: Reply, shape: type[T]) -> str | None:
        if reply.stop == "refused":
            return "the model refused"
        # Small models in process seldom stop by themselves, so their text is taken as far as it got.
        if reply.stop == "length" and self._settings.provider != "local":
            return "the answer is longer than `turn_tokens`"
        try:
            _read(reply.message.text, shape)
        except (ValueError, RecursionError) as error:
            return str(error)
        return None


def _read(text: str, shape: type[T]) -> T:
    if not text.strip():
        raise ValueError("the answer is empty")
    if shape is str:
        return cast(T, text.strip())
    fenced = _FENCED.fullmatch(text)
    return msgspec.json.decode(fenced[1] if fenced else text, type=shape)
