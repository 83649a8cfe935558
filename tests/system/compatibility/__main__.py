"""Runs a rollout and a rollback under load: python -m tests.system.compatibility

For each release, three replicas are replaced one by one with the working tree's code, and then put back.
Before the rollback they are switched to `ordering: key`, which empties the waiting topic.
Every stop is clean, so a repeated call fails the run too. The load has no fan-out and does not fill the
buffers, because the first release repeats calls at such handovers.
"""

import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import nullcontext
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from random import Random

from tests.support.broker import Broker
from tests.support.kafka import WAITING
from tests.support.redis import RedisServer
from tests.support.replicas import Replicas
from tests.support.waiting import wait_until
from tests.system.chaos.deployment import Deployment
from tests.system.chaos.load import Load
from tests.system.chaos.rounds import check, counts
from tests.system.compatibility.release import RELEASES, released_code
from tests.system.guarantees.checkers import out_of_order

RECORDS_A_SECOND = 300
# Each mix of versions runs for this many records before the next replica is replaced.
RECORDS_A_STEP = 2000


def soak(commit):
    began, directory = time.monotonic(), Path(tempfile.mkdtemp(prefix="redrive-compatibility-"))
    print(f"A rollout from {commit[:7]} and a rollback; a failure leaves its logs in {directory}", flush=True)
    with (
        Broker(directory / "kafka") as broker,
        RedisServer(directory) as redis,
        Replicas(directory) as replicas,
    ):
        deployment = Deployment([broker], redis, replicas, broker.address, redis.url)
        load = Load(deployment.kafka, Random(1))
        versions = _roll_out_and_back(deployment, load, commit)
        result = check(deployment, load, clean=True, ordering="none")
    crossings = _retries_by_versions(result.history, versions)
    print(f"{time.monotonic() - began:.0f} s  {result.figures()}\nretries: {counts(crossings)}")
    if problems := [*result.problems, *_out_of_order_on_main(result.history)]:
        sys.exit("\n".join(problems))
    assert crossings["old to new"], "No new replica ran a retry that an old one had written."
    assert crossings["new to old"], "No old replica ran a retry that a new one had written."
    shutil.rmtree(directory)


def _roll_out_and_back(deployment, load, commit):
    """Returns the version that each replica ran, by its process id."""

    def run_one_step():
        wanted = load.sent + RECORDS_A_STEP
        wait_until(lambda: load.sent >= wanted)

    def replace_all(version, code):
        for slot in range(3):
            with code():
                deployment.restart(slot)
            versions[deployment.slots[slot].pid] = version
            deployment.wait_for_members(ignored_topic=kafka.waiting)
            run_one_step()

    kafka = deployment.kafka
    with released_code(commit):
        deployment.start_all(ignored_topic=kafka.waiting)  # A release has no waiting stage.
    versions = {replica.pid: "old" for replica in deployment.slots.values()}
    with load.running(RECORDS_A_SECOND * 3600, seconds=3600):
        run_one_step()
        replace_all("new", nullcontext)
        deployment.limits = {"ordering": "key"}
        replace_all("new", nullcontext)
        kafka.wait_for_commit(kafka.waiting, f"{kafka.group}-{WAITING}")
        replace_all("old", lambda: released_code(commit))
    # Only the checkpoint records of the last stops are left there, and a release has no stage to pass them.
    assert kafka.lag(kafka.waiting, f"{kafka.group}-{WAITING}") == 0
    deployment.unread_topic = kafka.waiting
    return versions


def _out_of_order_on_main(history):
    """A released replica may overtake a moved message. All other first attempts keep their key's order."""
    moved = {each.id for each in history.forwards if each.attempts == 0}
    assert moved, "No new replica moved a message to the waiting topic."
    produced = {id: each for id, each in history.produced.items() if id not in moved}
    calls = [each for each in history.calls if each.id not in moved]
    return out_of_order(replace(history, ordering="key", produced=produced, calls=calls, forwards=[]))


def _retries_by_versions(history, versions):
    """Counts the retries by the version that wrote them and the version that ran them."""
    calls = sorted(history.calls, key=lambda call: (call.id, call.attempt))
    return Counter(
        f"{versions[failed.replica]} to {versions[retry.replica]}"
        for failed, retry in pairwise(calls)
        if failed.id == retry.id
    )


if __name__ == "__main__":
    for release in RELEASES:
        soak(release)
