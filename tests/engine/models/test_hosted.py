"""The hosted providers through their real SDKs, against scripted servers."""

import base64
import json
import socket
import subprocess
import sys
import threading

import anyio
import msgspec
import pytest
from msgspec.structs import replace

from engine.models.failures import Refusal
from engine.models.pool import open_models
from engine.models.seam import ContextOverflow, Rejected, Unavailable
from events.conversation import Message, ToolCall
from events.errors import BadInput, Stopped
from events.log.blobs import Blobs
from events.settings import ModelSettings
from tests.engine.models.conformance import OPENING, Conformance, Subject, logged, png
from tests.lab import ROOT
from tests.providers import SIGNATURE, Providers, stream
from tests.scripted import Http, call, say, shell, turns

KEY = "sk-not-a-real-key-0123456789"
VARIABLES = {"openai": "OPENAI_API_KEY", "anthropic": "ANTHROPIC_API_KEY", "google": "GEMINI_API_KEY"}


def error(status, message, headers=None, **more):
    return Http(status, json.dumps({"error": {"message": message, **more}}), headers or {})


@pytest.fixture
def server():
    with Providers() as scripted:
        yield scripted


class Hosted(Conformance):
    """A subclass names its model and gives its provider's errors."""

    api = None

    @pytest.fixture
    def settings(self, server, monkeypatch):
        monkeypatch.delenv("GOOGLE_API_KEY", raising=False)
        monkeypatch.setenv(VARIABLES[self.provider], f" {KEY}\r\n")
        return ModelSettings(model=f"{self.provider}/m", base_url=server.url, api=self.api)

    @pytest.fixture
    async def subject(self, server, settings, tmp_path):
        def count(asked):
            if (words := len(asked.text.split())) > 10_000:
                return self.overflow
            return say("1, 2", tokens=asked["max_completion_tokens"], prompt_tokens=words, finish="length")

        server.scripts["m"] = count
        async with open_models([settings], blobs := Blobs(tmp_path), tmp_path) as models:
            yield Subject(models[settings], settings, blobs)

    async def test_calls_reasoning_and_results_go_back_as_the_provider_requires(self, subject, server):
        arguments = {"command": "ls \u2028é", "timeout_ms": 5, "snake_case": {"inner_key": None}}
        first = say("Looking.", call("shell", **arguments), shell("true"), reasoning_content="Hmm.")
        first["usage"]["prompt_tokens_details"] = {"cached_tokens": 60}
        server.scripts["m"] = turns(first)
        reply = await subject.reply()
        said, usage = logged(reply.message), reply.usage
        assert (said.text, said.reasoning, reply.stop) == ("Looking.", "Hmm.", "done")
        assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (100, 60, 10)
        assert json.loads(said.calls[0].arguments) == arguments

        results = [Message("tool", text, call_id=c.id) for text, c in zip(("a", ""), said.calls, strict=True)]
        assert (await subject.reply([*OPENING, said, *results])).message.text == "Done."
        asked = server.requests[-1]
        assert [(m["role"], m["content"]) for m in asked["messages"]] == [
            *((m.role, m.text) for m in OPENING),
            *(("assistant", "Looking."), ("tool", "a"), ("tool", "")),
        ]
        assert json.loads(asked["messages"][2]["tool_calls"][0]["function"]["arguments"]) == arguments
        assert "Hmm." in json.dumps(asked.raw)
        assert self.api == "chat" or SIGNATURE in json.dumps(asked.raw)
        assert '"timeout_ms"' in json.dumps(asked.raw["tools"])
        assert any(value.removeprefix("Bearer ") == KEY for value in asked.headers.values())

    async def test_images_of_a_prompt_and_of_results_reach_the_model(self, subject, server):
        server.scripts["m"] = turns(say("", shell("a"), shell("b")))
        red, blue = (subject.blobs.put(png(colour)) for colour in ("red", "blue"))
        opening = [Message("user", "Look.", (red,))]
        said = (await subject.reply(opening)).message
        one, two = (c.id for c in said.calls)
        await subject.reply(
            [*opening, said, Message("tool", "a", (blue,), call_id=one), Message("tool", "b", call_id=two)]
        )
        text = server.requests[-1].text
        assert (
            0
            < text.index(base64.b64encode(png("red")).decode())
            < text.index(base64.b64encode(png("blue")).decode())
        )

    async def test_a_malformed_call_is_no_final_answer_and_spoils_no_later_request(self, subject, server):
        server.scripts["m"] = lambda asked: say("", call("shell", '{"command": "ls'))
        said = logged((await subject.reply()).message)
        (made,) = said.calls
        await subject.reply([*OPENING, said, Message("tool", "That was no JSON.", call_id=made.id)])
        assert "That was no JSON." in server.requests[-1].last

    @pytest.mark.parametrize("empty", [say(""), say(" \n"), say("", reasoning_content="Hm", finish="length")])
    async def test_a_conversation_goes_on_after_an_empty_reply(self, subject, server, empty):
        server.scripts["m"] = lambda asked: empty
        said = logged((await subject.reply()).message)
        assert not said.text.strip()
        await subject.reply([*OPENING, said, Message("user", "Answer, please.")])
        assert "Answer, please." in server.requests[-1].last

    async def test_a_reply_of_no_tokens_is_asked_for_again_twice(self, subject, server):
        for replies, text in (
            ([say("", tokens=0)] * 2 + [say("Here.")], "Here."),
            ([say("", tokens=0)] * 3, ""),
        ):
            server.scripts["m"] = lambda asked, left=replies: left.pop(0)
            assert (await subject.caller.reply(subject.request(), "agent")).message.text == text
            assert not replies

    async def test_a_call_with_a_huge_number_never_breaks_the_next_prompts_digest(self, subject, server):
        replies = [say("", shell("ls", timeout_ms=10**30), reasoning_content="Hm."), say("", shell("ls"))]
        server.scripts["m"] = lambda asked: replies.pop(0)
        said = logged((await subject.caller.reply(subject.request(), "agent")).message)
        assert said.calls and msgspec.msgpack.encode(said)

    async def test_a_count_of_tokens_that_cannot_be_is_an_outage(self, subject, server):
        for count in (-1, 2**63):
            server.scripts["m"] = lambda asked, count=count: say("Hi.", tokens=count)
            with pytest.raises(Unavailable):
                await subject.reply()

    async def test_a_request_that_a_policy_blocks_is_a_refusal(self, subject, server):
        server.scripts["m"] = lambda asked: error(400, "We limit access to this.", code="bio_policy")
        with pytest.raises(Refusal):
            await subject.reply()

    async def test_a_refusal_is_a_reply_and_is_billed(self, subject, server):
        server.scripts["m"] = lambda asked: say(None, refusal="No.")
        reply = await subject.reply()
        assert (reply.stop, reply.usage.input_tokens) == ("refused", 100)

    async def test_half_a_surrogate_pair_is_logged_and_sent_back(self, subject, server):
        server.scripts["m"] = turns(say("cut \ud83d", shell("echo \ud83d"), reasoning_content="\ud83d"))
        said = logged((await subject.reply()).message)
        assert said.text == "cut \ufffd"
        await subject.reply([*OPENING, said, Message("tool", "ok", call_id=said.calls[0].id)])
        assert server.requests[-1].last == "ok"

    async def test_the_effort_and_a_cap_of_128000_tokens_are_sent(self, subject, server):
        await subject.reply(settings=replace(subject.settings, effort="high"), max_tokens=128_000)
        assert self.effort in json.dumps(server.requests[-1].raw)
        assert server.requests[-1]["max_completion_tokens"] == 128_000

    @pytest.mark.parametrize("fault", ["key", "model", "credit", "effort", "turn_tokens"])
    async def test_a_fault_of_the_setup_stops_at_once_and_names_what_to_change(self, subject, server, fault):
        server.scripts["m"] = lambda asked: self.faults[fault]
        with pytest.raises(Stopped) as stop:
            await subject.caller.reply(subject.request(), "agent")
        assert (VARIABLES[self.provider] if fault in ("key", "credit") else f"`{fault}`") in str(stop.value)
        assert ("no credit" in str(stop.value)) == (fault == "credit")
        assert KEY not in str(stop.value) and len(server.requests) == 1

    async def test_a_rate_limit_gives_its_wait_and_the_sdk_retries_nothing(self, subject, server):
        server.scripts["m"] = lambda asked: self.rate_limit
        with pytest.raises(Unavailable) as outage:
            await subject.reply()
        assert (outage.value.retry_after, outage.value.suspect, len(server.requests)) == (7, False, 1)

    async def test_a_request_that_the_server_says_to_retry_is_not_blamed(self, subject, server):
        server.scripts["m"] = lambda asked: error(400, "Not now.", {"x-should-retry": "true"})
        with pytest.raises(Unavailable):
            await subject.reply()

    async def test_an_answer_that_is_broken_is_an_outage_and_shows_no_key(self, subject, server):
        events = {"Content-Type": "text/event-stream"}
        for answer in (
            *(Http(200, body) for body in ("", "{}", "[]", "7", "null", f"<html>{KEY}", b"\xff")),
            *(
                Http(status, body)
                for status in (500, 503)
                for body in (f"<p>{KEY}", "[]", '{"error": "x"}', "")
            ),
            Http(200, '{"choices": 1, "candidates": 1}'),
            Http(200, "{", {"Content-Length": 500}),
            Http(200, "event: message_start\ndata: {\n\n", events),
            Http(200, "event: message_start\ndata: 7\n\n", events),
        ):
            server.scripts["m"] = lambda asked, answer=answer: answer
            with pytest.raises(Unavailable) as outage:
                await subject.reply()
            assert KEY not in str(outage.value)

    async def test_a_refused_request_is_rejected_whatever_of_it_the_server_quotes(self, subject, server):
        quoted = "[{'msg': 'bad', 'input': 'max_tokens, credit balance and invalid model'}]"
        server.scripts["m"] = lambda asked: error(400, quoted, param=["body", "input"])
        with pytest.raises(Rejected):
            await subject.reply()

    async def test_a_redirect_takes_the_key_nowhere(self, subject, server):
        with Providers() as other:
            server.scripts["m"] = lambda asked: Http(307, "", {"Location": f"{other.url}/chat/completions"})
            with pytest.raises(Stopped, match="base_url"):
                await subject.reply()
        assert not other.requests

    async def test_a_server_that_is_not_there_cannot_be_reached(self, settings, tmp_path):
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))
            settings = replace(settings, base_url=f"http://127.0.0.1:{closed.getsockname()[1]}")
            async with open_models([settings], blobs := Blobs(tmp_path), tmp_path) as models:
                with pytest.raises(Unavailable, match="cannot be reached"):
                    await Subject(models[settings], settings, blobs).reply()

    async def test_a_key_that_no_header_can_hold_is_refused_unprinted(self, settings, tmp_path, monkeypatch):
        monkeypatch.setenv(VARIABLES[self.provider], f"{KEY}\n{KEY}")
        with pytest.raises(BadInput, match=VARIABLES[self.provider]) as refusal:
            async with open_models([settings], Blobs(tmp_path), tmp_path):
                pass
        assert KEY not in str(refusal.value)

    async def test_hundreds_of_requests_are_in_flight_at_once(self, subject, server):
        together = threading.Barrier(200, timeout=120)
        server.scripts["m"] = lambda asked: say(str(together.wait()))
        answers = set()

        async def one():
            answers.add((await subject.reply()).message.text)

        async with anyio.create_task_group() as group:
            for _ in range(200):
                group.start_soon(one)
        assert len(answers) == 200


