from hypothesis import given
from hypothesis import strategies as st

from redrive.core.model.record import Record
from redrive.core.routing.retry_note import RetryState, retry_state_in, updated_note

counts = st.integers(1, 10**6)
climbs = st.builds(RetryState, st.integers(0, 1), st.integers(0, 3), counts, counts, counts, counts)


def record_of(climb):
    return Record("t", climb.partition, climb.offset, 0, None, None)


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
