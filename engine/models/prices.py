"""What tokens cost, from the genai-prices library."""

import bisect
import functools
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from events.event import Usage
from events.settings import ModelSettings

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo


class _Rates(NamedTuple):
    """Dollars for one token of each kind."""

    fresh: float
    cache_read: float
    cache_write: float
    hour_write: float
    output: float


def priced(usage: Usage, table: ModelSettings, role: str, hour_writes: int = 0) -> Usage:
    """The tokens as a line of the bill."""
    model = table.model or ""
    return replace(usage, role=role, model=model, cost_usd=cost_usd(model, usage, hour_writes))


def cost_usd(model: str, usage: Usage, hour_writes: int = 0) -> float | None:
    """Of one request, whose length decides its tier. None when the price is unknown.

    `hour_writes` of the tokens written to the cache stay for an hour. One's own hardware costs nothing.
    """
    if model.startswith(("local/", "vllm/")):
        return 0.0
    if _listed(model) is None:
        return None
    cached = usage.cache_read_tokens + usage.cache_write_tokens
    prompt = max(usage.input_tokens, cached)
    starts, tiers = _tariff(model, int(time.time()) // 60)
    rates = tiers[bisect.bisect_left(starts, prompt)]
    total = (prompt - cached) * rates.fresh + usage.output_tokens * rates.output
    total += usage.cache_read_tokens * rates.cache_read + usage.cache_write_tokens * rates.cache_write
    total += min(hour_writes, usage.cache_write_tokens) * (rates.hour_write - rates.cache_write)
    return round(total, 12)


@functools.cache
def _listed(model: str) -> "ModelInfo | None":
    import genai_prices

    provider, _, name = model.partition("/")
    try:
        usage = genai_prices.Usage(input_tokens=1)
        return genai_prices.calc_price(usage, name.removeprefix("models/"), provider_id=provider).model
    except LookupError:
        return None


@functools.lru_cache(64)
def _tariff(model: str, minute: int) -> tuple[list[int], list[_Rates]]:
    """The prompt lengths past which a dearer tier holds, and each tier's rates.

    The library's own sum takes as long as all the rest of a turn. Prices change with the date and the hour.
    """
    from genai_prices.types import TieredPrices, calc_unit_price

    listed = _listed(model)
    assert listed
    price = listed.get_prices(datetime.fromtimestamp(minute * 60, UTC))
    read, write = (
        price.input_mtok if own is None else own for own in (price.cache_read_mtok, price.cache_write_mtok)
    )
    kinds = (price.input_mtok, read, write, price.cache_write_1h_mtok or write, price.output_mtok)
    starts = sorted({tier.start for kind in kinds if isinstance(kind, TieredPrices) for tier in kind.tiers})
    lengths = (0, *(start + 1 for start in starts))
    return starts, [_Rates(*(float(calc_unit_price(k, 1, n, 10**6)) for k in kinds)) for n in lengths]
