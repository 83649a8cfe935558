"""An upgrade from the latest release, which has no waiting stage, and a rollback to it."""

import time

from redrive.core.stored import checkpoint_records
from redrive.core.stored.checkpoint import Checkpoint
from tests.system.compatibility.release import LATEST, released_code


def start_released(replicas, settings, *arguments):
    with released_code(LATEST):
        return replicas.start(settings, *arguments)


def test_a_released_retry_is_not_overtaken_and_a_rollback_must_wait_for_the_waiting_topic(kafka, replicas):
    settings = kafka.settings()
    kafka.create(partitions=3)
    # The release chooses a retry's partition by its key, so most of these are not in the source's partition.
    kafka.send_all({"key": key, "value": {"id": f"{key}0", "fail": 1}, "partition": 0} for key in "abcd")
    old = start_released(replicas, settings, "--stage", "main")
    kafka.wait_for_commit()
    old.stop()
    assert {each.partition for each in kafka.read(kafka.fast)} != {0}

    kafka.send_all({"key": key, "value": {"id": f"{key}1"}, "partition": 0} for key in "abcd")
    new = replicas.start(settings, "--stage", "main")
    kafka.wait_for_commit()
    new.stop()
    refused = start_released(replicas, settings)
    assert refused.wait(60) != 0
    assert refused.logged(f"{kafka.waiting} still holds retries")
    assert replicas.ids() == []

    new = replicas.start(settings)
    kafka.wait_until_finished()
    new.stop()
    kafka.send({"id": "a2"}, key="a", partition=0)
    start_released(replicas, settings)
    replicas.wait_for(9)
    by_key = sorted(replicas.ids(), key=lambda id: id[0])
    assert by_key == ["a0", "a1", "a2", "b0", "b1", "c0", "c1", "d0", "d1"]


def test_a_released_replica_passes_over_checkpoint_records(kafka, replicas):
    kafka.create()
    [(value, headers)] = checkpoint_records.split(
        Checkpoint(0), f"{kafka.group}-retry-fast", (kafka.fast, 0), time.time()
    )
    kafka.create(kafka.fast)
    kafka.send(value, topic=kafka.fast, headers=headers)
    kafka.send({"id": 1, "fail": 1})
    start_released(replicas, kafka.settings())
    kafka.wait_until_finished()
    assert (replicas.ids("call"), kafka.ends(kafka.fast)[0], kafka.count(kafka.dlq)) == ([1, 1], 2, 0)
