"""Folds the log again, and compares each logged decision with what its projection gives."""

from collections.abc import Iterator

import msgspec
from msgspec.structs import replace

from events.conversation import AGENT, ConversationEnded, TurnTaken
from events.event import Event, RolloutEvent
from events.judging import MAIN, DrawEnded, GroupScored
from events.rollout import GroupPlanned, RolloutStarted
from events.run import RunFinished
from events.settings import JudgeSettings
from events.training import BatchClosed, StepSkipped, StepTaken
from projections import batch, rollout
from projections.conversation import prompt_digest
from projections.ledger import KINDS, Ledger
from projections.rewards import score_group
from projections.rollout import Rollout
from projections.stages import settings_at
from projections.verdict import parse_verdict, verdict_of


class DecisionCheck:
    """Keeps the last turn and the packed ids of open conversations: its memory follows what is in flight."""

    def __init__(self) -> None:
        self.ledger = Ledger()
        self._rollouts: dict[str, Rollout] = {}
        self._packed: dict[str, list[msgspec.Raw]] = {}  # the agent's earlier turns, at a seventh of the size
        self._tokens: dict[str, str] = {}
        self._groups: dict[str, GroupScored] = {}  # of batches that wait for their step
        self._judges: dict[tuple[int, int | None], JudgeSettings] = {}  # by start and step
        self._batch: list[GroupPlanned] = []

    def check(self, event: Event) -> list[str]:
        if isinstance(event, RolloutEvent):
            return self._in_rollout(event)
        problems = list(self._above_rollouts(event))
        if isinstance(event, KINDS):
            self.ledger.apply(event)
        return problems

    def _in_rollout(self, event: RolloutEvent) -> list[str]:
        before = self._rollouts.get(event.rollout_id)
        state = rollout.evolve(before, event)
        problems: list[str] = []
        match event:
            case RolloutStarted():
                self._packed[event.rollout_id] = []
            case TurnTaken(actor=actor) if before:
                problems += _turn(before, event)
                going = state.conversations[actor]
                if actor == AGENT:
                    done = (message.tokens for message in going.messages[: going.digested] if message.tokens)
                    self._packed[event.rollout_id] += (
                        msgspec.Raw(msgspec.msgpack.encode(tokens)) for tokens in done
                    )
                going = replace(going, messages=going.messages[going.digested :], digested=0)
                state = replace(state, conversations=state.conversations | {actor: going})
            case ConversationEnded(actor=actor):
                ended = state.conversations[actor]
                if actor == AGENT:
                    self._tokens[event.rollout_id] = batch.tokens_digest(
                        [*self._packed.pop(event.rollout_id), *ended.tokens]
                    )
                ended = replace(ended, messages=(), opened=replace(ended.opened, messages=()))
                state = replace(state, conversations=state.conversations | {actor: ended})
            case DrawEnded():
                problems += _draw(state, event, self._judge(state, event.judge))
                others = {actor: kept for actor, kept in state.conversations.items() if actor != event.actor}
                bare = replace(event, verdict=event.verdict and replace(event.verdict, rationale=""))
                state = replace(state, conversations=others, draws=(*state.draws[:-1], bare))
        self._rollouts[event.rollout_id] = state
        return problems

    def _judge(self, state: Rollout, name: str) -> JudgeSettings:
        if name != MAIN:
            return self.ledger.judges[name].settings
        if (key := (len(self.ledger.starts), state.started.step)) not in self._judges:
            self._judges[key] = settings_at(self.ledger.start.settings, state.started.step).judge
        return self._judges[key]

    def _above_rollouts(self, event: Event) -> Iterator[str]:
        ledger = self.ledger
        match event:
            case GroupPlanned(purpose="training", step=step) if step:
                if not ledger.batches[step]:
                    self._batch = ledger.plan_batch(step)
                if event != self._batch[len(ledger.batches[step])]:
                    yield "the schedule gives another group"
            case GroupScored():
                yield from self._group(event)
            case RunFinished():
                for plan in ledger.plans.values():
                    begun = plan.purpose == "evaluation" and plan.rollout_ids[0] in self._rollouts
                    if begun and not ledger.is_scored(plan, 0):
                        yield f"group {plan.group} was never scored"
            case BatchClosed():
                if event.groups != tuple(plan.group for plan in ledger.batches[event.step]):
                    yield "the batch holds other groups than were planned"
            case StepTaken() | StepSkipped():
                groups = [self._groups.pop(name) for name in ledger.closed[event.step].groups]
                if event.step != ledger.version + 1:
                    yield f"step {event.step} follows step {ledger.version}"
                if event.batch_digest != batch.batch_digest(groups, self._tokens):
                    yield "its batch digest is not that of the batch that the log gives"
                if event.mean_reward != batch.mean_reward(groups):
                    yield f"its mean reward is {event.mean_reward}, not {batch.mean_reward(groups)}"

    def _group(self, event: GroupScored) -> Iterator[str]:
        plan = self.ledger.plans[event.group]
        right = score_group(
            event.group, event.draws, [self._rollouts[name].outcome for name in plan.rollout_ids]
        )
        if plan.purpose == "training":
            self._groups[event.group] = right
        if [credit.rollout_id for credit in event.credits] != plan.rollout_ids:
            yield "it scores other rollouts than those of its group"
            return
        for logged, derived in zip(event.credits, right.credits, strict=True):
            for name in ("reward", "advantage", "weights"):
                if (value := getattr(logged, name)) != (wanted := getattr(derived, name)):
                    yield f"it gives {logged.rollout_id} the {name} {value}, and the verdicts give {wanted}"


def _turn(before: Rollout, event: TurnTaken) -> Iterator[str]:
    conversation, tokens = before.conversations[event.actor], event.message.tokens
    if event.turn != conversation.turns or conversation.end_reason:
        yield f"turn {event.turn} is out of place"
    elif event.prompt_digest != prompt_digest(conversation, tokens.prompt if tokens else ()):
        yield "its prompt digest is not that of the conversation before it"
    if tokens and len(tokens.sampled) != len(tokens.logprobs):
        yield "it does not have one log-probability for each sampled id"


def _draw(state: Rollout, event: DrawEnded, judge: JudgeSettings) -> Iterator[str]:
    *earlier, _ = state.tries(event.judge, event.draw)
    if event.actor != f"judge/{event.judge}/{event.draw}/{len(earlier)}" or (earlier and earlier[-1].verdict):
        yield "it is not the next try at a draw that lacks a verdict"
    if (verdict := event.verdict) is None:
        return
    weighted = judge.credit == "turn" and judge.harness in ("tools", "codex")
    turns = state.agent.turns if weighted and state.agent else 0
    conversation = state.conversations.get(event.actor)
    if conversation and conversation.opened.answer_tool:
        if verdict != parse_verdict(conversation.answer or "", turns):
            yield "its verdict is not the one that the judge submitted"
    elif judge.harness in ("tools", "codex"):
        yield "no judge submitted its verdict"
    elif judge.harness == "single" and verdict != (
        verdict.scores and verdict_of(verdict.scores, verdict.rationale)
    ):
        yield "its score is not the mean of its five scores"
