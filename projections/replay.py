"""A run's timeline, or one rollout's transcript, from the log alone."""

import datetime
import difflib
import itertools
import textwrap
from collections.abc import Iterator

from events.catalog import TYPE_NAMES
from events.conversation import (
    AGENT,
    ConversationEnded,
    ConversationEvent,
    ConversationOpened,
    NoticeGiven,
    ToolReturned,
    TurnTaken,
)
from events.errors import BadInput
from events.event import Event, RolloutEvent
from events.judging import DrawEnded, GroupScored
from events.log.reader import Source
from events.rollout import GroupPlanned, RolloutStarted
from events.run import LogFormatted, QuestionAnswered, RunStarted
from events.task import RubricAdopted, TaskAdded
from events.training import StepTaken

_PAGE = 100_000  # events
_DETAIL = (ConversationOpened, TurnTaken, ToolReturned, NoticeGiven, LogFormatted)


def timeline(source: Source) -> Iterator[str]:
    """A line for each event above the level of turns."""
    kinds = [kind for kind in TYPE_NAMES if kind not in _DETAIL]
    pages = (source.records(*kinds, after=at, last=at + _PAGE) for at in range(0, source.head()[0], _PAGE))
    for seq, time, event in itertools.chain.from_iterable(pages):
        if isinstance(event, ConversationEnded) and event.actor != AGENT:
            continue
        moment = datetime.datetime.fromtimestamp(time, datetime.UTC)
        subject = f"{event.rollout_id}: " if isinstance(event, RolloutEvent) else ""
        gist = " ".join(_gist(event).split())
        yield f"{seq:>7} {moment:%Y-%m-%d %H:%M:%S} {TYPE_NAMES[type(event)]:<18} {subject}{gist}"


def transcript(source: Source, rollout_id: str) -> Iterator[str]:
    """Everything that the agent was told and did, then each draw."""
    if not (events := source.events(RolloutEvent, rollouts=[rollout_id])):
        names = [name for (name,) in source.query("SELECT rollout_id FROM attempts ORDER BY seq").rows]
        near = ", ".join(difflib.get_close_matches(rollout_id, names) or names[:3]) or "none yet"
        raise BadInput(f"The run has no rollout {rollout_id!r}. Some that it has: {near}.")
    for event in events:
        if not isinstance(event, ConversationEvent) or event.actor == AGENT:
            for title, text in _passages(event):
                yield f"── {title}" + (f"\n{textwrap.indent(text.rstrip(), '   ')}" if text else "")
    for reward, advantage in source.query(
        "SELECT reward, advantage FROM credits WHERE rollout_id = ?", rollout_id
    ).rows:
        yield f"── reward {_number(reward)}, advantage {_number(advantage)}"


def _passages(event: Event) -> Iterator[tuple[str, str]]:
    match event:
        case ConversationOpened():
            yield from ((message.role, message.text) for message in event.messages)
        case TurnTaken(message=message):
            if message.reasoning:
                yield f"turn {event.turn}, reasoning", message.reasoning
            yield f"turn {event.turn} at {event.elapsed:.1f} s", message.text
            for position, call in enumerate(message.calls):
                yield f"call {position}", f"{call.name} {call.arguments}"
        case ToolReturned():
            yield f"result {event.position} after {event.duration_s:.2f} s", event.output
        case NoticeGiven():
            yield "notice", event.text
        case DrawEnded(verdict=verdict) if verdict:
            yield _gist(event), verdict.rationale
        case _:
            yield f"{TYPE_NAMES[type(event)].replace('_', ' ')}: {_gist(event)}", ""


def _gist(event: Event) -> str:
    match event:
        case RunStarted(settings=settings):
            return f"{settings.agent.label} on {len(event.tasks)} tasks"
        case TaskAdded():
            return f"{event.task_id}, version {event.version}"
        case RubricAdopted():
            return f"{event.task_id}, for judge {event.judge}"
        case QuestionAnswered():
            return f"{event.usage.role} by {event.usage.model} {event.error or ''}"
        case GroupPlanned():
            return f"{event.group}, {event.size} rollouts"
        case RolloutStarted():
            return f"{event.task_id}, attempt {event.attempt}"
        case ConversationEnded():
            return f"{event.reason} after {event.elapsed:.1f} s {event.detail}"
        case DrawEnded(verdict=verdict):
            result = f"score {verdict.score:.3f}" if verdict else f"failed: {event.error}"
            return f"judge {event.judge}, draw {event.draw}, {result}"
        case GroupScored():
            return f"{event.group}, rewards {' '.join(_number(credit.reward) for credit in event.credits)}"
        case StepTaken():
            return (
                f"step {event.step}, mean reward {_number(event.mean_reward)}, adapter {event.adapter_hash}"
            )
    fields = (name for name in event.__struct_fields__ if name not in RolloutEvent.__struct_fields__)
    return ", ".join(f"{name} {str(getattr(event, name))[:64]}" for name in fields)


def _number(value: float | None) -> str:
    return "none" if value is None else f"{value:.3f}"
