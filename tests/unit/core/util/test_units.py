import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from redrive.core.model.record import Record
from redrive.core.model.selector import Selector
from redrive.core.routing.retry_note import RetryState, retry_state_in, updated_note
from redrive.core.util.units import format_duration, parse_duration, parse_rate, parse_size

SECONDS = {"ms": 0.001, "s": 1, "seconds": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400, "w": 604_800}
BYTES = {"kB": 10**3, "MB": 10**6, "GB": 10**9, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30}

counts = st.integers(1, 10**6)
spaces = st.sampled_from(["", " "])
units = st.sampled_from(list(SECONDS))
steps = st.text(st.characters(exclude_characters="."), min_size=1) | st.integers(0, 3)
climbs = st.builds(RetryState, st.integers(0, 1), st.integers(0, 3), counts, counts, counts, counts)


def select(text, value=None, key=None, headers=()):
    return Selector.parse(text).select(Record("t", 0, 0, 0, key, None, headers), "t", lambda _: value)


def record_of(climb):
    return Record("t", climb.partition, climb.offset, 0, None, None)


@given(st.sampled_from(["header", "value"]), st.text(min_size=1))
def test_a_selector_reads_back(part, name):
    assert Selector.parse(str(Selector(part, name))) == Selector(part, name)


@given(st.lists(steps, min_size=1, max_size=5), st.text())
def test_a_path_finds_what_was_put_there_and_nothing_below_it(path, text):
    value = text
    for step in reversed(path):
        value = {step: value} if isinstance(step, str) else [*[None] * step, value]
    selector = ".".join(["value", *map(str, path)])
    assert (select(selector, value), select(f"{selector}.0", value)) == (text, None)


def test_an_index_of_any_length_past_the_end_selects_nothing():
    assert select("value." + "9" * 5000, [1]) is None


@given(st.binary(), st.binary())
def test_a_selector_keeps_the_bytes_of_a_key_and_of_the_last_header(first, last):
    assert select("key", key=first).encode(errors="surrogateescape") == first
    assert select("header.a", headers=[("a", first), ("a", last)]).encode(errors="surrogateescape") == last


@given(st.lists(st.tuples(counts, spaces, units), min_size=1, max_size=4), spaces)
def test_a_duration_is_the_sum_of_its_parts_in_either_case(parts, between):
    text = between.join(f"{count}{space}{unit}" for count, space, unit in parts)
    total = sum(count * SECONDS[unit] for count, _, unit in parts)
    assert parse_duration(text) == parse_duration(text.upper()) == pytest.approx(total, rel=1e-12)


@given(st.integers(0, 59_999).map(lambda count: count / 1000) | st.integers(60, 3599))
def test_a_duration_under_an_hour_reads_back(seconds):
    assert parse_duration(format_duration(seconds)) == seconds


@given(st.integers(3600, 10**9))
def test_a_longer_duration_loses_only_what_is_below_its_second_unit(seconds):
    assert 0 <= seconds - parse_duration(format_duration(seconds)) < (60 if seconds < 86_400 else 3600)


@given(counts)
def test_a_bare_number_is_a_size_and_no_duration(count):
    assert parse_size(str(count)) == count
    with pytest.raises(ValueError, match="has no unit"):
        parse_duration(str(count))


@given(counts, spaces, st.sampled_from(list(BYTES)))
@example(1001, "", "kB")
def test_a_size_is_exact_to_the_byte(thousandths, space, unit):
    assert parse_size(f"{thousandths / 1000:.3f}{space}{unit}") == thousandths * BYTES[unit] // 1000


@given(counts, st.sampled_from(["/", " / ", " per "]), st.sampled_from(["", "10", "0.5", ".5"]), units)
def test_a_rate_is_its_count_over_its_period(count, per, periods, unit):
    expected = count / (float(periods or 1) * SECONDS[unit])
    assert parse_rate(f"{count}{per}{periods}{unit}") == pytest.approx(expected)


@pytest.mark.parametrize("text", ["0/s", "1/0s", "1/", "5", "-1/s", "1/2", "nan/s"])
def test_a_rate_needs_a_count_and_a_period_above_zero(text):
    with pytest.raises(ValueError, match="is not a rate"):
        parse_rate(text)


@given(st.lists(climbs, min_size=1))
def test_the_strict_note_keeps_the_latest_climb_of_the_last_five_records(written):
    note, latest = "", {}
    for climb in written:
        note = updated_note(note, record_of(climb), climb)
        latest.pop(climb[:2], None)
        latest[climb[:2]] = climb
    read = [retry_state_in(note, record_of(climb)) for climb in latest.values()]
    assert read == [None] * (len(latest) - 5) + list(latest.values())[-5:]
    for climb in written:
        note = updated_note(note, record_of(climb), None)
    assert note == ""


@given(st.text() | st.text("019,;- "), climbs)
def test_a_damaged_strict_note_still_takes_a_climb_and_gives_it_up(note, climb):
    record = record_of(climb)
    assert retry_state_in(updated_note(note, record, climb), record) == climb
    assert retry_state_in(updated_note(note, record, None), record) is None
