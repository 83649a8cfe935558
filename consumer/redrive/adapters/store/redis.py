"""The store in Redis: one script serves a whole batch of requests."""

import binascii
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from hashlib import blake2b
from importlib.resources import files
from typing import Any

from redis import RedisCluster
from redis import exceptions as errors

from redrive.adapters.store.connection import Address
from redrive.config.idempotency import IdempotencySettings
from redrive.config.model import Config, setting_error
from redrive.core.model.errors import RedriveError
from redrive.core.model.store import GRANTED, Answer, ClaimState, Operation, Request
from redrive.core.util.text import redacted

_SCRIPT = files(__package__).joinpath("serve.lua").read_text()
_PLAIN = {b"": GRANTED, b"d": Answer(ClaimState.DONE), b"t": Answer(ClaimState.TAKEN)}
_MISCONFIGURED = (errors.AuthenticationError, errors.NoPermissionError, errors.MovedError)
# An ACL's denial inside a script, and a Sentinel's of a login, have no class of their own.
_REFUSED = re.compile("ACL failure|user executing the script|AuthenticationError")


class Outage(RedriveError):
    """The store does not serve requests."""


class Refusal(Outage):
    """The store answers, and waiting is unlikely to change what it says."""


class RedisStore:
    def __init__(self, config: Config, settings: IdempotencySettings) -> None:
        if not settings.redis_url:
            raise setting_error(
                config, "idempotency.redis_url", "is required. Write it like redis://HOST:6379/0."
            )
        try:
            self._address = Address(settings.redis_url)
        except ValueError:
            # Without the cause, which may quote the password.
            cure = (
                "Write redis://HOST:6379/0, redis+sentinel://HOST:26379/SERVICE or redis+cluster://HOST:6379."
            )
            raise setting_error(config, "idempotency.redis_url", f"cannot be read. {cure}") from None
        self.address = self._address.shown
        self._config = config
        self._group = config.group.encode()
        self._times = round(settings.lease * 1000), max(round(settings.ttl * 1000), 1)
        self._client: Any = None
        # Each name comes twice in quick succession: for its claim, and for its mark.
        self.key = lru_cache(maxsize=4096)(self._key)

    def _key(self, name: str) -> bytes:
        digest = blake2b(name.encode(errors="surrogatepass"), digest_size=12).digest()
        text = binascii.b2a_base64(digest, newline=False)
        # The braces put all keys into 64 of a cluster's slots, so a batch takes at most 64 scripts.
        return b"redrive:1:{%c}%b:%b" % (text[0], self._group, text[1:])

    def serve(self, requests: list[Request]) -> list[Answer]:
        keys = [self.key(request.name) for request in requests]
        words = [request.operation + f" {request.token} {request.note}\n" for request in requests]
        with self._connected() as client:
            if isinstance(client, RedisCluster):
                lines = self._serve_by_slot(client, keys, words)
            else:
                lines = client.eval(_SCRIPT, len(keys), *keys, *self._times, "".join(words)).split(b"\n")
        return [_PLAIN.get(line) or _granted(line) for line in lines]

    def probe(self) -> None:
        """Raises unless the store can be written to."""
        self.serve([Request(Operation.CLAIM, "", "probe"), Request(Operation.RELEASE, "", "probe")])

    def risks(self) -> Iterator[str]:
        memory: dict[str, Any] = {}
        with suppress(Refusal), self._connected() as client:
            memory = client.info("memory")
        if (policy := memory.get("maxmemory_policy", "noeviction")) != "noeviction" and memory.get(
            "maxmemory"
        ):
            yield f"A full Redis evicts done marks ({policy}). Set maxmemory-policy noeviction."

    def _serve_by_slot(self, client: Any, keys: list[bytes], words: list[str]) -> list[bytes]:
        slots = defaultdict(list)
        for index, key in enumerate(keys):
            slots[key[: key.index(b"}")]].append(index)
        pipeline = client.pipeline()
        for indexes in slots.values():
            arguments = [*(keys[i] for i in indexes), *self._times, "".join(words[i] for i in indexes)]
            pipeline.execute_command("EVAL", _SCRIPT, len(indexes), *arguments)
        lines = [b""] * len(keys)
        for indexes, reply in zip(slots.values(), pipeline.execute(), strict=True):
            for index, line in zip(indexes, reply.split(b"\n"), strict=True):
                lines[index] = line
        return lines

    @contextmanager
    def _connected(self) -> Iterator[Any]:
        try:
            self._client = self._client or self._connect()
            yield self._client
        except (errors.RedisError, errors.RedisClusterException, OSError) as error:
            # A new client looks up the primary and the slots afresh.
            self._client = None
            # A pipeline's error quotes the whole command.
            cause = redacted(str(error).rpartition("caused error: ")[2]).rstrip(".")
            refused = isinstance(error, _MISCONFIGURED) or isinstance(error.__cause__, _MISCONFIGURED)
            if refused or _REFUSED.search(cause):
                cure = "Check the login in idempotency.redis_url, and its ACL. A cluster's URL begins redis+cluster://."
                raise Refusal(f"Redis at {self.address} refuses: {cause}. {cure}") from None
            cure = "Check idempotency.redis_url, and that Redis is running and has room."
            raise Outage(f"Cannot use Redis at {self.address}: {cause}. {cure}") from None

    def _connect(self) -> Any:
        try:
            return self._address.client()
        except TypeError as error:
            raise setting_error(
                self._config, "idempotency.redis_url", f"has an unknown option ({error})."
            ) from None


def _granted(line: bytes) -> Answer:
    _, lost, lost_alone, note = line.decode(errors="replace").split(" ", 3)
    return Answer(ClaimState.GRANTED, int(lost), int(lost_alone), note)
