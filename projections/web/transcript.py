"""A conversation's events, arranged turn by turn for reading."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from events.conversation import (
    ConversationEnded,
    ConversationOpened,
    Message,
    NoticeGiven,
    ToolCall,
    ToolReturned,
    TurnTaken,
)
from events.event import Event
from events.gateway import HostContacted, ModelCalled, RequestRefused
from events.log.reader import Record

_MAIN_ARGUMENTS = ("command", "cmd", "input", "file_path", "dir_path", "pattern", "path")


@dataclass
class Call:
    name: str
    main: str  # the command, the patch or the path
    options: str
    result: Record[ToolReturned] | None = None


class InnerStep(NamedTuple):
    """One reply of the coding agent, or of a subagent, with what it had just heard."""

    seq: int
    called: ModelCalled
    calls: list[Call]


@dataclass
class Turn:
    seq: int
    taken: TurnTaken
    calls: list[Call]
    weight: float | None
    shade: int  # from 0 to 10, by its weight
    notices: list[str] = field(default_factory=list)


@dataclass
class Transcript:
    opening: tuple[Message, ...] = ()
    turns: list[Turn] = field(default_factory=list)
    ended: ConversationEnded | None = None
    inner: dict[int, dict[str, list[InnerStep]]] = field(default_factory=dict)  # by turn and thread
    hosts: list[HostContacted] = field(default_factory=list)
    refusals: list[RequestRefused] = field(default_factory=list)


def transcript(records: Sequence[Record[Event]], actor: str, weights: Sequence[float] = ()) -> Transcript:
    told, scale = Transcript(), max([*weights, 2.0])  # so that uniform credit is a middle shade
    for record in records:
        if getattr(record.event, "actor", None) != actor:
            continue
        match event := record.event:
            case ConversationOpened():
                told.opening = event.messages
            case TurnTaken():
                weight = weights[event.turn] if event.turn < len(weights) else None
                calls = [_call(call) for call in event.message.calls]
                told.turns.append(Turn(record.seq, event, calls, weight, round(10 * (weight or 0) / scale)))
            case ToolReturned():
                told.turns[event.turn].calls[event.position].result = Record(record.seq, record.time, event)
            case NoticeGiven() if told.turns:
                told.turns[-1].notices.append(event.text)
            case ConversationEnded():
                told.ended = event
            case ModelCalled(reply=reply) if reply:
                threads = told.inner.setdefault(min(event.turn, len(told.turns) - 1), {})
                step = InnerStep(record.seq, event, [_call(call) for call in reply.calls])
                threads.setdefault(event.thread, []).append(step)
            case HostContacted():
                told.hosts.append(event)
            case RequestRefused():
                told.refusals.append(event)
    return told


def _call(call: ToolCall) -> Call:
    try:
        arguments = json.loads(call.arguments)
        name = next(name for name in _MAIN_ARGUMENTS if isinstance(arguments.get(name), str))
        main = arguments.pop(name)
        return Call(call.name, main, ", ".join(f"{key}: {value}" for key, value in arguments.items()))
    except (ValueError, AttributeError, StopIteration, RecursionError):
        return Call(call.name, call.arguments, "")
