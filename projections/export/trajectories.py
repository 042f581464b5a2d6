"""Each rollout that has ended, as one line of chat-format JSON."""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from events.catalog import decode
from events.conversation import AGENT, ConversationEvent, Message
from events.errors import BadInput
from events.log.reader import Source
from projections import conversation
from projections.terminal import as_json

Row = dict[str, Any]
_SQL = Path(__file__).with_suffix(".sql")
_AT_ONCE = 8192  # events


def write_trajectories(source: Source, path: Path, rollout: str | None) -> str:
    rows = source.query(_SQL.read_text("utf-8"), rollout).dicts()
    if not rows:
        raise BadInput("No such rollout has ended yet, so there is no trajectory to export.")
    # `datasets` takes the columns' types from the first lines, so these must show a value in each.
    leaders = {
        next((at for at, row in enumerate(rows) if row[name] not in (None, [])), 0) for name in rows[0]
    }
    rows = [row for at, row in sorted(enumerate(rows), key=lambda pair: pair[0] not in leaders)]
    with path.open("x", encoding="utf-8", newline="\n") as file:
        for row, messages in _conversations(source, rows):
            line = {name: value for name, value in row.items() if not name.startswith("_")}
            line["messages"] = [_chat(message) for message in messages]
            # Some readers also end a line at these two.
            file.write(as_json(line).replace("\u2028", "\\u2028").replace("\u2029", "\\u2029") + "\n")
    return f"{len(rows):,} trajectories."


def _conversations(source: Source, rows: list[Row]) -> Iterator[tuple[Row, tuple[Message, ...]]]:
    """Token ids take far more memory once decoded, so that is done for one rollout at a time."""
    totals = itertools.accumulate(row["_events"] for row in rows)
    for _, batch in itertools.groupby(zip(totals, rows, strict=True), lambda pair: pair[0] // _AT_ONCE):
        stored = _stored(source, some := [row for _, row in batch])
        for row in some:
            events = map(decode, stored.pop((row["rollout_id"], row["attempt"])))
            state = conversation.fold(event for event in events if isinstance(event, ConversationEvent))
            yield row, state.messages if state else ()


def _stored(source: Source, rows: list[Row]) -> dict[tuple[str, int], list[str]]:
    """The agent's events, by rollout and attempt."""
    events = defaultdict(list)
    for rollout_id, attempt, data in source.query(
        "SELECT rollout_id, attempt, data FROM events "
        "WHERE seq BETWEEN ? AND ? AND actor = ? AND rollout_id IN ? ORDER BY seq",
        min(row["_first"] for row in rows),
        max(row["_last"] for row in rows),
        AGENT,
        [row["rollout_id"] for row in rows],
    ).rows:
        events[rollout_id, attempt].append(data)
    return events


def _chat(message: Message) -> dict[str, Any]:
    """Every message has every key, since a column of Arrow has one shape."""
    return {
        "role": message.role,
        "content": message.text,
        "reasoning_content": message.reasoning,
        "tool_calls": [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in message.calls
        ],
        "tool_call_id": message.call_id,
    }