class OpenAI(Hosted):
    provider = "openai"
    overflow = error(400, "Your input exceeds the context window.", code="context_length_exceeded")
    rate_limit = error(
        429, "Rate limit reached on tokens per min.", {"Retry-After": 7}, code="rate_limit_exceeded"
    )
    faults = {
        "key": error(401, f"Incorrect API key provided: {KEY}", code="invalid_api_key"),
        "model": error(403, "The project does not have access to model m", code="model_not_found"),
        "credit": error(429, "You exceeded your current quota.", code="insufficient_quota"),
        "effort": error(400, "Unsupported value: 'huge'", param="reasoning.effort"),
        "turn_tokens": error(400, "max_tokens is too large: 128000.", param="max_tokens"),
    }

    async def test_a_conversation_goes_on_in_the_other_api(self, subject, server, tmp_path):
        server.scripts["m"] = turns(say("Looking.", shell("ls"), reasoning_content="Hm."))
        said = logged((await subject.reply()).message)
        other = replace(subject.settings, api="chat" if self.api == "responses" else "responses")
        async with open_models([other], subject.blobs, tmp_path) as models:
            history = [*OPENING, said, Message("tool", "ok", call_id=said.calls[0].id)]
            assert (await Subject(models[other], other, subject.blobs).reply(history)).message.text == "Done."

    async def test_a_call_with_no_arguments_has_an_empty_object(self, subject, server):
        server.scripts["m"] = lambda asked: say("", call("list_dir", ""))
        assert (await subject.reply()).message.calls[0].arguments == "{}"

    async def test_a_wait_in_milliseconds_is_the_one_that_counts(self, subject, server):
        server.scripts["m"] = lambda asked: error(429, "Wait.", {"retry-after-ms": 250, "retry-after": 1})
        with pytest.raises(Unavailable) as outage:
            await subject.reply()
        assert outage.value.retry_after == 0.25


