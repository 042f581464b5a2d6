"""Reading what providers send."""

import json

import pytest

from engine.gateway import replies


def stream(*events):
    return replies.split("".join(f"data: {json.dumps(event)}\r\n\r\n" for event in events).encode())


def ended(reason, **usage):
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 10, **usage}}}
    end = {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 5}}
    return replies.messages(stream(start, end))


def test_a_reply_that_fills_the_context_is_cut():
    assert ended("model_context_window_exceeded").stop == "length"


def test_a_compaction_at_the_server_is_billed():
    steps = [{"type": kind, "input_tokens": 1000, "output_tokens": 200} for kind in ("compaction", "message")]
    usage = ended("end_turn", iterations=steps).usage
    assert (usage.input_tokens, usage.output_tokens) == (1010, 205)


@pytest.mark.parametrize("count", [-1, 2**63, 1e300])
def test_a_count_that_the_log_cannot_hold_is_no_count(count):
    with pytest.raises(ValueError, match="no count"):
        ended("end_turn", cache_read_input_tokens=count)


def test_json_that_is_no_response_is_no_empty_turn():
    assert not replies.responses(replies.split(b'{"detail": "Starting up."}')).complete
