import math

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import inspect

from events.catalog import TYPE_NAMES, decode, encode
from events.conversation import NoticeGiven
from events.judging import Credit, GroupScored
from events.log.chain import entry

JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=4,
)


def values(kind):
    """Anything that a field's annotation allows."""
    match kind:
        case inspect.Metadata():
            return values(kind.type)
        case inspect.StructType():
            return st.builds(kind.cls, **{field.name: values(field.type) for field in kind.fields})
        case inspect.UnionType():
            return st.one_of(map(values, kind.types))
        case inspect.VarTupleType():
            return st.lists(values(kind.item_type), max_size=2).map(tuple)
        case inspect.ListType():
            return st.lists(values(kind.item_type), max_size=2)
        case inspect.TupleType():
            return st.tuples(*map(values, kind.item_types))
        case inspect.DictType():
            return st.dictionaries(values(kind.key_type), values(kind.value_type), max_size=2)
        case inspect.LiteralType():
            return st.sampled_from(kind.values)
        case inspect.StrType(pattern=pattern):
            return st.from_regex(pattern) if pattern else st.text(min_size=kind.min_length or 0)
        case inspect.IntType():
            return st.integers(-(2**31) if kind.ge is None else kind.ge, kind.le or 2**31 - 1)
        case inspect.FloatType():
            low = kind.ge if kind.gt is None else math.nextafter(kind.gt, 1)
            return st.floats(low, kind.le, allow_nan=False, allow_infinity=False)
    return {inspect.BoolType: st.booleans(), inspect.NoneType: st.none(), inspect.AnyType: JSON}[type(kind)]


@pytest.mark.parametrize("kind", TYPE_NAMES, ids=TYPE_NAMES.values())
@settings(max_examples=15)
@given(data=st.data())
def test_every_event_reads_back_as_it_was_written(kind, data):
    event = data.draw(values(inspect.type_info(kind)))
    assert decode(encode(event)) == event
    assert entry(event)[0] == TYPE_NAMES[kind]


def test_half_a_surrogate_pair_becomes_the_replacement_character():
    event = NoticeGiven(rollout_id="r", attempt=1, actor="agent", text="é\ud83d😀")
    assert decode(encode(event)).text == "é\ufffd😀"


def test_a_nan_is_null_where_null_is_allowed_and_never_enters_the_log_elsewhere():
    def scored(**credit):
        return GroupScored(group="g", draws=1, credits=(Credit(rollout_id="r", **credit),))

    assert decode(entry(scored(reward=math.nan))[1]).credits[0].reward is None
    with pytest.raises(msgspec.ValidationError):
        entry(scored(weights=(math.inf,)))
