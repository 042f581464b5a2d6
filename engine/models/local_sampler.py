"""Sampling from a transformers model, many rows at a time. Nothing of `generation_config.json` applies."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch


@dataclass(eq=False)
class Row:
    ids: list[int]
    stops: frozenset[int]
    max_tokens: int
    seed: int
    temperature: float
    sampled: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    abandoned: bool = False

    @property
    def done(self) -> bool:
        stopped = bool(self.sampled) and self.sampled[-1] in self.stops
        return self.abandoned or stopped or len(self.sampled) >= self.max_tokens


@torch.inference_mode()
def sample(model: Any, rows: Sequence[Row], on_done: Callable[[Row], None]) -> None:
    """Fill in the rows. Each has its own generator, so its draws do not depend on its neighbours."""
    generators = {row: torch.Generator().manual_seed(row.seed) for row in rows}
    for row in rows:
        row.sampled, row.logprobs = [], []
    prompts = list(dict.fromkeys(tuple(row.ids) for row in rows))  # a group's prompt is computed once
    width = max(map(len, prompts))
    ids = torch.tensor([(0,) * (width - len(prompt)) + prompt for prompt in prompts], device=model.device)
    mask = torch.tensor([[0] * (width - len(p)) + [1] * len(p) for p in prompts], device=model.device)
    logits, cache = _forward(model, ids, mask, None)
    places = [prompts.index(tuple(row.ids)) for row in rows]
    while True:
        for row, place in zip(rows, places, strict=True):
            logprobs = torch.log_softmax(logits[place] / row.temperature, -1)
            token = int(torch.multinomial(logprobs.exp(), 1, generator=generators[row]))
            row.sampled.append(token)
            row.logprobs.append(float(logprobs[token]))
        going = [(row, place) for row, place in zip(rows, places, strict=True) if not _ends(row, on_done)]
        if not going:
            return
        rows, places = [row for row, _ in going], [place for _, place in going]
        if places != list(range(len(mask))):
            kept = torch.tensor(places, device=model.device)
            cache.reorder_cache(kept)
            mask, places = mask[kept], list(range(len(rows)))
        mask = torch.nn.functional.pad(mask, (0, 1), value=1)
        ids = torch.tensor([row.sampled[-1:] for row in rows], device=model.device)
        logits, cache = _forward(model, ids, mask, cache)


@torch.inference_mode()
def chances(model: Any, prompts: Sequence[Sequence[int]], options: Sequence[int]) -> list[list[float]]:
    """Each option's share of the next token, after each prompt. What the prompts share is computed once."""
    shared = min(map(len, prompts)) - 1
    shared = next((at for at in range(shared) if len({prompt[at] for prompt in prompts}) > 1), shared)

    def after(ids: Sequence[int], length: int, cache: Any) -> tuple[torch.Tensor, Any]:
        mask = torch.ones(1, length, dtype=torch.long, device=model.device)
        return _forward(model, torch.tensor([ids], device=model.device), mask, cache)

    cache = after(prompts[0][:shared], shared, None)[1] if shared else None
    logits = [after(prompt[shared:], len(prompt), copy.deepcopy(cache))[0][0] for prompt in prompts]
    return [torch.softmax(row[list(options)].double(), -1).tolist() for row in logits]


def _ends(row: Row, on_done: Callable[[Row], None]) -> bool:
    if done := row.done:
        on_done(row)
    return done


def _forward(model: Any, ids: torch.Tensor, mask: torch.Tensor, cache: Any) -> tuple[torch.Tensor, Any]:
    positions = (mask.cumsum(-1) - 1).clamp(min=0)[:, -ids.shape[1] :]
    output = model(
        input_ids=ids,
        attention_mask=mask,
        position_ids=positions,
        cache=cache,
        use_cache=True,
        logits_to_keep=1,
    )
    return output.logits[:, -1].float().cpu(), output.cache
