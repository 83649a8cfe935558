"""Runs the fuzz targets briefly with Hypothesis, so that they are part of the regular test suite."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.system.fuzz.targets import SEEDS

each_parser = pytest.mark.parametrize("target", SEEDS, ids=lambda target: target.__name__)


@each_parser
@given(data=st.binary())
def test_any_bytes_give_the_documented_outcome(target, data):
    target(data)


@each_parser
@given(data=st.data())
def test_a_valid_input_gives_the_documented_outcome_however_it_is_damaged(target, data):
    """Mutates valid inputs, because random bytes seldom get past a parser's first check."""
    seed = data.draw(st.sampled_from(SEEDS[target]))
    start, cut = data.draw(st.integers(0, len(seed))), data.draw(st.integers(0, 8))
    patch = data.draw(st.binary(max_size=4) | st.integers().map(b"%d".__mod__))
    target(seed)
    target(seed[:start] + patch + seed[start + cut :])
