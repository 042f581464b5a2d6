"""What a coding agent prints, sends and is sent may be anything."""

import contextlib
import io
import json

from hypothesis import example, given
from hypothesis import strategies as st

from engine.gateway import apis, replies
from engine.harness import claude_code, codex
from engine.harness.coding_agent import Transcript
from engine.harness.pinned import Pinned
from events.catalog import decode, encode
from events.conversation import Message, TurnTaken
from events.event import Usage

JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


def spoiled(value):
    """The value, with junk in place of a few of its parts."""
    if isinstance(value, dict):
        whole = st.fixed_dictionaries({key: spoiled(inner) for key, inner in value.items()})
    else:
        whole = st.tuples(*map(spoiled, value)).map(list) if isinstance(value, list) else st.just(value)
    return st.sampled_from([whole] * 9 + [JUNK]).flatmap(lambda chosen: chosen)


COMMAND = {"type": "command_execution", "id": "1", "command": "ls", "aggregated_output": "a", "exit_code": 0}
PATCH = {"type": "file_change", "status": "completed", "changes": [{"kind": "add", "path": "a"}]}
PRINTED = [
    {"type": "item.started", "item": COMMAND},
    {"type": "item.completed", "item": COMMAND},
    {"type": "item.completed", "item": PATCH},
    {"type": "turn.failed", "error": {"message": "No."}},
]
CALL = {"type": "function_call", "call_id": "c", "name": "write_stdin", "arguments": '{"session_id": 7}'}
RUNNING = "Wall time: 1\nProcess running with session ID 7\nOutput:\n"
JOBS = {"role": "developer", "content": "<command_sessions>running 7 8</command_sessions>"}
RESULT = {"type": "tool_result", "tool_use_id": "c", "content": [{"text": "a"}], "is_error": True}
SENT = {
    "input": [CALL, {"type": "function_call_output", "call_id": "c", "output": RUNNING}, JOBS],
    "messages": [{"role": "user", "content": [RESULT, {"text": "<task-notification><result>a</result>"}]}],
}
USE = {"type": "tool_use", "id": "c", "name": "Bash", "input": {"timeout": 1}}
REPLY = {"type": "message", "content": [USE, {"type": "text", "text": "a"}], "stop_reason": "tool_use"}
RESPONSE = {"output": [CALL, {"type": "message", "content": [{"text": "a"}]}]}
PROGRAMS = [(codex, apis.RESPONSES), (claude_code, apis.MESSAGES)]


@given(st.lists(st.binary() | st.one_of(*map(spoiled, PRINTED)).map(lambda e: json.dumps(e).encode())))
@example([b"[" * 100_000, json.dumps({"type": "item.completed", "item": PATCH | {"changes": None}}).encode()])
def test_garbage_in_a_transcript_is_passed_over(lines):
    transcript, last = (
        Transcript(),
        {"type": "item.completed", "item": {"type": "agent_message", "text": "End."}},
    )
    with contextlib.redirect_stdout(io.StringIO()) as shown:
        for line in [*lines, json.dumps(last).encode()]:
            transcript.read(line)
    assert shown.getvalue().endswith("] End.\n")


@given(spoiled(SENT))
def test_a_garbled_history_is_refused_or_read_as_text(body):
    for program, api in PROGRAMS:
        try:
            history = api.history(body)
        except replies.MALFORMED:
            continue
        assert program.is_turn({}, body) is False
        assert isinstance(program.await_job(history), dict | None)
        for message in history:
            assert isinstance(program.job_news(message), str | None)
            assert message.role != "tool" or isinstance(program.result(message).output, str)


@given(st.tuples(spoiled(RESPONSE), spoiled(REPLY)))
@example((RESPONSE, REPLY | {"content": [USE | {"id": None}]}))
def test_a_garbled_reply_is_refused_or_makes_a_turn_that_the_log_can_read(bodies):
    for (program, api), body in zip(PROGRAMS, bodies, strict=True):
        try:
            said = api.read(replies.split(json.dumps(body).encode())).message
        except replies.MALFORMED:
            continue
        turn = TurnTaken(
            **{"rollout_id": "r", "attempt": 1, "actor": "agent", "elapsed": 0, "turn": 0, "stop": "done"},
            message=Message("assistant", said.text, calls=tuple(map(program.as_ours, said.calls))),
            prompt_digest="",
            usage=Usage(),
            duration_s=0,
        )
        assert len(decode(encode(turn)).message.calls) == len(said.calls)


def test_a_wait_that_fails_is_not_repeated():
    wait = codex.await_job(apis.RESPONSES.history(SENT))
    assert json.loads(wait["arguments"])["session_id"] == 7
    for output, again in ((RUNNING, True), ("write_stdin failed: Unknown process id 7", False)):
        result = {"type": "function_call_output", "call_id": wait["call_id"], "output": output}
        assert bool(codex.await_job(apis.RESPONSES.history({"input": [JOBS, wait, result]}))) == again


def test_an_item_with_an_id_and_no_type_is_no_call_that_awaits_a_result():
    pinned = Pinned({"input": []}, 0)
    pinned.add_reply([{"call_id": "c"}])
    assert pinned.request({"input": []}, []) == {"input": [{"call_id": "c"}]}


def test_text_that_would_take_hours_to_scan_twice_does_not_hang_the_engine():
    kept = " " * 2_000_000 + "kept"
    printed = Message("tool", f"{kept}\n<system-reminder>a</system-reminder>", native={"failed": False})
    assert claude_code.result(printed).output == kept
    assert claude_code.job_news(Message("user", "<task-notification>" + "<result>" * 500_000 + "a")).endswith(
        "a"
    )