class TestChat(OpenAI):
    api = "chat"
    effort = '"reasoning_effort": "high"'

    @pytest.mark.parametrize(
        ("finish", "outcome"),
        [("abort", Unavailable), ("error", Unavailable), ("model_context_window_exceeded", ContextOverflow)],
    )
    async def test_a_reply_that_the_server_broke_off_is_no_final_answer(
        self, subject, server, finish, outcome
    ):
        server.scripts["m"] = lambda asked: say("I will", finish=finish)
        with pytest.raises(outcome) as failure:
            await subject.reply()
        assert failure.value.usage.output_tokens == 10

    @pytest.mark.parametrize(("finish", "stop"), [("repetition", "length"), ("content_filter", "refused")])
    async def test_a_finish_with_no_message_and_no_counts_is_read(self, subject, server, finish, stop):
        usage = {"prompt_tokens": None, "completion_tokens": None}
        server.scripts["m"] = lambda asked: {"choices": [{"finish_reason": finish}], "usage": usage}
        assert (await subject.reply()).stop == stop

    @pytest.mark.parametrize(("code", "outcome"), [(429, Unavailable), (402, Stopped), (400, Rejected)])
    async def test_an_error_after_http_200_counts_as_its_kind(self, subject, server, code, outcome):
        fault = {"error": {"code": code, "message": f"Sorry, {KEY}."}}
        for answer in (fault, {"choices": [{"message": {"content": "I will"}, **fault}]}):
            server.scripts["m"] = lambda asked, answer=answer: answer
            with pytest.raises(outcome, match=r"Sorry, \[key\]"):
                await subject.reply()

    async def test_signatures_go_back_and_writes_to_the_cache_are_counted(self, subject, server):
        signed, details = {"google": {"thought_signature": SIGNATURE}}, [{"data": SIGNATURE}]
        first = say("", shell("a"), shell("b") | {"extra_content": signed}, reasoning_details=details)
        first["usage"]["prompt_tokens_details"] = {"cache_write_tokens": 30}
        server.scripts["m"] = turns(first)
        reply = await subject.reply()
        assert reply.usage.cache_write_tokens == 30
        await subject.reply([*OPENING, logged(reply.message)])
        sent = server.requests[-1]["messages"][-1]
        assert [made.get("extra_content") for made in sent["tool_calls"]] == [None, signed]
        assert sent["reasoning_details"] == details


