"""Detects a broker that lacks the group protocol that the config asks for."""

import logging
from typing import Any

from confluent_kafka import KafkaError

from redrive.core.model.errors import RedriveError

_UNSUPPORTED = "ConsumerGroupHeartbeatRequest not supported by broker"


class ProtocolCheck:
    """Acts as a consumer's logger under `group.protocol: consumer`.

    On a broker older than 4.0 the client tries to join for ever, and says why only in its debug log.
    """

    def __init__(self, settings: dict[str, Any]) -> None:
        self._wanted = settings.get("group.protocol") == "consumer"
        self._debug = settings.get("debug")
        self._unsupported = False

    @property
    def properties(self) -> dict[str, Any]:
        """The consumer's properties that send its group's debug log here."""
        return (
            {"logger": self, "debug": ",".join(filter(None, [self._debug, "cgrp"]))} if self._wanted else {}
        )

    def log(self, level: int, template: str, *arguments: object) -> None:
        self._unsupported |= _UNSUPPORTED in str(arguments)
        logging.getLogger("redrive.librdkafka").log(level, template, *arguments)

    def check(self, error: KafkaError | None = None) -> None:
        """Raise RedriveError if the log or `error` shows that the broker lacks the protocol."""
        # A broker that has the protocol but has it turned off answers with an error.
        refused = self._wanted and error is not None and "ConsumerGroupHeartbeat" in error.str()
        if self._unsupported or (refused and "version not supported" in str(error).lower()):
            raise RedriveError(
                "kafka.group.protocol: the broker does not support `consumer`. It needs Kafka 4.0 or later, "
                "with that protocol turned on. Remove the setting, or set it to `classic`."
            )
