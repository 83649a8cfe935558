"""Creates a client for a single Redis server, Sentinel or Redis Cluster from a URL."""

from typing import Any
from urllib.parse import urlsplit

from redis import Redis, RedisCluster
from redis.backoff import NoBackoff
from redis.cluster import ClusterNode
from redis.connection import parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel


class Address:
    """A parsed Redis URL. `shown` is its hosts or socket path, which is safe to log.

    The constructor raises ValueError for an invalid URL.
    """

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        scheme, _, self._kind = parts.scheme.partition("+")
        login, at, hosts = parts.netloc.rpartition("@")
        self.shown = hosts or parts.path
        self._hosts = [urlsplit(f"//{host}") for host in hosts.split(",")]
        path = parts.path
        if self._kind == "sentinel":
            self._service, _, path = path.lstrip("/").partition("/")
            path = f"/{path}"
            if not self._service:
                raise ValueError("it names no service")
        single = f"{scheme}://{login}{at}{self._hosts[0].netloc}{path}?{parts.query}"
        given: dict[str, Any] = parse_url(single)  # type: ignore[no-untyped-call]
        # The timeouts turn a frozen server into an outage. Retries are off because the caller does its own.
        self._options: dict[str, Any] = {
            "socket_timeout": 3,
            "socket_connect_timeout": 3,
            "retry": Retry(NoBackoff(), 0),
        } | given
        self._options.pop("connection_class", None)
        if scheme == "rediss":
            self._options["ssl"] = True
        if scheme == "unix":
            self._options["unix_socket_path"] = self._options.pop("path", "")

    def client(self) -> Any:
        """Create a client. A cluster client connects at once, and the others connect on first use."""
        if not self._kind:
            return Redis(**self._options)
        options = {name: value for name, value in self._options.items() if name not in ("host", "port")}
        if self._kind == "cluster":
            options.pop("db", None)
            nodes = [ClusterNode(host.hostname, host.port or 6379) for host in self._hosts]  # type: ignore[no-untyped-call]
            return RedisCluster(startup_nodes=nodes, **options)
        login = {name: options.pop(f"sentinel_{name}", None) for name in ("username", "password")}
        shared = {name: value for name, value in options.items() if name.startswith(("s", "retry"))}
        sentinels = [(host.hostname or "", host.port or 26379) for host in self._hosts]
        sentinel = Sentinel(sentinels, sentinel_kwargs=shared | login, **options)
        return sentinel.master_for(self._service)
