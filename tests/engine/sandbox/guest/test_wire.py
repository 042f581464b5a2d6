import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from engine.sandbox.guest.output import Clip
from engine.sandbox.guest.wire import REPLIES, REQUESTS, Frames, pack


def pieces(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


@given(
    st.lists(st.tuples(st.tuples(st.just("exit"), st.text(), st.integers()).map(list), st.binary())),
    st.integers(1, 50),
)
def test_frames_survive_any_cutting(sent, size):
    frames, data = Frames(REPLIES), b"".join(pack(*frame) for frame in sent)
    assert [frame for piece in pieces(data, size) for frame in frames.feed(piece)] == sent


@pytest.mark.parametrize(
    "head",
    [
        *(b"", b"[]", b"{}", b"7", b'"hold"', b"[[]]", b"\xff", b"[" * 5000),
        *(b'["failed"]', b'["hello", 1, 2]', b'["release", NaN]', b'["release", Infinity]', b'["_run"]'),
        *(b'["release", 1e999]', b'["result", "id", true, -1e999, false, false, 0]'),
    ],
    ids=lambda head: repr(head[:20]),
)
def test_a_frame_of_no_known_shape_is_refused(head):
    with pytest.raises(ValueError):
        list(Frames(REQUESTS | REPLIES).feed(struct.pack("!II", len(head), 0) + head))


@given(st.text("abc"), st.integers(1, 9))
def test_a_clip_is_the_whole_output_or_its_head_and_tail(text, size):
    clip = Clip(8)
    for piece in pieces(text.encode(), size):
        clip.add(piece)
    cut = f"{text[:4]}\n[... {len(text) - 8} bytes left out ...]\n{text[-4:]}"
    assert clip.text() == (text if len(text) <= 8 else cut)
