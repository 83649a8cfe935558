from contextlib import closing

from confluent_kafka import Consumer, TopicPartition

from redrive import DeadLetters
from redrive.adapters.kafka.consume.tail import Tail
from redrive.core.stored.checkpoint import Checkpoint
from redrive.ops.reading.retry_index import LadderFollower
from tests.support.letters import letter, prepare


def test_a_wait_reads_each_record_once_and_follows_the_checkpoint(kafka, monkeypatch):
    prepare(kafka)
    kafka.send_all([letter(kafka, 0, key=b"a")], kafka.fast)
    kafka.send_all([letter(kafka, n, key=key) for n, key in enumerate([b"a", b"b", b"c"], 1)], kafka.dlq)
    read, read_tail = [], Tail.read

    def counted_read(*arguments):
        for record in read_tail(*arguments):
            read.extend([record.offset] * (record.topic == kafka.fast))
            yield record

    monkeypatch.setattr(Tail, "read", counted_read)
    with DeadLetters(kafka.config(ordering="key")) as letters:
        context = letters._context
        follower = LadderFollower(context, 0)
        letters.replay()
        follower.replayed_at = int(dict(kafka.read(kafka.fast, 4)[-1].headers)["redrive-replayed-at"])
        topic_id = context.cluster.topics([kafka.fast])[kafka.fast].id
        settings = {"bootstrap.servers": context.cluster.clients.address}

        def remaining_after(offset, **fields):
            metadata = Checkpoint(offset, due_by=2**50, topic_id=topic_id, **fields).encode()
            stage.commit(offsets=[TopicPartition(kafka.fast, 0, offset, metadata)], asynchronous=False)
            return follower.remaining(lambda: None)

        with closing(Consumer(settings | {"group.id": context.names.stage_group(1)})) as stage:
            assert follower.remaining(lambda: None) == 3
            assert remaining_after(0, end=3, open=(0, 1)) == 2
            assert remaining_after(0, end=4, open=(0, 3)) == 1
            assert remaining_after(4) == 0
    assert read == [1, 2, 3]


def test_show_prints_a_replay_and_the_discard_that_followed_it(kafka, cli):
    prepare(kafka)
    kafka.send_all([letter(kafka, 0)], kafka.dlq)
    with DeadLetters(kafka.config()) as letters:
        letters.replay(note="first")
        assert "already replayed" in letters.discard(status="all", note="second").notes[0]
    shown = cli("dlq", "show", f"{kafka.dlq}:0:0").stdout
    assert shown.index(": first") < shown.index(": second")
