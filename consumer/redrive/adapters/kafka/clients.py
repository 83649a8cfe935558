"""Makes Kafka clients: Redrive's defaults, then the user's properties, then what must not change."""

import logging
import re
from collections.abc import Callable
from typing import Any, TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer
from confluent_kafka.admin import AdminClient

from redrive.adapters.kafka.tokens import TokenSource, placeholder_token, token_source
from redrive.adapters.log import Throttle
from redrive.config.model import Config, setting_error
from redrive.config.section import suggestion
from redrive.core.model.errors import RedriveError
from redrive.core.util.text import printable

C = TypeVar("C")

# librdkafka repeats every failed connection here; its errors also arrive through `error_cb`.
_client_log = logging.getLogger("redrive.librdkafka")
_client_log.setLevel(logging.CRITICAL)

_SHARED = {"client.id": "redrive", "socket.keepalive.enable": True, "reconnect.backoff.max.ms": 2000}
_CONSUMER = {
    "isolation.level": "read_committed",
    # The defaults, 64 MiB and a second, cost memory and stall a consumer whose prefetch has filled.
    "queued.max.messages.kbytes": 8192,
    "fetch.queue.backoff.ms": 5,
    # A resumed partition waits for the fetch that is under way.
    "fetch.wait.max.ms": 250,
}
_PRODUCER = {
    "partitioner": "murmur2_random",  # as Java's clients choose
    "compression.type": "lz4",
    "linger.ms": 2,
    # A topic's size limit applies to a whole batch, and none that Redrive creates allows less than this.
    "batch.size": 32_000,
    "message.timeout.ms": 30_000,
    "queue.buffering.max.messages": 0,
    "topic.metadata.propagation.max.ms": 5000,
}
_COMMON_PROPERTIES = """
    bootstrap.servers client.id security.protocol sasl.mechanism sasl.username sasl.password
    ssl.ca.location ssl.certificate.location ssl.key.location auto.offset.reset session.timeout.ms
    max.poll.interval.ms group.protocol partition.assignment.strategy compression.type linger.ms
"""


class Clients:
    def __init__(self, config: Config, throttle: Throttle | None = None) -> None:
        self.address = config.kafka.address
        self.last_error: KafkaError | None = None
        self.consumer_settings = _with_tokens(config, config.kafka.consumer)
        self._producer_settings = _with_tokens(config, config.kafka.producer)
        self._config = config
        self._throttle = throttle
        if "debug" in self.consumer_settings | self._producer_settings:
            _client_log.setLevel(logging.DEBUG)

    @property
    def incremental(self) -> bool:
        """Whether a rebalance moves only the partitions that change hands."""
        return "cooperative" in self.consumer_settings.get("partition.assignment.strategy", "cooperative")

    def check(self) -> None:
        """Have librdkafka judge the user's properties, without connecting or asking for a token."""
        self.consumer("check", **_offline(self.consumer_settings)).close()
        self.producer(**_offline(self._producer_settings))

    def require_tokens(self) -> None:
        """Raise if `oauth_cb` fails. A client would wait ten seconds, and not tell why."""
        for settings in (self.consumer_settings, self._producer_settings):
            if isinstance(source := settings.get("oauth_cb"), TokenSource):
                source.fetch(settings.get("sasl.oauthbearer.config"))

    def require_address(self) -> None:
        if not self.address:
            cure = "Add it, give -b HOST:PORT, or set REDRIVE_BOOTSTRAP_SERVERS."
            raise setting_error(self._config, "kafka.bootstrap.servers", f"is required. {cure}")

    def admin(self) -> AdminClient:
        self.require_address()
        return self._make(AdminClient, self.consumer_settings | {"allow.auto.create.topics": False})

    def consumer(self, group: str, on_commit: Callable[..., None] | None = None, **fixed: Any) -> Consumer:
        defaults: dict[str, Any] = dict(_CONSUMER)
        if self.consumer_settings.get("group.protocol") != "consumer":
            defaults["partition.assignment.strategy"] = "cooperative-sticky"
        own = {
            "group.id": group,
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "enable.partition.eof": True,
            # A position that has left the log must never skip to its end.
            "auto.offset.reset": "earliest",
            "on_commit": on_commit or (lambda *_: None),
        }
        return self._make(Consumer, defaults | self.consumer_settings | own | _dotted(fixed))

    def producer(self, **fixed: Any) -> Producer:
        own = {
            "acks": "all",
            "enable.idempotence": True,
            # The client checks this before compression, and would refuse records that the topic takes.
            "message.max.bytes": 1_000_000_000,
            "allow.auto.create.topics": False,
        }
        return self._make(Producer, _PRODUCER | self._producer_settings | own | _dotted(fixed))

    def _make(self, client: Callable[[dict[str, Any]], C], settings: dict[str, Any]) -> C:
        try:
            given = {name: value for name, value in settings.items() if value is not None}
            return client(_SHARED | {"error_cb": self._on_error, "logger": _client_log} | given)
        except KafkaException as error:
            cause = error.args[0].str()
            if isinstance(source := settings.get("oauth_cb"), TokenSource) and source.failure:
                raise RedriveError(source.failure) from None
        except (TypeError, ValueError) as error:
            cause = str(error)
        if unknown := re.search(r'No such configuration property: "(.*)"', cause):
            cure = suggestion(unknown[1], _COMMON_PROPERTIES.split()).replace("Choose from", "Common ones:")
            raise setting_error(self._config, f"kafka.{unknown[1]}", f"is not a librdkafka property. {cure}")
        raise setting_error(self._config, "kafka", f"{cause}. See librdkafka's CONFIGURATION.md.")

    def _on_error(self, error: KafkaError) -> None:
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            return  # it follows the error that tells why
        self.last_error = error
        if self._throttle:
            self._throttle.log(
                logging.WARNING, "Kafka client error", error.name(), cause=printable(error.str())
            )


def _with_tokens(config: Config, side: dict[str, Any]) -> dict[str, Any]:
    settings = config.kafka.shared | side
    return settings | {"oauth_cb": token_source(config, settings)}


def _offline(settings: dict[str, Any]) -> dict[str, Any]:
    nowhere: dict[str, Any] = {"bootstrap.servers": "", "metadata.broker.list": ""}
    if settings["oauth_cb"]:
        return nowhere | {"oauth_cb": placeholder_token}
    # With `oidc`, a client turns to the token endpoint as soon as it is made.
    if settings.get("sasl.oauthbearer.method", "").lower() == "oidc":
        no_endpoint = {"sasl.oauthbearer.method": None, "sasl.oauthbearer.metadata.authentication.type": None}
        return nowhere | no_endpoint | {"oauth_cb": placeholder_token}
    return nowhere


def _dotted(settings: dict[str, Any]) -> dict[str, Any]:
    return {
        name if name.endswith("_cb") else name.replace("_", "."): value for name, value in settings.items()
    }
