"""Records the fixtures by running the released code: python -m tests.system.compatibility.record

It runs the latest release, and never overwrites fixtures. For a later release, change `LATEST`, and keep the
earlier ones in `RELEASES`. A message's id says what state the message is left in.
"""

import shutil
import signal
import sys
import tempfile
from pathlib import Path

from tests.support.broker import Broker
from tests.support.programs import ROOT
from tests.support.redis import RedisServer
from tests.support.replicas import Replicas
from tests.support.waiting import wait_until
from tests.system.compatibility import snapshot
from tests.system.compatibility.release import LATEST, released_code
from tests.system.compatibility.services import RecordedService, fixtures_of

ODD_HEADERS = [("twice", b"\xff"), ("null", None), ("twice", b"")]


class Recording:
    """Runs one service, and sends it messages one at a time, so that their offsets are predictable."""

    def __init__(self, service, replicas):
        self._service, self._replicas = service, replicas
        service.kafka.create()
        self.start()

    def start(self, *arguments):
        changes = {"handler": "tests.system.compatibility.handler:handle", "shutdown_timeout": "2s"}
        self._replica = self._replicas.start(self._service.settings | changes, *arguments)

    def send(self, id, *, calls=0, key=None, headers=(), **script):
        """Sends a message, and waits until the handler has been called `calls` times for it."""
        self._service.kafka.send({"id": id, **script}, key=key or id, headers=[*ODD_HEADERS, *headers])
        self.wait_for_calls(id, calls)

    def wait_for_calls(self, id, calls):
        wait_until(lambda: self._replicas.ids("call").count(id) == calls, explain=self._replica.log.read_text)

    def stop(self):
        self._replica.send_signal(signal.SIGTERM)
        self._replica.wait(60)


def orders(service, recording, output):
    recording.send("done-in-order", calls=1)
    recording.send("running", calls=1, key="shared", hang=True)
    recording.send("behind-running", key="shared")
    recording.send("done-out-of-order", calls=1)
    recording.send("exhausted", calls=3, fail=3)
    for id in ["rejected", "discarded", "replayed"]:
        recording.send(id, calls=1, reject=True)
    # A long wait takes a retry to level 2.
    # Running `run-early` moves that level's `due_by` past the first two of these, but not past the third.
    recording.send("skipped-to-level-2", calls=1, fail=1, wait=50)
    recording.send("ordered-to-dlq", calls=1, fail=1, wait=50)
    recording.send("waits-longest", calls=1, fail=1, wait=70)
    recording.send("run-early", calls=1, fail=1, wait=60)
    recording.send("waits-on-level-2", calls=2, fail=2, wait=50)
    recording.send("done-on-level-2", calls=3, fail=2)
    service.command("retries", "run-now", "--where", "key=run-early", "--yes")
    recording.wait_for_calls("run-early", 2)
    recording.stop()
    recording.start("--stage", "main")
    recording.send("waits-on-level-1", calls=1, fail=1)
    recording.stop()
    recording.send("unread")
    service.command("retries", "dead-letter", "--where", "key=ordered-to-dlq", "--yes")
    service.command("dlq", "discard", "--where", "key=discarded", "--yes")
    service.command("dlq", "replay", "--where", "key=replayed", "--yes")
    service.command("dlq", "export", output / "export.jsonl")


def emails(service, recording, _):
    recording.send("marked-by-origin", calls=1)
    recording.send("marked-by-id", calls=1, headers=[("idempotency-key", b"a")])
    recording.stop()
    recording.send("duplicate", headers=[("idempotency-key", b"a")])
    recording.send("unmarked", headers=[("idempotency-key", b"b")])
    # After this offset reset, only the done marks show what has run.
    snapshot.commit(service.kafka, service.kafka.group, service.name, 0)


def payments(_, recording, __):
    recording.send("blocked", calls=2, key="shared", fail=2, wait=50)
    recording.send("behind-blocked", key="shared")
    # A dead letter has no done mark, so only the checkpoint shows that it is finished.
    recording.send("dead-lettered", calls=1, reject=True)
    recording.send("other-key", calls=1)
    recording.stop()


def invoices(service, recording, _):
    recording.send("deferred", calls=1, defer=50)
    recording.send("done", calls=1)
    service.command("limit", "50/s")
    service.command("pause", "--note", "ERP upgrade")
    recording.send("held")
    recording.stop()


def record():
    fixtures = fixtures_of(LATEST)
    if fixtures.exists():
        sys.exit(f"{fixtures} exists, and what a release has written must stay under test.")
    with tempfile.TemporaryDirectory() as name, released_code(LATEST):
        directory = Path(name)
        (output := directory / "fixtures").mkdir()
        with (
            Broker(directory / "kafka") as broker,
            RedisServer(directory) as redis,
            Replicas(directory) as replicas,
        ):
            for scenario in [orders, emails, payments, invoices]:
                service = RecordedService(scenario.__name__, broker.address, redis, directory)
                scenario(service, Recording(service, replicas), output)
                snapshot.save(service, redis, output / f"{service.name}.jsonl")
        for path in output.iterdir():  # Stack traces name the checkout, which differs between machines.
            path.write_text(path.read_text().replace(str(ROOT), "/srv/redrive"))
        shutil.copytree(output, fixtures)


if __name__ == "__main__":
    record()