class TestResponses(OpenAI):
    api = "responses"
    effort = '"reasoning": {"effort": "high", "summary": "auto"}'

    async def test_nothing_is_stored_and_a_conversation_keeps_one_cache_key(self, subject, server):
        for key in ("long" * 50, "long" * 50, "other"):
            await subject.reply(key=key, max_tokens=3)
        one, same, other = (asked.raw["prompt_cache_key"] for asked in server.requests)
        assert one == same != other and len(one) <= 64
        assert server.requests[0].raw["store"] is False

    async def test_an_account_that_gets_no_summaries_goes_on_without_them(self, subject, server):
        refusal = error(400, "Your organization must be verified.", param="reasoning.summary")
        server.scripts["m"] = lambda asked: refusal if "summary" in asked.raw["reasoning"] else say("Yes.")
        for _ in range(2):
            assert (await subject.reply(settings=replace(subject.settings, effort="low"))).message.text
        assert len(server.requests) == 3

    @pytest.mark.parametrize(
        ("code", "outcome"),
        [
            *((code, Unavailable) for code in ("server_error", "slow_down", "something_new", None, 502)),
            *((code, Stopped) for code in ("insufficient_quota", "credit_balance_exhausted")),
            ("invalid_image", Rejected),
            ("context_length_exceeded", ContextOverflow),
            ("misalignment_policy_violation", Refusal),
        ],
    )
    async def test_an_error_within_the_stream_counts_as_its_kind(self, subject, server, code, outcome):
        fault = {"code": code, "message": "Sorry."}
        for event in (
            {"type": "response.failed", "response": {"error": fault}},
            {"type": "error", **fault},
            {"type": "error", "error": fault},
        ):
            server.scripts["m"] = lambda asked, event=event: stream(event)
            with pytest.raises(outcome):
                await subject.reply()


