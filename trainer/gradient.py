"""The gradient of the loss over one rank's rows."""

import torch
from torch import Tensor

from events.settings import TrainSettings
from trainer.block import State
from trainer.head import score
from trainer.layout import Family, Row
from trainer.loss import Sampled, Sums, token_sums
from trainer.network import Network


class Gradient:
    """Of one batch. It remembers the base model's and the first update's log-probabilities."""

    def __init__(
        self, network: Network, families: list[Family], tokens: int, train: TrainSettings, temperature: float
    ) -> None:
        self._network, self._families, self._tokens = network, families, tokens
        self._train, self._temperature = train, temperature
        self._old: dict[tuple[int, int], Tensor] = {}
        self._base: list[list[Tensor]] = []

    def find_base(self) -> None:
        """Not needed for one update of an adapter that is still zero."""
        with self._network.base_model():
            for family in self._families:
                states = self._prompt(family)
                self._base.append([self._score(row, family.shared, states)[0] for row in family.rows])

    def accumulate(self) -> Tensor:
        """Add to the adapter's `grad`. Returns the fields of `Sums` and then the entropy, over all tokens."""
        device = self._network.device
        totals = torch.zeros(len(Sums._fields) + 1, dtype=torch.float64, device=device)
        for number, family in enumerate(self._families):
            states = self._prompt(family)
            # Cut here, so that each row's activations are freed before the next row's are made.
            cut = states and [{k: t.detach().requires_grad_() for k, t in state.items()} for state in states]
            for place, row in enumerate(family.rows):
                current, entropy = self._score(row, family.shared, cut)
                old = self._old.setdefault((number, place), current.detach())
                advantage, sampler = torch.tensor([row.advantages, row.sampler], dtype=torch.float64).to(
                    device
                )
                base = self._base[number][place] if self._base else old
                sums = token_sums(Sampled(advantage, sampler, old, current, base), self._train)
                torch.autograd.backward(sums.loss / self._tokens)
                totals += torch.stack([*sums, entropy.double().sum()]).detach()
            if states and cut:
                torch.autograd.backward(
                    [tensor for state in states for tensor in state.values()],
                    [tensor.grad for state in cut for tensor in state.values()],
                )
        return totals / self._tokens

    def _prompt(self, family: Family) -> list[State] | None:
        if not family.shared:
            return None
        states: list[State] = []
        self._network.hidden(family.rows[0].ids[: family.shared], after=states)
        return states

    def _score(self, row: Row, start: int, before: list[State] | None) -> tuple[Tensor, Tensor]:
        network = self._network
        places, targets = torch.tensor([row.places, row.targets], dtype=torch.long, device=network.device)
        hidden = network.hidden(row.ids[start:], start, before)[places - start]
        return score(hidden, network.head.weight, targets, self._temperature)
