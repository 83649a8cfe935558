"""Runs real Redis servers on loopback: a single server, a pair behind Sentinel, or a cluster."""

import subprocess
from contextlib import ExitStack, contextmanager

import redis

from tests.support.programs import program
from tests.support.tls import certificate
from tests.support.waiting import free_port, listening, wait_until

PASSWORD = "s3cret"


class RedisServer:
    def __init__(self, directory, *lines, tls=None, sentinel=False):
        self.port = free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self._tls = tls
        directory = directory / f"redis-{self.port}"
        directory.mkdir()
        listen = [f"port {self.port}"]
        if tls:
            files = f"tls-cert-file {tls.cert}", f"tls-key-file {tls.key}", f"tls-ca-cert-file {tls.cert}"
            modes = "tls-auth-clients no", "tls-cluster yes", "tls-replication yes"
            listen = ["port 0", f"tls-port {self.port}", *files, *modes, f"requirepass {PASSWORD}"]
        settings = ["bind 127.0.0.1", f"dir {directory}", "logfile log", *listen, *lines]
        (directory / "redis.conf").write_text("\n".join(settings) + "\n")
        self._command = [program("redis-server"), directory / "redis.conf", *["--sentinel"] * sentinel]

    def client(self):
        secure = {"ssl": True, "ssl_ca_certs": str(self._tls.cert), "password": PASSWORD} if self._tls else {}
        return redis.Redis("127.0.0.1", self.port, **secure)

    def start(self):
        self.process = subprocess.Popen(self._command)
        wait_until(lambda: listening(self.port))

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()


@contextmanager
def secured(directory):
    """Runs one server that requires TLS and a password. Yields its URL and a list with the server."""
    tls = certificate(directory)
    with RedisServer(directory, tls=tls) as server:
        yield f"rediss://:{PASSWORD}@127.0.0.1:{server.port}/3?ssl_ca_certs={tls.cert}", [server]


@contextmanager
def behind_sentinel(directory):
    """Runs a primary, a replica and a Sentinel with TLS and a password. Yields the URL and both servers."""
    tls = certificate(directory)
    with ExitStack() as stack:
        primary = stack.enter_context(RedisServer(directory, "repl-diskless-sync-delay 0", tls=tls))
        following = f"replicaof 127.0.0.1 {primary.port}", f"masterauth {PASSWORD}"
        replica = stack.enter_context(RedisServer(directory, *following, tls=tls))
        wait_until(lambda: replica.client().info()["master_link_status"] == "up")
        watching = (
            f"sentinel monitor main 127.0.0.1 {primary.port} 1",
            f"sentinel auth-pass main {PASSWORD}",
            "sentinel down-after-milliseconds main 3000",
            "sentinel failover-timeout main 5000",
        )
        sentinel = stack.enter_context(RedisServer(directory, *watching, tls=tls, sentinel=True))
        wait_until(lambda: sentinel.client().sentinel_slaves("main"))
        options = f"ssl_ca_certs={tls.cert}&sentinel_password={PASSWORD}"
        yield f"rediss+sentinel://:{PASSWORD}@127.0.0.1:{sentinel.port}/main/0?{options}", [primary, replica]


@contextmanager
def cluster(directory):
    """Runs a cluster of three nodes with TLS and a password. Yields its URL and the nodes."""
    tls, buses = certificate(directory), [free_port() for _ in range(3)]
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(RedisServer(directory, "cluster-enabled yes", f"cluster-port {bus}", tls=tls))
            for bus in buses
        ]
        for node, slots in zip(nodes, [(0, 5460), (5461, 10922), (10923, 16383)], strict=True):
            node.client().execute_command("CLUSTER", "ADDSLOTSRANGE", *slots)
            node.client().execute_command("CLUSTER", "MEET", "127.0.0.1", nodes[0].port, buses[0])
        wait_until(lambda: all(node.client().cluster("info")["cluster_state"] == "ok" for node in nodes))
        hosts = ",".join(f"127.0.0.1:{node.port}" for node in nodes[:2])
        yield f"rediss+cluster://:{PASSWORD}@{hosts}?ssl_ca_certs={tls.cert}", nodes
