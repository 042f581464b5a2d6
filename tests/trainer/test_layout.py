from hypothesis import given
from hypothesis import strategies as st

from trainer.layout import IDLE, Row, deal


@given(st.lists(st.integers(2, 500), max_size=30), st.integers(1, 8))
def test_ranks_get_every_row_once_and_like_numbers_of_tokens(lengths, ranks):
    rows = [Row([index] * length, [0], [0], [0.0], [0.0]) for index, length in enumerate(lengths)]
    hands = deal(rows, ranks)
    assert sorted(row for hand in hands for row in hand if row is not IDLE) == sorted(rows)
    assert len({len(hand) for hand in hands}) == 1
    loads = [sum(len(row.ids) for row in hand) for hand in hands]
    assert max(loads) - min(loads) <= max(lengths, default=0)
