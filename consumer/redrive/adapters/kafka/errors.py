"""Kafka's errors: which pass with time, and what to tell of the rest."""

import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from redrive.adapters.kafka.clients import Clients
from redrive.adapters.kafka.tokens import uses_tokens
from redrive.core.model.errors import RedriveError

TIMEOUT = 10.0

_DENIED = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
}
COORDINATOR_MOVING = {
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.NOT_COORDINATOR,
}
# Brokers learn of a new topic one by one, so one may deny a topic that another has just described.
TOPIC_SPREADING = {KafkaError.UNKNOWN_TOPIC_OR_PART}


class Denied(RedriveError):
    """An ACL is missing."""


@contextmanager
def explained(action: str) -> Iterator[None]:
    try:
        yield
    except KafkaException as failure:
        raise explain(failure.args[0], action) from failure


def explain(error: KafkaError, action: str) -> RedriveError:
    if error.code() in _DENIED:
        return Denied(
            f"Not allowed to {action} ({error.name()}). Grant the ACLs that `redrive topics plan` lists."
        )
    return RedriveError(f"Cannot {action}: {error.str()}")


def retry_while(ask: Callable[[], "Future[Any]"], passing: set[int]) -> "Future[Any]":
    """Asks again while the answer is one of the `passing` errors, which the admin client does not."""
    deadline = time.monotonic() + TIMEOUT
    while True:
        future = ask()
        if not failed_with(future, passing) or time.monotonic() > deadline:
            return future
        time.sleep(0.1)


def failed_with(future: "Future[Any]", codes: set[int]) -> bool:
    failure = future.exception()
    return isinstance(failure, KafkaException) and failure.args[0].code() in codes


def result(future: "Future[Any]", action: str, harmless: int | None = None) -> Any:
    try:
        return future.result()
    except KafkaException as failure:
        if failure.args[0].code() == harmless:
            return None
        raise explain(failure.args[0], action) from failure


def unreachable_message(clients: Clients, cause: str) -> str:
    cure = "Check bootstrap.servers and security.protocol, and that Kafka is running."
    protocol = clients.consumer_settings.get("security.protocol", "plaintext").lower()
    # The client reports no error when a broker hangs up on it.
    if protocol.endswith("plaintext") and re.search("no answer|Disconnected|Invalid response", cause):
        cure = f"A port that expects TLS treats {protocol} this way. {cure}"
    return f"Cannot reach Kafka at {clients.address}: {cause}. {cure}"


def refusal(clients: Clients, error: KafkaError) -> str | None:
    """What to say of a failure to connect that waiting will not mend."""
    kafka, cause = f"Kafka at {clients.address}", error.str()
    if error.code() == KafkaError._AUTHENTICATION:
        bearer = uses_tokens(clients.consumer_settings)
        login = " and the token's claims and expiry" if bearer else ", sasl.username and sasl.password"
        return f"{kafka} refused the login: {cause}. Check sasl.mechanism{login}."
    if "certificate verify failed" in cause:
        cure = "Set ssl.ca.location to its CA's certificate, and use a host name that it was issued for."
        return f"The certificate of {kafka} is not trusted: {cause}. {cure}"
    if re.search(r"alert (bad certificate|certificate|unknown ca)", cause):
        cure = "Check ssl.certificate.location and ssl.key.location."
        return f"{kafka} wants a client certificate that it trusts: {cause}. {cure}"
    return None
