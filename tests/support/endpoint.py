"""A real HTTP server on loopback that records requests and answers them as the test specifies."""

import json
import ssl
import threading
import time
from collections import Counter
from contextlib import suppress
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple


class Request(NamedTuple):
    path: str
    headers: Message
    body: bytes
    port: int


class Endpoint(ThreadingHTTPServer):
    """Calls `answer` with each request.

    `answer` returns a status, or (status, headers, body). A body is bytes, or an iterable of chunks to
    stream.
    """

    request_queue_size = 128

    def __init__(self, answer=lambda request: 204, port=0, tls=None):
        super().__init__(("127.0.0.1", port), _RequestHandler)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.answer = answer
        self.requests = []
        self.closing = threading.Event()
        self.url = f"http{'s' if tls else ''}://127.0.0.1:{self.server_port}/ingest"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    @property
    def ids(self):
        return sorted(json.loads(request.body)["id"] for request in self.requests)

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()


class LimitedEndpoint(Endpoint):
    """Accepts `limit` requests in each second of the clock, and answers the others with 429."""

    def __init__(self, limit):
        self.limit, self.accepted, self.refused, self._lock = limit, Counter(), Counter(), threading.Lock()
        super().__init__(self._answer)

    def _answer(self, _request):
        with self._lock:
            second = int(time.time())
            allowed = self.accepted[second] < self.limit
            (self.accepted if allowed else self.refused)[second] += 1
        return 204 if allowed else 429


class _RequestHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.path, self.headers, body, self.client_address[1])
        self.server.requests.append(request)
        answer = self.server.answer(request)
        status, headers, body = answer if isinstance(answer, tuple) else (answer, {}, b"")
        if isinstance(body, bytes):
            headers, body = {"Content-Length": len(body), **headers}, [body]
        else:
            self.close_connection = True
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for part in body:
            self.wfile.write(part)

    do_GET = do_POST

    def log_message(self, *_):
        pass