class TestAnthropic(Hosted):
    provider = "anthropic"
    effort = '"output_config": {"effort": "high"}'
    overflow = error(400, "prompt is too long: 200251 tokens > 200000 maximum", type="invalid_request_error")
    rate_limit = error(429, "This would exceed your rate limit", {"retry-after": 7}, type="rate_limit_error")
    faults = {
        "key": error(401, "invalid x-api-key", type="authentication_error"),
        "model": error(404, "model: m", type="not_found_error"),
        "credit": error(
            400, "Your credit balance is too low to access the API.", type="invalid_request_error"
        ),
        "effort": error(400, "adaptive thinking is not supported on this model"),
        "turn_tokens": error(400, "max_tokens: 128000 > 64000, which is the maximum allowed"),
    }

    async def test_each_request_caches_its_prompt_and_reads_where_the_last_one_ended(self, subject, server):
        def marks(asked):
            blocks = [*asked.raw["system"], *(b for turn in asked.raw["messages"] for b in turn["content"])]
            return [at for at, block in enumerate(blocks) if block.pop("cache_control", None)], blocks

        server.scripts["m"] = lambda asked: say("", *[shell("ls")] * 15, reasoning_content="Hm.")
        messages = [*OPENING]
        for _ in range(4):
            said = (await subject.reply(messages)).message
            messages += [said, *(Message("tool", "ok", call_id=made.id) for made in said.calls)]
        before = []
        for places, blocks in map(marks, server.requests):
            assert {0, max(len(before) - 1, 0), len(blocks) - 1} == set(places)
            assert blocks[: len(before)] == before
            before = blocks

    async def test_tokens_written_to_the_cache_are_counted_apart(self, subject, server):
        usage = {"input_tokens": 5, "cache_read_input_tokens": 70, "cache_creation_input_tokens": 25}
        end = {"delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 9, "input_tokens": None}}
        server.scripts["m"] = lambda asked: stream(
            {"type": "message_start", "message": {"usage": usage}}, {"type": "message_delta", **end}
        )
        got = (await subject.reply()).usage
        assert (got.input_tokens, got.cache_read_tokens, got.cache_write_tokens, got.output_tokens) == (
            100,
            70,
            25,
            9,
        )

    @pytest.mark.parametrize(
        ("reason", "outcome"),
        [("schema_enforcement_failed", Unavailable), ("model_context_window_exceeded", ContextOverflow)],
    )
    async def test_a_reply_that_is_not_whole_is_not_used(self, subject, server, reason, outcome):
        start = {"type": "content_block_start", "content_block": {"type": "text", "text": 7}}
        end = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 9}}
        server.scripts["m"] = lambda asked: stream(start, end)
        with pytest.raises(outcome) as failure:
            await subject.reply()
        assert failure.value.usage.output_tokens == 9

    async def test_a_stream_that_is_overloaded_or_breaks_off_is_an_outage(self, subject, server):
        start = {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "Half"}}
        overloaded = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
        for answer, suspect in ((stream(start, overloaded), False), (stream(start), True)):
            server.scripts["m"] = lambda asked, answer=answer: answer
            with pytest.raises(Unavailable) as outage:
                await subject.reply()
            assert outage.value.suspect == suspect


