import json

from hypothesis import given
from hypothesis import strategies as st

from filecue.system.jsontext import compact

NAMES = st.binary().map(lambda name: name.decode(errors="surrogateescape")) | st.text()
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | NAMES,
    lambda inner: st.lists(inner) | st.dictionaries(NAMES, inner),
    max_leaves=8,
)


@given(VALUES)
def test_any_value_becomes_one_line_of_ascii_that_reads_back(value):
    data = compact(value)
    assert data.isascii()
    assert b"\n" not in data
    assert json.loads(data) == value
