"""The services whose data the fixtures hold. The recording and the tests use the same settings."""

import json

from tests.support.kafka import Kafka, redrive
from tests.support.programs import ROOT

LEVELS = ["retry-fast", "retry-medium"]


def fixtures_of(commit):
    return ROOT / f"tests/golden/release-{commit[:7]}"


class RecordedService:
    """A service on the topic `name`.

    `orders` has no Redis, so only its checkpoints can prevent a repeat. `emails` has Redis. `payments` has
    Redis and strict order. `invoices` is paused, which the first release could not do.
    """

    def __init__(self, name, address, redis, directory):
        self.name = name
        self.kafka = Kafka(address)
        self.kafka.topic, self.kafka.group = name, f"{name}-service"
        self.stages = {name: self.kafka.group} | {
            f"{name}-{level}": f"{self.kafka.group}-{level}" for level in LEVELS
        }
        self.settings = self.kafka.settings(
            retry_levels=[{"delay": "50ms", "max_attempts": 1, "enable_jitter": False} for _ in LEVELS],
            ordering="strict" if name == "payments" else "key",
            **({} if name == "orders" else {"idempotency": {"redis_url": redis.url}}),
        )
        self._config = directory / f"{name}.yaml"
        self._config.write_text(json.dumps(self.settings))

    def command(self, *arguments):
        """Runs a `redrive` command for this service, and returns its output."""
        done = redrive(*arguments, "-c", self._config)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def rows(self, *arguments):
        return [json.loads(line) for line in self.command(*arguments, "--json").splitlines()]

    def wait_for_commits(self):
        for topic, group in self.stages.items():
            self.kafka.wait_for_commit(topic, group)
