from hypothesis import given
from hypothesis import strategies as st

from projections.schedule import next_batch, visit


def batches(seed, years, size, steps):
    seen = set()
    for step in range(1, steps + 1):
        yield (batch := next_batch(seed, step, years, seen, size))
        for name in batch:
            seen = visit(seen, name, years)


@given(
    st.integers(), st.lists(st.none() | st.integers(1990, 2026), min_size=1, max_size=20), st.integers(1, 25)
)
def test_each_epoch_takes_each_task_once(seed, dates, size):
    years = {f"task{index}": year for index, year in enumerate(dates)}
    made = list(batches(seed, years, size, 8))
    assert all(len(batch) == size for batch in made)
    assert size > len(years) or all(len(set(batch)) == size for batch in made)
    order = [name for batch in made for name in batch]
    for start in range(0, len(order), len(years)):
        epoch = order[start : start + len(years)]
        assert len(set(epoch)) == len(epoch)


def test_each_batch_spans_the_years_evenly():
    years = {f"{year}-{index}": year for year in range(1990, 2020) for index in range(8)}
    for batch in batches(0, years, 10, 48):
        assert sorted((years[name] - 1990) // 3 for name in batch) == list(range(10))


def test_the_seed_alone_decides_the_order():
    years = {f"task{index}": 2000 + index % 5 for index in range(40)}
    backwards = dict(reversed(years.items()))
    assert list(batches(1, years, 4, 20)) == list(batches(1, backwards, 4, 20))
    assert list(batches(1, years, 4, 20)) != list(batches(2, years, 4, 20))