class TestGemini(Hosted):
    provider = "google"
    effort = '"HIGH"'
    overflow = error(400, "The input token count (1200000) exceeds the maximum number of tokens allowed")
    rate_limit = error(
        429,
        "You exceeded your current quota, please check your plan and billing details. limit: 150",
        details=[{"violations": [{"quotaId": "GenerateRequestsPerMinutePerProject"}]}, {"retryDelay": "7s"}],
    )
    faults = {
        "key": error(400, "API key not valid.", details=[{"reason": "API_KEY_INVALID"}]),
        "model": error(404, "models/m is not found for API version v1beta"),
        "credit": error(429, "Your prepayment credits are depleted."),
        "effort": error(400, "Thinking level is not supported for this model."),
        "turn_tokens": error(
            400, "Unable to submit request because it has a maxOutputTokens value of 128000"
        ),
    }

    async def test_a_blocked_prompt_is_a_refusal(self, subject, server):
        server.scripts["m"] = lambda asked: Http(200, '{"promptFeedback": {"blockReason": "SAFETY"}}')
        assert (await subject.reply()).stop == "refused"

    @pytest.mark.parametrize(("reason", "stop"), [("MODEL_ARMOR", "refused"), ("CONTINUATION", "length")])
    async def test_a_reply_that_is_stopped_takes_one_request(self, subject, server, reason, stop):
        replies = [
            say("More."),
            Http(200, json.dumps({"candidates": [{"finishReason": reason, "continuationToken": SIGNATURE}]})),
        ]
        server.scripts["m"] = lambda asked: replies.pop()
        assert ((await subject.reply()).stop, len(server.requests)) == (stop, 1)

    async def test_an_account_that_google_has_limited_stops_the_run(self, subject, server):
        limited = {"candidates": [{"finishReason": "PUP_LIMITED_DISABLED"}]}
        server.scripts["m"] = lambda asked: Http(200, json.dumps(limited))
        with pytest.raises(Stopped, match="account"):
            await subject.reply()

    async def test_an_effort_of_minus_one_is_a_budget(self, subject, server):
        await subject.reply(settings=replace(subject.settings, effort="-1"))
        assert -1 in server.requests[-1].raw["generationConfig"]["thinkingConfig"].values()

    async def test_a_calls_own_id_is_on_its_result(self, subject, server):
        part = {"functionCall": {"id": "f7", "name": "shell", "args": {}}, "thoughtSignature": SIGNATURE}
        server.scripts["m"] = turns(Http(200, json.dumps({"candidates": [{"content": {"parts": [part]}}]})))
        said = (await subject.reply()).message
        assert said.calls == (ToolCall("f7", "shell", "{}"),)
        await subject.reply([*OPENING, said, Message("tool", "ok", call_id="f7")])
        assert server.requests[-1].raw["contents"][-1]["parts"][0]["functionResponse"]["id"] == "f7"


def test_a_model_that_is_opened_and_never_called_loads_no_sdk(tmp_path):
    program = """
import anyio, pathlib, sys
from engine.models.pool import open_models
from events.settings import ModelSettings
async def main():
    names = "openai/m", "anthropic/m", "google/m"
    tables = [ModelSettings(model=name, base_url="http://localhost", api="responses") for name in names]
    async with open_models(tables, None, pathlib.Path()):
        print([name for name in ("openai", "anthropic", "google.genai", "pydantic") if name in sys.modules])
anyio.run(main)
"""
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True) == "[]\n"
