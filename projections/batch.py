"""What a gradient step learns from. The trainer and the audit build it with the same functions."""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

import msgspec

from events.conversation import Tokens
from events.judging import Credit, GroupScored
from events.log.reader import Source
from events.training import BatchClosed
from projections import rollout

_SCORES = Path(__file__).with_suffix(".sql").read_text("utf-8")


class Trajectory(msgspec.Struct, frozen=True):
    """One rollout. Its ids are each turn's `prompt` and then its `sampled`, turn after turn."""

    rollout_id: str
    group: str
    turns: tuple[Tokens, ...]
    advantage: float
    weights: tuple[float, ...]  # one for each turn


class Batch(msgspec.Struct, frozen=True):
    step: int
    trajectories: tuple[Trajectory, ...]
    mean_reward: float | None
    digest: str

    @property
    def teaches(self) -> bool:
        return any(trajectory.advantage and trajectory.turns for trajectory in self.trajectories)


def members(groups: Sequence[GroupScored]) -> list[tuple[str, Credit]]:
    """The rollouts that have an advantage: scored, in a group with another score."""
    return [(g.group, credit) for g in groups for credit in g.credits if credit.advantage is not None]


def mean_reward(groups: Sequence[GroupScored]) -> float | None:
    rewards = [credit.reward for group in groups for credit in group.credits if credit.reward is not None]
    return fmean(rewards) if rewards else None


def tokens_digest(turns: Sequence[Tokens | msgspec.Raw]) -> str:
    """A turn may be given as its MessagePack."""
    return hashlib.sha256(msgspec.msgpack.encode(turns)).hexdigest()


def batch_digest(groups: Sequence[GroupScored], tokens: Mapping[str, str]) -> str:
    """Covers each member's ids, log-probabilities, advantage and weights. `tokens` is by rollout."""
    parts = [(group, credit, tokens[credit.rollout_id]) for group, credit in members(groups)]
    return hashlib.sha256(msgspec.msgpack.encode(parts)).hexdigest()


def build_batch(source: Source, closed: BatchClosed) -> Batch:
    rows = source.query(_SCORES, list(closed.groups)).rows
    latest = (msgspec.json.decode(data, type=GroupScored) for (data,) in rows)
    scored = {group.group: group for group in latest}
    groups = [scored[name] for name in closed.groups]
    states = rollout.fold(source.events(rollouts=[credit.rollout_id for _, credit in members(groups)]))
    turns = {name: state.agent.tokens if state.agent else () for name, state in states.items()}
    trajectories = tuple(
        Trajectory(
            credit.rollout_id, group, turns[credit.rollout_id], credit.advantage or 0.0, credit.weights
        )
        for group, credit in members(groups)
    )
    digest = batch_digest(groups, {name: tokens_digest(tokens) for name, tokens in turns.items()})
    return Batch(closed.step, trajectories, mean_reward(groups), digest)
