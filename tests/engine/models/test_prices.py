import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot

from engine.models.prices import cost_usd
from events.event import Usage


@pytest.mark.parametrize("provider", ["openai", "anthropic", "google"])
def test_every_listed_model_costs_what_the_library_says_on_both_sides_of_each_tier(provider):
    (listed,) = (one for one in get_snapshot().providers if one.id == provider)
    names = [model.id for model in listed.models if listed.find_model(model.id)]
    assert len(names) > 10
    for name in names:
        for prompt in (900, 128_000, 128_001, 200_000, 200_001, 272_000, 272_001):
            tokens = {"cache_read_tokens": 500, "cache_write_tokens": 300, "output_tokens": 70}
            tokens["input_tokens"] = prompt
            right = genai_prices.calc_price(genai_prices.Usage(**tokens), name, provider_id=provider)
            assert cost_usd(f"{provider}/{name}", Usage(**tokens)) == pytest.approx(float(right.total_price))


def test_a_write_that_stays_for_an_hour_costs_what_the_library_says():
    name, tokens = "claude-opus-4-7", {"input_tokens": 900, "cache_write_tokens": 300}
    usage = genai_prices.Usage(**tokens, cache_write_1h_tokens=200)
    right = float(genai_prices.calc_price(usage, name, provider_id="anthropic").total_price)
    assert cost_usd(f"anthropic/{name}", Usage(**tokens), 200) == pytest.approx(right)
    assert cost_usd(f"anthropic/{name}", Usage(**tokens)) < right


def test_an_unlisted_model_has_no_price_and_ones_own_costs_nothing():
    usage = Usage(input_tokens=1000, output_tokens=10)
    assert [cost_usd(name, usage) for name in ("openai/ours", "vllm/gpt-5.5", "local/x")] == [None, 0, 0]
