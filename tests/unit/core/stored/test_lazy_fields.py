from hypothesis import example, given
from hypothesis import strategies as st

from redrive.core.model.failure import DEFERRAL
from redrive.core.model.record import Record
from redrive.core.stored.block_summary import summary_of
from redrive.core.stored.header_block import HeaderBlock
from redrive.core.util.units import LAST_MILLISECOND, to_milliseconds
from tests.support.engine_driver import START, retry_headers

NOW = int(START * 1000)
USUAL = dict(retry_headers(START))
MISSING = "missing"

names = st.sampled_from([*USUAL, "redrive-deferred-since", "redrive-reason"])
values = (
    st.sampled_from([MISSING, None, b"", DEFERRAL.encode(), b"+" + b"1" * 12, b"9" * 19])
    | st.integers(0, 10**13 - 1).map(b"%013d".__mod__)
    | st.binary(max_size=14)
)


@given(st.lists(st.dictionaries(names, values, max_size=3)), st.sampled_from([NOW, -1, 2**62]))
@example([{}, {"redrive-last-failed": b"0" * 13}, {"redrive-due": b"9" * 13}], NOW)
@example([{}, {"redrive-error-type": DEFERRAL.encode(), "redrive-deferred-since": b"%d" % NOW}, {}], NOW)
@example([{"redrive-origin-offset": b""}, {"redrive-due": b"1_" + b"1" * 11}, {"redrive-due": None}], NOW)
def test_each_field_agrees_with_the_envelope_whatever_was_read_before(changes, timestamp):
    for change in changes:
        headers = [(name, value) for name, value in (USUAL | change).items() if value is not MISSING]
        record = Record("t", 0, 0, timestamp, None, None, headers)
        block = HeaderBlock(record)
        envelope, labels = block.envelope(), block.labels
        assert (block.group, labels.handler, block.due) == (
            envelope.group,
            envelope.handler,
            envelope.due or 0,
        )
        if block.present:
            last = envelope.failures[-1]
            assert (block.failed_at, labels.error_type) == (to_milliseconds(last.at), last.error_type)
            assert labels.deferred == (last.error_type == DEFERRAL and bool(envelope.deferred_since))
        since = envelope.deferred_since if labels.deferred else envelope.first_failed
        assert block.waiting_since in (0, min(since, LAST_MILLISECOND))
        labels, source, offset, *times = summary_of(record)
        assert (labels, times) == (
            block.labels,
            [min(block.due, LAST_MILLISECOND), block.failed_at, block.waiting_since],
        )
        place = source and (source.topic, source.partition, offset)
        assert place == (
            (origin := block.origin) and (origin.topic, origin.partition, min(origin.offset, 2**63 - 1))
        )
        block.pack()
        packed = HeaderBlock(record)
        assert (packed.envelope(), packed.damage(), packed.present) == (
            envelope,
            block.damage(),
            block.present,
        )
