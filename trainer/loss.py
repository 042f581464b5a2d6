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
    drift = (old - sampler).clamp(max=LARGEST_LOG_RATIO).exp()
    kept = (drift >= train.mask_low) & (drift <= train.mask_high)
    ratio = (current - old).exp()
    plain, bounded = ratio * advantage, ratio.clamp(1 - train.clip_low, 1 + train.clip_high) * advantage
    gap = (base - current).clamp(-LARGEST_LOG_RATIO, LARGEST_LOG_RATIO)
    kl = (gap.expm1() - gap).clamp(max=LARGEST_KL)
    loss = train.kl_coefficient * kl - drift.where(kept, 0) * torch.minimum(plain, bounded)
    js = (drift.xlogy(drift) - (1 + drift) * ((1 + drift) / 2).log()) / 2
    return Sums(*(values.sum(dtype=torch.float64) for values in (loss, kl, js, ~kept, bounded < plain)))
