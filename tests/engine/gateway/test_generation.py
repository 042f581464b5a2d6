"""The model routes."""

import asyncio
import json
import threading
from unittest.mock import AsyncMock

import anyio
import pytest

from engine.gateway.exchange import LARGEST_BODY
from engine.gateway.gate import CODER, HARNESS
from engine.models.seam import ContextOverflow
from events.errors import Stopped
from events.gateway import HostContacted, ModelCalled, RequestRefused
from events.run import ReplyDiscarded
from events.settings import CodingAgentSettings
from tests.engine.gateway.rig import Host, inside
from tests.scripted import say, shell, turns

pytestmark = pytest.mark.anyio
KEY = "real-key-0123456789"
GEMINI = "/v1beta/models/m:generateContent"
RESPONSE = {"output": [], "usage": {"input_tokens": 100, "output_tokens": 20}}
RESPONSE["usage"]["input_tokens_details"] = {"cached_tokens": 40}
CHAT = {"prompt_tokens": 100, "completion_tokens": 20, "prompt_tokens_details": {"cached_tokens": 40}}
MESSAGE = {"type": "message", "content": [{"type": "text", "text": "Hello."}], "stop_reason": "end_turn"}
MESSAGE["usage"] = {"input_tokens": 60, "cache_read_input_tokens": 40, "output_tokens": 20}
CONTENT = {"candidates": [{"content": {"parts": [{"text": "Hello."}]}}]}
COUNTS = {"promptTokenCount": 100, "cachedContentTokenCount": 40, "candidatesTokenCount": 5}
COUNTS["thoughtsTokenCount"] = 15
WHOLE = {
    "/v1/responses": RESPONSE,
    "/v1/chat/completions": {"choices": [{"message": {"content": "Hello."}}], "usage": CHAT},
    "/v1/messages": MESSAGE,
    GEMINI: CONTENT | {"usageMetadata": COUNTS},
}
STREAMS = {
    "/v1/responses": [{"type": "response.created"}, {"type": "response.completed", "response": RESPONSE}],
    "/v1/chat/completions": [{"choices": [{"delta": {"content": "Hi"}}]}, {"choices": [], "usage": CHAT}],
    "/v1/messages": [
        {"type": "message_start", "message": {"usage": MESSAGE["usage"] | {"output_tokens": 1}}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 20}},
    ],
    "/v1beta/models/m:streamGenerateContent?alt=sse": [CONTENT, WHOLE[GEMINI]],
}


@pytest.fixture
def provider(monkeypatch):
    for name in ("OPENAI", "ANTHROPIC", "GEMINI"):
        monkeypatch.setenv(f"{name}_API_KEY", KEY)
    monkeypatch.delenv("GOOGLE_API_KEY", raising=False)
    with Host(lambda request: (200, WHOLE.get(request.path, WHOLE[GEMINI]))) as host:
        host.models = [{"model": f"{name}/m", "base_url": host.url} for name in ("anthropic", "google")]
        host.models.append({"model": "openai/m", "base_url": f"{host.url}/v1"})
        yield host


def picture(mebibytes):
    return "data:image/png;base64," + "Ab+/" * (mebibytes << 18)


async def billed(box):
    usages = [event.usage for event in await box.log.events(ModelCalled)]
    return [(used.role, used.input_tokens, used.cache_read_tokens, used.output_tokens) for used in usages]


@pytest.mark.parametrize("path", WHOLE)
async def test_the_token_is_swapped_for_the_key_and_the_request_is_billed(tmp_path, provider, path):
    async with inside(tmp_path, models=provider.models) as box:
        assert (await box.post(path, model="m")).json() == WHOLE[path]
        assert await billed(box) == [("experiments", 100, 40, 20)]
    headers = str(provider.requests[0].headers)
    assert KEY in headers and box.token not in headers


