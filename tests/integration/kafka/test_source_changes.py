"""Tests changes that Kafka makes to a source topic: transaction markers, retention, truncation, deletion."""

import ctypes

import confluent_kafka
import pytest
from confluent_kafka import TopicPartition

from redrive import BusinessError, Defer, RedriveError, Service
from tests.support.handlers import Recorder, always
from tests.support.waiting import wait_until


def test_aborted_records_are_skipped_and_markers_leave_no_lag(kafka):
    handler = Recorder()
    kafka.create()
    kafka.transact({"value": b"1"}, {"value": b"2"}, {"value": b"3"})
    kafka.transact({"value": b"4"}, {"value": b"5"}, abort=True)
    with Service(kafka.config(handler)):
        kafka.wait_for_commit()
    assert sorted(handler.values) == [1, 2, 3]


def test_a_retention_gap_is_logged_and_skips_nothing_more(kafka, caplog):
    handler = Recorder()
    kafka.create()
    kafka.send(0)
    with Service(kafka.config(handler)):
        kafka.wait_for_commit()
    kafka.send(1, 2, 3, 4)
    (deleted,) = kafka.admin.delete_records([TopicPartition(kafka.topic, 0, 3)]).values()
    deleted.result()
    with Service(kafka.config(handler, kafka={"auto.offset.reset": "latest"})):
        kafka.wait_for_commit()
    assert sorted(handler.values) == [0, 3, 4]
    assert [line.fields["offsets"] for line in caplog.records if "were deleted" in line.message] == [2]


def test_records_deleted_while_a_partition_is_paused_are_logged_as_a_gap(kafka, replicas, tmp_path):
    kafka.create()
    kafka.send(*({"id": n, "until": str(tmp_path / "go")} for n in range(10)))
    replica = replicas.start(kafka.settings(buffer={"records": 2}))
    replicas.wait_for(2, "call")
    (deleted,) = kafka.admin.delete_records([TopicPartition(kafka.topic, 0, 8)]).values()
    deleted.result()
    (tmp_path / "go").touch()
    kafka.wait_for_commit()
    assert sorted(replicas.ids()) == [0, 1, 8, 9]
    assert replica.logged('"offsets": 6')


def test_a_truncated_log_is_read_again_from_the_first_unfinished_record(kafka):
    handler = Recorder(lambda message: message.value == 0 and Defer("10m"))
    kafka.create()
    kafka.send(*range(10))
    # Without levels, a deferred record stays unfinished on the source.
    with Service(kafka.config(handler, retry_levels=[])) as service:
        wait_until(lambda: len(handler.calls) == 10)
        # A single broker cannot lose the end of its log. The test rewinds the client instead, as an unclean
        # leader election would.
        reader = service._run.loop.readers[0]

        # This runs on the reader's thread, because another thread might wait for the client's lock for ever.
        def seek_once():
            del reader._read
            reader._consumer.seek(TopicPartition(kafka.topic, 0, 5))

        reader._read = seek_once
        wait_until(lambda: len(handler.calls) >= 15)
    assert (handler.values.count(0), kafka.lag()) == (2, 10)


def test_a_new_group_may_start_at_the_end(kafka):
    handler = Recorder()
    kafka.create()
    kafka.send("old")
    with Service(kafka.config(handler, kafka={"auto.offset.reset": "latest"})):
        kafka.wait_for_commit()
        kafka.send("new")
        kafka.wait_for_commit()
    assert handler.values == ["new"]


@pytest.mark.parametrize("count", [2, 20])
def test_no_record_of_a_recreated_source_is_skipped(kafka, count):
    handler = Recorder()
    kafka.create()
    kafka.send(*["old"] * 5)
    with Service(kafka.config(handler)):
        kafka.wait_for_commit()
        kafka.delete(kafka.topic)
        kafka.create()
        kafka.send(*range(count))
        wait_until(lambda: set(handler.values) >= set(range(count)), explain=lambda: handler.values)


def test_a_fatal_producer_error_fails_the_service_and_loses_nothing(kafka):
    kafka.create()
    service = Service(kafka.config(always(BusinessError())))

    def break_the_producer():
        with service:
            loop = service._run.loop
            raise_fatal_error(loop._writer._batching)
            kafka.send(1)
            wait_until(lambda: service._run.shutdown.failure)

    with pytest.raises(RedriveError, match="failed permanently"):
        break_the_producer()
    with Service(kafka.config(always(BusinessError()))):
        assert len(kafka.read(kafka.dlq, 1)) == 1


def raise_fatal_error(producer):
    """Triggers a fatal error through librdkafka's test hook.

    The librdkafka handle is the first field of the Python object.
    """
    handle = ctypes.c_void_p.from_address(id(producer) + object.__basicsize__)
    out_of_order_sequence = 45
    ctypes.CDLL(confluent_kafka.cimpl.__file__).rd_kafka_test_fatal_error(
        handle, out_of_order_sequence, b"test"
    )
