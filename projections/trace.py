"""The agent's work as a judge reads it: numbered turns, with no word of which model or harness it was."""

import re
from collections.abc import Iterator

from projections.conversation import Conversation
from projections.rollout import Rollout

_PROGRAMS = r"claude(?:[ _-](?:code|opus|sonnet|haiku))?(?:[ -]\d[\d.-]*\b)?|codex"


def clip(text: str, limit: int) -> str:
    """The head and tail of a text of over `limit` bytes. Bytes bound tokens, which characters do not."""
    if len(data := text.encode()) <= limit:
        return text
    head, tail = (
        part.decode(errors="ignore") for part in (data[: limit // 2], data[len(data) - limit // 2 :])
    )
    return f"{head}\n[{len(text) - len(head) - len(tail)} characters cut]\n{tail}"


def _passages(conversation: Conversation) -> Iterator[tuple[str, str]]:
    """Our own headings, each with the text that is quoted under it."""
    turn = 0
    for message in conversation.messages[len(conversation.opened.messages) :]:
        if message.role != "assistant":
            yield "Result:" if message.role == "tool" else "Notice:", message.text
            continue
        yield f"\n## Turn {turn}", ""
        turn += 1
        if message.reasoning:
            yield "Reasoning:", message.reasoning
        if message.text:
            yield "Said:", message.text
        for call in message.calls:
            yield "Called:", f"{call.name} {call.arguments}"


def _unnamed(text: str, model: str) -> str:
    own = model.rpartition("/")[2]  # with no digit it may be an ordinary word
    names = [re.escape(own)] if re.search(r"\d", own) and len(own) > 3 else []
    return re.sub("|".join([*names, _PROGRAMS]), "agent", text, flags=re.I)


def trace(state: Rollout, limit: int) -> str:
    """At most about `limit` bytes. The longest passages are cut first, and no turn is dropped."""
    if (agent := state.agent) is None:
        return "The agent never started."
    hosts = clip(", ".join(sorted(state.hosts)), 4000) or "none"
    head = (
        f"# Trace\n\n{agent.turns} turns, numbered from 0. The agent used {agent.elapsed:.0f} of "
        f"{agent.opened.limits.seconds:.0f} seconds, and the rollout ended with: {agent.end_reason}.\n"
        f"Hosts that it contacted: {hosts}.\nLines that start with > are quoted from the rollout.\n"
    )
    # Every line is quoted, so that nothing the agent wrote can pass for a heading of ours.
    passages = [
        (title, "\n".join(f"> {line}" for line in _unnamed(text, agent.model).splitlines()))
        for title, text in _passages(agent)
    ]
    each = max(limit, 1)
    while True:
        lines = [
            f"{title}\n{_requote(clip(text, each))}" if text else title
            for title, text in passages
            if each >= 20 or title.startswith("\n##")
        ]
        if len((whole := head + "\n".join(lines) + "\n").encode()) <= limit or each < 20:
            return whole
        each = each * 3 // 4


def _requote(text: str) -> str:
    return "\n".join(line if line.startswith("> ") else f"> {line}" for line in text.split("\n"))
