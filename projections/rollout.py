"""A rollout's state in its last attempt: its conversations, its snapshot and its draws."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from events.conversation import AGENT, ConversationEvent
from events.event import Event, RolloutEvent
from events.gateway import HostContacted
from events.judging import MAIN, DrawEnded, Verdict
from events.rollout import AttemptLost, RolloutStarted, WorkspaceSaved
from projections import conversation
from projections.conversation import Conversation
from projections.rewards import Outcome


class Rollout(msgspec.Struct, frozen=True):
    started: RolloutStarted
    conversations: dict[str, Conversation] = {}  # by actor
    hosts: frozenset[str] = frozenset()  # that the agent reached through the proxy
    lost: bool = False
    workspace: WorkspaceSaved | None = None
    draws: tuple[DrawEnded, ...] = ()

    @property
    def agent(self) -> Conversation | None:
        return self.conversations.get(AGENT)

    def tries(self, judge: str, draw: int) -> list[DrawEnded]:
        return [ended for ended in self.draws if (ended.judge, ended.draw) == (judge, draw)]

    def verdicts(self, judge: str = MAIN) -> tuple[Verdict, ...]:
        last = {ended.draw: ended.verdict for ended in self.draws if ended.judge == judge}
        return tuple(verdict for _, verdict in sorted(last.items()) if verdict)

    @property
    def outcome(self) -> Outcome:
        return Outcome(self.started.rollout_id, self.agent.turn_tokens if self.agent else (), self.verdicts())


def evolve(state: Rollout | None, event: RolloutEvent) -> Rollout:
    if isinstance(event, RolloutStarted):
        return Rollout(event)
    if state is None:
        raise ValueError(f"rollout {event.rollout_id} was never started")
    if event.attempt != state.started.attempt:
        return state
    match event:
        case ConversationEvent(actor=actor):
            evolved = conversation.evolve(state.conversations.get(actor), event)
            return replace(state, conversations=state.conversations | {actor: evolved})
        case HostContacted(actor=actor, allowed=True) if actor == AGENT:
            return replace(state, hosts=state.hosts | {event.host})
        case AttemptLost():
            return replace(state, lost=True)
        case WorkspaceSaved():
            return replace(state, workspace=event)
        case DrawEnded():
            return replace(state, draws=(*state.draws, event))
    return state


def fold(events: Iterable[Event]) -> dict[str, Rollout]:
    """The rollouts that these events tell of, by id."""
    states: dict[str, Rollout] = {}
    for event in events:
        if isinstance(event, RolloutEvent):
            states[event.rollout_id] = evolve(states.get(event.rollout_id), event)
    return states
