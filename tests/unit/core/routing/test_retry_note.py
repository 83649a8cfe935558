from hypothesis import given
from hypothesis import strategies as st

from redrive.core.model.record import Record
from redrive.core.routing.retry_note import RetryState, retry_state_in, updated_note

counts = st.integers(1, 10**6)
retry_states = st.builds(RetryState, st.integers(0, 1), st.integers(0, 3), counts, counts, counts, counts)


def record_of(state):
    return Record("t", state.partition, state.offset, 0, None, None)


@given(st.lists(retry_states, min_size=1))
def test_the_note_keeps_the_latest_retry_state_of_the_last_five_records(written):
    note, latest = "", {}
    for state in written:
        note = updated_note(note, record_of(state), state)
        latest.pop(state[:2], None)
        latest[state[:2]] = state
    read = [retry_state_in(note, record_of(state)) for state in latest.values()]
    assert read == [None] * (len(latest) - 5) + list(latest.values())[-5:]
    for state in written:
        note = updated_note(note, record_of(state), None)
    assert note == ""


@given(st.text() | st.text("019,;- "), retry_states)
def test_a_retry_state_can_be_added_to_and_removed_from_a_damaged_note(note, state):
    record = record_of(state)
    assert retry_state_in(updated_note(note, record, state), record) == state
    assert retry_state_in(updated_note(note, record, None), record) is None
