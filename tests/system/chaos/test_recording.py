from tests.support.kafka import StoredRecord
from tests.system.chaos.recording import stored_late


def test_only_a_copy_that_was_under_way_across_an_interruption_counts_as_stored_late():
    made = [(0, 8), (0, 14), (0, 9), (0, 12), (1, 9), (1, 10.5), (1, 9.5)]
    records = [StoredRecord(None, None, [], number, 0, seconds * 1000) for number, seconds in made]
    assert list(stored_late(records, [(1, 10, 16)])) == [records[2]]
    assert list(stored_late(records, [])) == []