@pytest.mark.parametrize("path", STREAMS)
async def test_a_stream_arrives_as_it_is_made(tmp_path, provider, path):
    (first, last), seen = STREAMS[path], threading.Event()
    provider.respond = lambda _: (200, first, seen, last)
    async with inside(tmp_path, models=provider.models) as box:
        events, asked = [], {"json": {"model": "m", "stream": True}, "headers": {"x-api-key": box.token}}
        async with box.client.stream("POST", path, **asked) as response:
            with anyio.fail_after(60):
                async for line in response.aiter_lines():
                    events += [json.loads(line[6:])] if line.startswith("data: ") else []
                    seen.set()
        assert events == ([first] if "chat" in path else [first, last])
        assert await billed(box) == [("experiments", 100, 40, 20)]


async def test_a_chat_stream_that_asks_for_its_usage_gets_it(tmp_path, provider):
    provider.respond = lambda asked: (200, *STREAMS[asked.path])
    async with inside(tmp_path, models=provider.models) as box:
        options = {"include_usage": True, "include_obfuscation": False}
        assert json.dumps(CHAT) in (await box.chat(stream=True, stream_options=options)).text


async def test_hanging_up_does_not_escape_the_bill(tmp_path, provider):
    (first, last), gone = STREAMS["/v1/responses"], threading.Event()
    provider.respond = lambda _: (200, first, gone, *[first] * 50, last)
    async with inside(tmp_path, models=provider.models) as box:
        asked = {"json": {"model": "m", "stream": True}, "headers": {"x-api-key": box.token}}
        async with box.client.stream("POST", "/v1/responses", **asked):
            pass
        gone.set()
        while box.gate.requests:
            await anyio.sleep(0.01)
        assert await billed(box) == [("experiments", 100, 40, 20)]


async def test_a_token_dies_with_its_rollout_and_a_request_in_flight_is_billed(tmp_path, provider):
    never = threading.Event()
    provider.respond = lambda _: (200, *STREAMS["/v1/responses"][:1] * 5, never)
    async with inside(tmp_path, admit=False, models=provider.models) as box:
        async with box.gateway.admit(box.gate, box.deadlines):
            for forged in ("x", "é-é-é".encode(), box.token[:-1], box.token.replace("commands", HARNESS)):
                assert (await box.chat(token=forged)).status_code == 401
            assert (await box.chat(token=box.gate.token(CODER))).status_code == 403
            body = {"model": "m", "stream": True, "input": ["word " * 800, {"image_url": picture(1)}]}
            asked = {"json": body, "headers": {"x-api-key": box.token}}
            async with box.client.stream("POST", "/v1/responses", **asked) as response:
                await anext(response.aiter_raw())
        assert (await box.chat()).status_code == 401
        (event,) = await box.log.events(ModelCalled)
        assert event.estimated and event.usage.output_tokens > 0 and 1000 < event.usage.input_tokens < 1100
    never.set()


