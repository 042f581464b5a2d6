"""The model seam's conformance suite.

Subclass `Conformance` as `TestSomething`, with a fixture `subject` that gives a `Subject`.
"""

import io
from dataclasses import dataclass

import anyio
import msgspec
import pytest
from PIL import Image

from engine import prompts
from engine.models.pool import Caller
from engine.models.seam import ContextOverflow, Request
from events.catalog import encode
from events.conversation import Message
from events.log.blobs import Blobs
from events.settings import ModelSettings

OPENING = (Message("system", "Be brief."), Message("user", "Count from one to a thousand."))


def png(colour):
    Image.new("RGB", (8, 8), colour).save(data := io.BytesIO(), "PNG")
    return data.getvalue()


def logged(message):
    """As a resumed run would have it."""
    return msgspec.json.decode(encode(message), type=Message)


@dataclass
class Subject:
    """A model whose replies to `OPENING` run past 16 tokens, and whose context is under 20,000 words."""

    caller: Caller
    settings: ModelSettings
    blobs: Blobs

    def request(self, messages=OPENING, **more):
        more = {"settings": self.settings, "max_tokens": 16, "tools": prompts.tools("shell")} | more
        return Request(messages=messages, **more)

    async def reply(self, messages=OPENING, **more):
        """One try, with no retries."""
        return await self.caller.model.reply(self.request(messages, **more))


@pytest.mark.anyio
class Conformance:
    async def test_a_reply_is_the_assistants_and_is_counted_timed_and_billed(self, subject):
        reply = await subject.caller.reply(subject.request(), "judge")
        assert reply.message.role == "assistant"
        assert reply.message.text or reply.message.calls or reply.message.reasoning
        assert (reply.usage.role, reply.usage.model) == ("judge", subject.settings.model)
        assert reply.usage.input_tokens > 0 and reply.duration_s > 0

    async def test_a_reply_stops_at_its_cap_and_says_so(self, subject):
        reply = await subject.reply(tools=())
        assert (reply.stop, reply.usage.output_tokens) == ("length", 16)

    async def test_a_conversation_goes_on_from_its_logged_messages(self, subject):
        first = await subject.reply(key="one")
        results = [Message("tool", "Exit code: 0", call_id=call.id) for call in first.message.calls]
        more = [logged(first.message), *(results or [Message("user", "Go on.")])]
        second = await subject.reply([*OPENING, *more], key="one")
        assert second.usage.input_tokens > first.usage.input_tokens

    async def test_a_prompt_past_the_context_is_an_overflow(self, subject):
        with pytest.raises(ContextOverflow):
            await subject.reply([Message("user", "word " * 20_000)])

    async def test_requests_side_by_side_each_get_their_own_reply(self, subject):
        lengths = {}

        async def one(words):
            reply = await subject.reply([Message("user", "word " * words)], key=str(words), tools=())
            lengths[words] = reply.usage.input_tokens

        async with anyio.create_task_group() as group:
            for words in (30, 10, 40, 20):
                group.start_soon(one, words)
        assert lengths[10] < lengths[20] < lengths[30] < lengths[40]

    async def test_a_cancelled_request_leaves_the_model_usable(self, subject):
        with anyio.move_on_after(0.001):
            await subject.reply()
        assert (await subject.reply()).usage.output_tokens > 0
