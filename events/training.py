"""Batches, gradient steps and adapters."""

from collections.abc import Iterable

from events.event import Event


class AdapterAdopted(Event, frozen=True, kw_only=True):
    """Version 0 of this run's policy is a step of another run, instead of the base model."""

    source_head: str  # that run's head hash
    source_step: int
    adapter_hash: str

    def blobs(self) -> Iterable[str]:
        return (self.adapter_hash,)


class ProbeMade(Event, frozen=True, kw_only=True):
    """A deliberately large adapter, and what the trainer computes with it. A server must compute the same."""

    adapter_hash: str
    ids: tuple[int, ...]
    logprobs: tuple[float, ...]  # of each id after the first, at temperature 1
    base_logprobs: tuple[float, ...]  # the same with no adapter

    def blobs(self) -> Iterable[str]:
        return (self.adapter_hash,)


class BatchClosed(Event, frozen=True, kw_only=True):
    """Every group of a step is scored, so the trainer may take it."""

    step: int
    groups: tuple[str, ...]


class StepTaken(Event, frozen=True, kw_only=True):
    """The trainer made version `step` of the policy. A metric that was not finite is None."""

    brief = (
        *("step", "mean_reward", "loss", "kl", "entropy", "js_divergence", "masked_share"),
        *("clipped_share", "staleness", "grad_norm", "tokens", "adapter_hash"),
    )

    step: int
    batch_digest: str
    adapter_hash: str
    optimizer_hash: str
    mean_reward: float | None
    loss: float | None
    kl: float | None
    entropy: float | None
    js_divergence: float | None
    masked_share: float | None
    clipped_share: float | None
    grad_norm: float | None
    staleness: int  # the most versions by which a sampled token lagged
    tokens: int
    duration_s: float = 0.0
    machine: dict[str, str] = {}  # what decides whether the step repeats bit for bit

    def blobs(self) -> Iterable[str]:
        return self.adapter_hash, self.optimizer_hash


class StepSkipped(Event, frozen=True, kw_only=True):
    """Version `step` is the version before it: there was nothing to learn, or no finite gradient."""

    brief = ("step", "mean_reward", "reason")

    step: int
    batch_digest: str
    mean_reward: float | None
    reason: str


class BlobsPruned(Event, frozen=True, kw_only=True):
    """Blobs were deleted to keep the disk bounded."""

    rule: str
    digests: tuple[str, ...]
