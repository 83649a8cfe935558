"""The `kafka:` section: librdkafka's properties, shared or for one side."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import PlainValidator

from redrive.config.section import InvalidSetting
from redrive.config.values import code

SIDES = ("consumer", "producer")

_COMMITS = "Redrive commits a record only when it is finished"
_FORWARDS = "Redrive needs every forward to be acknowledged by all replicas, once"
# property: (the values that agree with Redrive's own, why no other will do)
_FIXED = {
    "enable.auto.commit": (["false"], _COMMITS),
    "auto.commit.enable": (["false"], _COMMITS),
    "auto.commit.interval.ms": ([], _COMMITS),
    "enable.auto.offset.store": (["false"], _COMMITS),
    "enable.partition.eof": (["true"], "Redrive needs it to commit past transaction markers"),
    "acks": (["all", "-1"], _FORWARDS),
    "request.required.acks": (["all", "-1"], _FORWARDS),
    "enable.idempotence": (["true"], _FORWARDS),
    "delivery.report.only.error": (["false"], _FORWARDS),
    "transactional.id": ([], "Redrive forwards without transactions"),
    "group.id": ([], "each stage has its own group, named after the top-level `group`"),
}
_PEM = "Use PEM files: ssl.ca.location, ssl.certificate.location and ssl.key.location."
_JAVA_ONLY = {
    "sasl.jaas.config": "Use sasl.username and sasl.password.",
    "sasl.login.callback.handler.class": "Use oauth_cb or sasl.oauthbearer.method.",
    "ssl.truststore.location": _PEM,
    "ssl.truststore.password": _PEM,
    "ssl.truststore.type": _PEM,
    "ssl.keystore.type": _PEM,
    "max.poll.records": "Use the top-level `buffer` and `concurrency`.",
    "key.deserializer": "Remove it: keys are bytes.",
    "key.serializer": "Remove it: keys are bytes.",
    "value.deserializer": "Use the top-level `format`.",
    "value.serializer": "Use the top-level `format`.",
    "max.request.size": "Remove it: only the topic's max.message.bytes limits a record.",
    "buffer.memory": "Use queue.buffering.max.kbytes.",
    "fetch.max.wait.ms": "Use fetch.wait.max.ms.",
    "partitioner.class": "Use partitioner.",
    "max.block.ms": "Remove it.",
    "default.api.timeout.ms": "Use socket.timeout.ms.",
    "interceptor.classes": "Remove it.",
}
_RESETS = {
    **dict.fromkeys(["earliest", "smallest", "beginning"], "earliest"),
    **dict.fromkeys(["latest", "largest", "end"], "latest"),
}


class KafkaSettings:
    def __init__(self, given: Mapping[str, Any]) -> None:
        self.shared: dict[str, Any] = {}
        self.consumer: dict[str, Any] = {}
        self.producer: dict[str, Any] = {}
        for key, value in flatten(given):
            side, _, rest = key.partition(".")
            name, section = (rest, getattr(self, side)) if side in SIDES and rest else (key, self.shared)
            # REDRIVE_KAFKA__OAUTH_CB arrives with a dot.
            if name in ("oauth_cb", "oauth.cb"):
                section["oauth_cb"] = _callback(key, value)
            else:
                section[name] = _checked(key, name, value)

    @property
    def address(self) -> str:
        return str((self.shared | self.consumer).get("bootstrap.servers", ""))

    def __repr__(self) -> str:
        return f"KafkaSettings({self.address!r})"  # the rest may be secret


def flatten(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{name}.")
        elif isinstance(value, list):
            yield f"{prefix}{name}", ",".join(map(str, value))
        elif callable(value):
            yield f"{prefix}{name}", value
        elif value is not None:
            yield f"{prefix}{name}", str(value).lower() if isinstance(value, bool) else str(value)


def _callback(key: str, value: object) -> object:
    try:
        return code(value)
    except ValueError:
        # Without the value, which may be the token itself.
        raise InvalidSetting(
            key, "does not name a function. Write module:function, like app.auth:token."
        ) from None


def _checked(key: str, name: str, value: object) -> str:
    if not isinstance(value, str):
        raise InvalidSetting(key, "cannot be a function. Only oauth_cb takes one.")
    if name in _JAVA_ONLY:
        raise InvalidSetting(
            key, f"is a property of the Java client, and Redrive uses librdkafka. {_JAVA_ONLY[name]}"
        )
    # librdkafka takes a topic's properties under these prefixes too.
    bare = name.removeprefix("default.topic.config.").removeprefix("topic.")
    if bare in _FIXED and value.lower() not in _FIXED[bare][0]:
        raise InvalidSetting(key, f"cannot be changed: {_FIXED[bare][1]}. Remove it.")
    if bare != "auto.offset.reset":
        return value
    if value.lower() not in _RESETS or bare != name:
        raise InvalidSetting(key, f'"{value}" will not do. Set auto.offset.reset to earliest or latest.')
    return _RESETS[value.lower()]


def _settings(value: object) -> KafkaSettings:
    if isinstance(value, KafkaSettings):
        return value
    if not isinstance(value, Mapping):
        raise ValueError("must be a map of client properties. Write kafka: {bootstrap.servers: HOST:PORT}.")
    return KafkaSettings(value)


Kafka = Annotated[KafkaSettings, PlainValidator(_settings)]
