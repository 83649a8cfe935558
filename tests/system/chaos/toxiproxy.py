"""Runs Toxiproxy on loopback. Its proxies can cut and delay connections."""

import json
import subprocess
from contextlib import contextmanager
from http.client import HTTPConnection

from tests.support.programs import go_program
from tests.support.waiting import free_port, listening, wait_until

PACKAGE = "github.com/Shopify/toxiproxy/v2/cmd/server@v2.11.0"


class Toxiproxy:
    def __init__(self, directory):
        self.port = free_port()
        self.log = directory / "toxiproxy.log"
        self.names = []

    def add(self, name, port):
        """Creates a proxy in front of a local port, and returns the proxy's address."""
        address = f"127.0.0.1:{free_port()}"
        self._request("POST", "/proxies", name=name, listen=address, upstream=f"127.0.0.1:{port}")
        self.names.append(name)
        return address

    @contextmanager
    def cut(self, name):
        """Closes the proxy's connections, and refuses new ones."""
        self._request("POST", f"/proxies/{name}", enabled=False)
        yield
        self._request("POST", f"/proxies/{name}", enabled=True)

    def delayed(self, name, milliseconds):
        return self._toxic(name, "latency", latency=milliseconds, jitter=milliseconds // 2)

    def muted(self, name):
        """Lets requests through and drops their replies. The connections close when the block ends."""
        return self._toxic(name, "timeout", timeout=0)

    @contextmanager
    def _toxic(self, name, kind, **attributes):
        toxics = f"/proxies/{name}/toxics"
        self._request("POST", toxics, name=kind, type=kind, stream="downstream", attributes=attributes)
        yield
        self._request("DELETE", f"{toxics}/{kind}")

    def _request(self, method, path, **body):
        connection = HTTPConnection("127.0.0.1", self.port, timeout=60)
        try:
            connection.request(method, path, json.dumps(body))
            reply = connection.getresponse()
            assert reply.status < 300, reply.read()
        finally:
            connection.close()

    def __enter__(self):
        command = [go_program("toxiproxy-server", PACKAGE), "-host", "127.0.0.1", "-port", str(self.port)]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        try:
            wait_until(lambda: listening(self.port), explain=self.log.read_text)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
