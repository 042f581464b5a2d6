"""A conversation's state, and what it calls for next. The live run, a resume and the audit share both."""

import hashlib
from collections.abc import Iterable, Sequence

import msgspec
from msgspec.structs import replace

from events.conversation import (
    ConversationEnded,
    ConversationEvent,
    ConversationOpened,
    EndReason,
    Message,
    NoticeGiven,
    Stop,
    Tokens,
    ToolCall,
    ToolReturned,
    TurnTaken,
)

REPAIRS = 3  # how often a missing or invalid answer is sent back


class Conversation(msgspec.Struct, frozen=True):
    opened: ConversationOpened
    messages: tuple[Message, ...]
    elapsed: float = 0.0
    turn_tokens: tuple[int, ...] = ()  # how many each turn sampled
    context_used: int = 0  # tokens, up to the end of the last turn
    stop: Stop = "done"
    calls: tuple[ToolCall, ...] = ()  # of the last turn, until all have a result
    results: dict[int, Message] = {}  # by position, held back so that they join in call order
    has_jobs: bool = False
    misses: int = 0  # turns that owed an answer and gave none
    answer: str | None = None  # the arguments of the accepted call of the answer tool
    digest: str = ""
    digested: int = 0  # how many messages `digest` covers
    end_reason: EndReason | None = None
    end_detail: str = ""
    model: str = ""  # that took the last turn

    @property
    def turns(self) -> int:
        return len(self.turn_tokens)

    @property
    def tokens(self) -> tuple[Tokens, ...]:
        return tuple(message.tokens for message in self.messages if message.tokens)


class Sample(msgspec.Struct, frozen=True):
    max_tokens: int


class CallTools(msgspec.Struct, frozen=True):
    calls: dict[int, ToolCall]  # by position


class AwaitJob(msgspec.Struct, frozen=True):
    """Wake the model when a job ends; with no job left, it has finished."""


class Remind(msgspec.Struct, frozen=True):
    """Tell the model that it owes an answer."""


class End(msgspec.Struct, frozen=True):
    reason: EndReason
    detail: str = ""


Action = Sample | CallTools | AwaitJob | Remind | End


def next_action(state: Conversation) -> Action | None:
    limits = state.opened.limits
    room = limits.context_tokens - state.context_used
    silent = state.messages[-1].role == "assistant" and not state.calls
    if state.end_reason:
        return None
    if state.stop == "refused":
        return End("refused")
    if state.stop == "length":
        cut_by_context = room <= 0 and state.turn_tokens[-1] < limits.turn_tokens
        return End("context_overflow" if cut_by_context else "turn_too_long")
    if state.calls:
        return CallTools({at: call for at, call in enumerate(state.calls) if at not in state.results})
    if state.answer is not None:
        return End("finished")
    if state.elapsed >= limits.seconds:
        return End("time_limit")
    if state.misses > REPAIRS:
        return End("turn_limit", f"it gave no valid answer in {state.misses} tries")
    if silent and not (state.has_jobs or state.opened.answer_tool):
        return End("finished")
    if silent:
        return Remind() if state.opened.answer_tool else AwaitJob()
    if limits.turns is not None and state.turns >= limits.turns:
        return End("turn_limit")
    return Sample(min(limits.turn_tokens, room)) if room > 0 else End("context_overflow")


def evolve(state: Conversation | None, event: ConversationEvent) -> Conversation:
    if isinstance(event, ConversationOpened):
        return Conversation(event, event.messages)
    if state is None:
        raise ValueError(f"the conversation of {event.actor} was never opened")
    match event:
        case TurnTaken():
            return _after_turn(_with_results(state), event)
        case ToolReturned():
            return _after_result(state, event)
        case NoticeGiven():
            state = _with_results(state)
            return replace(
                state, messages=(*state.messages, Message("user", event.text)), elapsed=event.elapsed
            )
        case ConversationEnded():
            return replace(
                _with_results(state), end_reason=event.reason, end_detail=event.detail, elapsed=event.elapsed
            )
    return state


def fold(events: Iterable[ConversationEvent]) -> Conversation | None:
    state = None
    for event in events:
        state = evolve(state, event)
    return state


def prompt_digest(state: Conversation, added_ids: Sequence[int]) -> str:
    """A running digest of the next prompt: all the messages, and the ids of a trainable policy."""
    state = _with_results(state)
    added = msgspec.msgpack.encode((state.digest, state.messages[state.digested :], added_ids))
    return hashlib.sha256(added).hexdigest()[:32]


def _after_turn(state: Conversation, event: TurnTaken) -> Conversation:
    message, usage = event.message, event.usage
    sampled = len(message.tokens.sampled) if message.tokens else usage.output_tokens
    return replace(
        state,
        messages=(*state.messages, message),
        elapsed=event.elapsed,
        turn_tokens=(*state.turn_tokens, sampled),
        context_used=usage.input_tokens + sampled,
        stop="length" if sampled > state.opened.limits.turn_tokens else event.stop,
        calls=message.calls,
        misses=state.misses + (state.opened.answer_tool is not None and not message.calls),
        digest=event.prompt_digest,
        digested=len(state.messages),
        model=usage.model,
    )


def _after_result(state: Conversation, event: ToolReturned) -> Conversation:
    if event.turn != state.turns - 1 or not 0 <= event.position < len(state.calls):
        raise ValueError(f"turn {event.turn} has no open call at position {event.position}")
    call = state.calls[event.position]
    answers = call.name == state.opened.answer_tool and state.answer is None
    state = replace(
        state,
        results=state.results
        | {event.position: Message("tool", event.output, event.images, call_id=call.id)},
        elapsed=event.elapsed,
        has_jobs=state.has_jobs or event.started_job,
        misses=state.misses + (answers and not event.ok),
        answer=call.arguments if answers and event.ok else state.answer,
    )
    return _with_results(state) if len(state.results) == len(state.calls) else state


def _with_results(state: Conversation) -> Conversation:
    if not state.calls:
        return state
    results = (state.results[position] for position in sorted(state.results))
    return replace(state, messages=(*state.messages, *results), calls=(), results={})
