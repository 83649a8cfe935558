"""Runs HTTP and file handlers in a service on a real broker."""

import json

from redrive import Service
from tests.support.tls import certificate
from tests.support.waiting import free_port, wait_until


def test_a_handler_that_is_down_for_a_while_catches_up_and_the_others_are_called_once(kafka, serve):
    ledger, audit, port, ids = serve(), serve(), free_port(), list(range(30))
    handlers = {
        "ledger": {"url": ledger.url},
        "audit": {"url": audit.url},
        "search": {"url": f"http://127.0.0.1:{port}/ingest"},
    }
    ladder = [{"delay": "50ms", "max_attempts": 1}, {"delay": "1s", "max_attempts": 60}]
    kafka.create(partitions=2)
    kafka.send_all({"key": str(id), "value": {"id": id}} for id in ids)
    with Service(kafka.config(handlers=handlers, retry_levels=ladder)):
        kafka.wait_for_commit()
        assert ledger.ids == audit.ids == ids
        search = serve(port=port)
        kafka.wait_until_finished()
    assert ledger.ids == audit.ids == search.ids == ids
    assert all(int(request.headers["Redrive-Attempt"]) > 1 for request in search.requests)
    assert kafka.count(kafka.dlq) == 0


def test_a_message_that_an_endpoint_keeps_refusing_goes_to_the_fallback_file_with_its_origin(
    kafka, serve, tmp_path
):
    endpoint, spool = serve(lambda _: 503), tmp_path / "spool.jsonl"
    search = {"url": endpoint.url, "max_retries": 2, "fallback": {"file": str(spool)}}
    kafka.create()
    kafka.send({"id": 1}, key="acme", headers=[("tag", b"a")])
    with Service(kafka.config(handlers={"search": search})):
        wait_until(lambda: spool.exists() and spool.read_bytes().endswith(b"\n"))
    line = json.loads(spool.read_text())
    assert (line["topic"], line["offset"], line["key"]) == (kafka.topic, 0, "acme")
    assert (line["headers"], line["value"]) == ([["tag", "a"]], '{"id": 1}')
    assert (len(endpoint.requests), kafka.count(kafka.dlq)) == (3, 0)


def test_an_https_endpoint_is_called_only_once_its_certificate_is_trusted(
    kafka, serve, replicas, tmp_path, monkeypatch
):
    tls = certificate(tmp_path)
    endpoint = serve(tls=tls)
    settings = kafka.settings(handlers={"search": {"url": endpoint.url}}, max_retries=0)
    kafka.create()
    kafka.send({"id": 1})
    without_trust = replicas.start(settings)
    assert "certificate verify failed" in kafka.read(kafka.dlq, 1)[0]["error-message"]
    without_trust.stop()
    monkeypatch.setenv("SSL_CERT_FILE", str(tls.cert))
    replicas.start(settings)
    kafka.send({"id": 2})
    kafka.wait_for_commit()
    assert endpoint.ids == [2]