WEB = [
    ("/v1/responses", {"tools": [{"type": "web_search"}]}),
    ("/v1/responses", {"tools": [{"type": "namespace", "tools": [{"type": "web_search_preview"}]}]}),
    ("/v1/responses", {"input": [{"type": "additional_tools", "tools": [{"type": "web_search"}]}]}),
    ("/v1/responses", {"input": [{"content": [{"type": "input_file", "file_url": "https://a.example"}]}]}),
    ("/v1/chat/completions", {"web_search_options": {}}),
    ("/v1/chat/completions", {"messages": [{"content": [{"image_url": {"url": "https://a.example"}}]}]}),
    ("/v1/messages", {"tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]}),
    ("/v1/messages", {"messages": [{"content": [{"source": {"type": "url", "url": "https://a.example"}}]}]}),
    (GEMINI, {"tools": [{"googleSearch": {}}]}),
    (GEMINI, {"tools": {"function_declarations": [], "url_context": {}}}),
    (GEMINI, {"contents": [{"parts": [{"file_data": {"file_uri": "https://a.example"}}]}]}),
]
NEVER = [
    ("/v1/files", {}),
    ("/v1/responses/../files", {}),
    ("/v1/messages/batches", {}),
    ("/v1/fine_tuning/jobs", {}),
    ("/v1/responses", {"model": "dearer"}),
    ("/v1/responses", {"model": ["m"]}),
    ("/v1beta/models/dearer:generateContent", {}),
    ("/v1/responses", {"tools": [{"type": "mcp"}]}),
    ("/v1/responses", {"tools": [{"type": "file_search"}]}),
    ("/v1/responses", {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
    ("/v1/responses", {"background": True}),
    ("/v1/responses", {"prompt": {"id": "stored"}}),
    ("/v1/responses", {"input": [{"content": [{"type": "input_file", "file_id": "file-1"}]}]}),
    ("/v1/messages", {"mcp_servers": [{"name": "a"}]}),
    ("/v1/messages", {"tools": [{"type": "code_execution_20250825"}]}),
    (GEMINI, {"tools": [{"codeExecution": {}}]}),
    ("/v1/responses", {"service_tier": "priority"}),
    ("/v1/messages", {"speed": "fast"}),
]


@pytest.mark.parametrize("sandbox", [{}, {"network": "none", "hosted_tools": True}])
async def test_web_tools_files_and_other_models_never_get_past_unasked(tmp_path, provider, sandbox):
    async with inside(tmp_path, models=provider.models, **sandbox) as box:
        for path, body in WEB + NEVER:
            assert (await box.post(path, **{"model": "m"} | body)).status_code == 403, (path, body)
        assert "/v1/files" in [event.path for event in await box.log.events(RequestRefused)]
    assert not provider.requests


async def test_web_tools_pass_when_asked_for_and_are_listed_with_the_hosts(tmp_path, provider):
    async with inside(tmp_path, models=provider.models, hosted_tools=True) as box:
        for cases, status in ((WEB, 200), (NEVER, 403)):
            for path, body in cases:
                assert (await box.post(path, **{"model": "m"} | body)).status_code == status, (path, body)
        assert [event.host for event in await box.log.events(HostContacted)] == ["(a provider's web tools)"]


async def test_the_sandboxs_own_tools_pass_whatever_words_they_hold(tmp_path, provider):
    schema = {"properties": {"url": "x", "tools": [{"type": "web_search"}], "file_id": {"type": "string"}}}
    call = {"type": "tool_use", "input": {"url": "https://a.example"}}
    async with inside(tmp_path, models=provider.models) as box:
        for path, body in [
            ("/v1/responses", {"tools": [{"type": "function", "name": "web_search", "parameters": schema}]}),
            ("/v1/messages", {"service_tier": "standard_only"}),
            ("/v1/responses", {"input": [{"content": [{"image_url": "data:image/png;base64,AA"}]}]}),
            ("/v1/messages", {"tools": [{"input_schema": schema}], "messages": [{"content": [call]}]}),
            (GEMINI, {"tools": [{"functionDeclarations": [{"parameters": schema}]}]}),
        ]:
            assert (await box.post(path, model="m", **body)).status_code == 200, body
        for junk in (b"", b"[]", b"\xff", b"[" * 100_000):
            response = await box.client.post("/v1/messages", content=junk, headers={"x-api-key": box.token})
            assert response.status_code == 400


async def test_half_a_surrogate_pair_in_a_step_is_logged_as_a_replacement_character(tmp_path, provider):
    said = {"type": "message", "content": [{"text": "cut \ud83d"}]}
    provider.respond = lambda _: (200, RESPONSE | {"output": [said]})
    async with inside(tmp_path) as box:
        box.gate.coding_agent = CodingAgentSettings(**provider.models[-1])
        body = json.dumps({"model": "m", "input": "cut \ud83d"})
        await box.client.post("/v1/responses", content=body, headers={"x-api-key": box.gate.token(CODER)})
        (event,) = await box.log.events(ModelCalled)
    assert event.heard[0].text == event.reply.text == "cut \ufffd"


async def test_sixty_large_images_pass_and_a_request_past_the_limit_is_refused_unread(tmp_path, provider):
    async with inside(tmp_path, models=provider.models) as box:
        images = [{"image_url": picture(1)}] * 60
        assert (await box.post("/v1/responses", model="m", input=images)).status_code == 200
        token, driver = box.gate.token(HARNESS), AsyncMock()
        box.gate.harness = None, driver
        async with box.gate.bodies.hold(1):  # it does not wait for other requests to end
            reader, writer = await asyncio.open_unix_connection(box.address)
            head = f"x-api-key: {token}\r\nexpect: 100-continue\r\ncontent-length: {LARGEST_BODY + 1}"
            writer.write(f"POST /v1/responses HTTP/1.1\r\nhost: a\r\n{head}\r\n\r\n".encode())
            writer.write_eof()
            with anyio.fail_after(60):
                answer = await reader.read()
            writer.close()
    assert answer.startswith(b"HTTP/1.1 413") and b"128 MiB at most" in answer
    assert isinstance(driver.rejected.call_args.args[0], ContextOverflow)


async def test_requests_in_parallel_cannot_overdraw_the_budget(tmp_path, provider):
    def spend_all(request):
        most = request.body["max_tokens"] * request.body["n"]
        return 200, {"choices": [{}], "usage": {"completion_tokens": most}}

    provider.respond = spend_all
    async with inside(tmp_path, models=provider.models, budget_tokens=1000) as box:
        answers = await asyncio.gather(*(box.chat(max_tokens=150, n=2) for _ in range(12)))
        assert sorted(used for *_, used in await billed(box)) == [100, 300, 300, 300]
    assert sum("is used up" in answer.text for answer in answers) == 8


async def test_an_outage_is_waited_out_with_the_clock_and_the_deadlines_stopped(tmp_path, provider):
    async with inside(tmp_path, models=provider.models) as box:
        failures, clock = [503, 429, 529, 500], box.gate.actor.clock

        def respond(request):
            if failures:
                clock.charge(100)  # as if it had hung that long
                return failures.pop(), {}
            return 200, WHOLE[request.path]

        provider.respond = respond
        asking = asyncio.ensure_future(box.chat())
        while not box.deadlines.held:
            await anyio.sleep(0.01)
        assert (await asking).status_code == 200
        assert clock.elapsed < 100 and not box.deadlines.held


@pytest.mark.parametrize(
    ("status", "error", "named"),
    [
        (401, f"Incorrect key {KEY}", "OPENAI_API_KEY"),
        (404, "model_not_found", "`model`"),
        (429, "insufficient_quota", "credit"),
    ],
)
async def test_a_wrong_key_or_model_or_no_credit_stops_the_run(tmp_path, provider, status, error, named):
    provider.respond = lambda _: (status, {"error": error})
    with pytest.raises(Stopped, match=named) as stopped:
        async with inside(tmp_path, models=provider.models) as box:
            await box.chat()
    assert KEY not in str(stopped.value)


async def test_a_request_that_breaks_a_healthy_server_does_not_stop_the_clock(tmp_path, provider):
    respond, failures, held = provider.respond, [(500, {"error": "Broken."})] * 2, []
    provider.respond = lambda request: (
        failures.pop() if failures and b"Say OK." not in request.data else respond(request)
    )
    async with inside(tmp_path, models=provider.models) as box:
        box.deadlines.hold = lambda: held.append(len(failures))
        assert (await box.chat()).status_code == 200
    assert not failures and held == [2]  # only for its place in the queue


async def test_a_request_worded_to_fail_like_a_wrong_key_cannot_stop_the_run(tmp_path, provider):
    good = provider.respond
    provider.respond = lambda r: (
        (r.body["fail"], f"insufficient_quota {KEY}".encode()) if "fail" in r.body else good(r)
    )
    async with inside(tmp_path, models=provider.models) as box:
        for status in (400, 403, 404):
            answer = await box.chat(fail=status)
            assert (answer.status_code, answer.text) == (status, "insufficient_quota [key]")
        trials = [event.usage for event in await box.log.events(ReplyDiscarded)]
    assert [(usage.role, usage.output_tokens) for usage in trials] == [("discarded", 20)] * 3


@pytest.mark.parametrize(
    ("path", "error", "tries"),
    [
        ("/v1/messages", {"error": {"type": "timeout_error"}}, 2),
        ("/v1/messages", {"error": {"type": "invalid_request_error", "message": "Tool unavailable."}}, 1),
        ("/v1/responses", {"code": "slow_down"}, 2),
        ("/v1/responses", {"error": {"code": "invalid_image", "message": "An internal table is broken."}}, 1),
    ],
)
async def test_an_error_in_a_stream_is_retried_by_its_code_not_prose(tmp_path, provider, path, error, tries):
    answers = [STREAMS[path], [{"type": "error"} | error]]
    provider.respond = lambda asked: (200, *(answers.pop() if asked.body.get("stream") else [WHOLE[path]]))
    async with inside(tmp_path) as box:
        box.gate.coding_agent = CodingAgentSettings(**provider.models[0 if "messages" in path else -1])
        await box.post(path, box.gate.token(CODER), model="m", stream=True)
    assert len(answers) == 2 - tries


async def test_writes_to_the_one_hour_cache_cost_twice_the_input_price(tmp_path, provider):
    usage = {"cache_creation_input_tokens": 3000, "cache_creation": {"ephemeral_1h_input_tokens": 1000}}
    provider.respond = lambda _: (200, MESSAGE | {"usage": usage})
    models = [{"model": "anthropic/claude-haiku-4-5", "base_url": provider.url}]  # $1 for a million
    async with inside(tmp_path, models=models) as box:
        await box.post("/v1/messages", model="claude-haiku-4-5")
        (event,) = await box.log.events(ModelCalled)
    assert event.usage.cost_usd == pytest.approx((2000 * 1.25 + 1000 * 2) / 1e6)


async def test_the_cost_cap_holds_behind_the_gateway(tmp_path, provider):
    models = [{"model": "openai/gpt-5.5", "base_url": f"{provider.url}/v1"}]
    with pytest.raises(Stopped, match="max_cost_usd"):
        async with inside(tmp_path, cap=1e-6, models=models) as box:
            for _ in range(3):
                await box.chat(model="gpt-5.5")
    assert len(provider.requests) == 1


def test_experiments_reach_all_three_providers_through_the_sdks_usual_variables(lab, provider):
    program = """
import anthropic, openai
from google import genai
asked = dict(model="m", messages=[{"role": "user", "content": "Hi."}])
print(openai.OpenAI().chat.completions.create(**asked).choices[0].message.content)
print(anthropic.Anthropic().messages.create(**asked, max_tokens=99).content[0].text)
with genai.Client() as google:
    print(google.models.generate_content(model="m", contents="Hi.").text)
"""
    lab.server.scripts["agent"] = turns(say("", shell(f"python - <<'END'{program}END")))
    tables = ", ".join("{{model = '{model}', base_url = '{base_url}'}}".format(**m) for m in provider.models)
    lab.run(f"sandbox.models=[{tables}]", "judge.draws=0")
    assert lab.column("SELECT output FROM tool_calls")[0].count("Hello.") == 3
    assert lab.sql("SELECT requests, output_tokens FROM costs WHERE role = 'experiments'") == [(3, 60)]
    assert "`m` (anthropic)" in lab.server.asked("agent")[0].text
