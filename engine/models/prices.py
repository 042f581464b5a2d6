"""What tokens cost, from the genai-prices library."""

import functools
from typing import Any

from events.event import Usage


@functools.cache
def _listed(model: str) -> tuple[Any, Any] | None:
    import genai_prices

    provider, _, name = model.partition("/")
    try:
        found = genai_prices.calc_price(genai_prices.Usage(input_tokens=1), name, provider_id=provider)
    except LookupError:
        return None
    return found.model, found.provider


def cost_usd(model: str, usage: Usage) -> float | None:
    """None when the price is unknown. Models on one's own hardware cost nothing."""
    if model.startswith(("local/", "vllm/")):
        return 0.0
    if (listed := _listed(model)) is None:
        return None
    import genai_prices

    tokens = genai_prices.Usage(
        input_tokens=max(usage.input_tokens, usage.cache_read_tokens + usage.cache_write_tokens),
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        output_tokens=usage.output_tokens,
    )
    return float(listed[0].calc_price(tokens, listed[1]).total_price)
