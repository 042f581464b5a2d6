"""The adapter and its optimiser, and one batch's updates to them."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import Any

import msgspec
import torch
from torch import Tensor

from events.settings import TrainSettings
from projections.batch import Batch, Trajectory
from trainer.gradient import Gradient
from trainer.layout import Family, deal, families, rows_of
from trainer.network import Blueprint, Network
from trainer.sharding import Ranks


class Metrics(msgspec.Struct, frozen=True):
    """Means over sampled tokens, at the first update. The clipped share is the mean over the updates."""

    loss: float
    kl: float
    js_divergence: float
    masked_share: float
    clipped_share: float
    entropy: float
    grad_norm: float  # before clipping


def figures(batch: Batch, metrics: Metrics) -> dict[str, Any]:
    """As `StepTaken` holds them."""
    turns = [turn for trajectory in batch.trajectories for turn in trajectory.turns]
    return {
        "staleness": max(batch.step - 1 - turn.version for turn in turns),
        "tokens": sum(len(turn.sampled) for turn in turns),
        **{
            key: value if math.isfinite(value) else None
            for key, value in msgspec.structs.asdict(metrics).items()
        },
    }


class Learner:
    """Every rank makes the same calls on its own."""

    def __init__(self, blueprint: Blueprint, ranks: Ranks) -> None:
        self.ranks = ranks
        self.network = Network(blueprint, ranks.device)
        ranks.place(self.network)
        self.adapter = self.network.adapter
        self._adam = torch.optim.Adam(self.adapter.values(), fused=True)
        self.moments: dict[str, Tensor] = {}  # Adam's whole state, by name
        for name, weight in self.adapter.items():
            state = {key: torch.zeros_like(weight) for key in ("exp_avg", "exp_avg_sq")}
            self._adam.state[weight] = state = state | {"step": torch.zeros((), device=ranks.device)}
            self.moments |= {f"{name}.{key}": tensor for key, tensor in state.items()}

    @property
    def state(self) -> list[Tensor]:
        return [tensor.detach() for tensor in (*self.adapter.values(), *self.moments.values())]

    def gradient(
        self, trajectories: Sequence[Trajectory], train: TrainSettings, temperature: float
    ) -> Gradient:
        ranks, rows = self.ranks, rows_of(trajectories)
        mine = families(rows) if ranks.size == 1 else [Family(0, deal(rows, ranks.size)[ranks.rank])]
        gradient = Gradient(self.network, mine, sum(len(row.places) for row in rows), train, temperature)
        if any(weight.any() for name, weight in self.adapter.items() if ".lora_B." in name):
            gradient.find_base()
        return gradient

    def backward(self, gradient: Gradient) -> list[float]:
        """Set each `grad` to the whole batch's. Returns the metrics that come before the norm."""
        for weight in self.adapter.values():
            weight.grad = torch.zeros_like(weight)
        means = gradient.accumulate()
        self.ranks.add_up(
            [means, *(weight.grad for weight in self.adapter.values() if weight.grad is not None)]
        )
        return means.tolist()

    def step(
        self, trajectories: Sequence[Trajectory], train: TrainSettings, temperature: float
    ) -> Metrics | None:
        """None if a gradient was not finite, and then nothing has changed."""
        gradient = self.gradient(trajectories, train, temperature)
        kept = [(t, t.to("cpu", copy=True)) for t in self.state] if train.updates_per_batch > 1 else []
        self._adam.param_groups[0]["lr"] = train.learning_rate
        updates: list[Metrics] = []
        for _ in range(train.updates_per_batch):
            means = self.backward(gradient)
            norm = float(torch.nn.utils.clip_grad_norm_(self.adapter.values(), train.max_grad_norm))
            if not math.isfinite(norm):
                for tensor, before in kept:
                    tensor.copy_(before)
                return None
            self._adam.step()
            updates.append(Metrics(*means, norm))  # type: ignore[call-arg]
        return msgspec.structs.replace(updates[0], clipped_share=fmean(u.clipped_share for u in updates))
