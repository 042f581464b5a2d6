"""GRPO's loss on sampled tokens: IcePop's mask, the asymmetric clip and a KL term."""

from typing import NamedTuple

import torch
from torch import Tensor

from events.settings import TrainSettings

LARGEST_LOG_RATIO = 20.0
LARGEST_KL = 10.0


class Sampled(NamedTuple):
    """One value for each sampled token. All but the advantage are log-probabilities."""

    advantage: Tensor
    sampler: Tensor
    old: Tensor  # the trainer's, before this batch's first update
    current: Tensor
    base: Tensor


class Sums(NamedTuple):
    """Over tokens. The batch's token count divides them, however the batch is split."""

    loss: Tensor
    kl: Tensor
    js_divergence: Tensor
    masked: Tensor
    clipped: Tensor


def token_sums(tokens: Sampled, train: TrainSettings) -> Sums:
    advantage, sampler, old, current, base = (values.double() for values in tokens)

    # IcePop: weigh a token by how much likelier the trainer finds it than the sampler did, or drop it.
    drift = (old - sampler).clamp(max=LARGEST_LOG_RATIO).exp()
    kept = (drift >= train.mask_low) & (drift <= train.mask_high)

    # The clip: a token gains nothing once this batch's updates have moved it far enough.
    ratio = (current - old).exp()
    plain = ratio * advantage
    bounded = ratio.clamp(1 - train.clip_low, 1 + train.clip_high) * advantage

    # The KL from the base model, by an estimator that is never negative.
    gap = (base - current).clamp(-LARGEST_LOG_RATIO, LARGEST_LOG_RATIO)
    kl = (gap.expm1() - gap).clamp(max=LARGEST_KL)

    loss = train.kl_coefficient * kl - drift.where(kept, 0) * torch.minimum(plain, bounded)

    # Only watched: the Jensen-Shannon divergence between sampler and trainer.
    js = (drift.xlogy(drift) - (1 + drift) * ((1 + drift) / 2).log()) / 2
    return Sums(*(values.sum(dtype=torch.float64) for values in (loss, kl, js, ~kept, bounded < plain)))
