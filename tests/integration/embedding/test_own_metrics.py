"""`service.metrics()` and `service.healthy`, for applications that serve their own endpoints."""

import asyncio
import threading
from asyncio import to_thread
from urllib.request import urlopen

from prometheus_client.parser import text_string_to_metric_families

from redrive import BusinessError, Service
from tests.support.waiting import free_port, wait_until


async def ignore(_message):
    pass


async def reject(_message):
    raise BusinessError("rejected")


def samples(text):
    return [sample for family in text_string_to_metric_families(text.decode()) for sample in family.samples]


def total(text, name, **labels):
    found = [each for each in samples(text) if each.name == name and labels.items() <= each.labels.items()]
    return sum(each.value for each in found)


def successes(text):
    return total(text, "redrive_messages_total", outcome="success")


def polling_threads():
    return {each for each in threading.enumerate() if each.name in ("redrive-offsets", "redrive-dlq")}


async def test_metrics_count_from_the_start_and_ask_kafka_only_once_they_are_wanted(kafka):
    before, service = polling_threads(), Service(kafka.config(ignore))
    kafka.send(1, 2, 3)
    async with service:
        await to_thread(kafka.wait_for_commit)
        assert polling_threads() <= before
        text = await to_thread(service.metrics)
        assert successes(text) == successes(service.metrics()) == 3
        assert all(each.name.startswith("redrive_") for each in samples(text))
        assert len(polling_threads() - before) == 2
    assert service.metrics() == b""


async def test_there_are_metrics_as_soon_as_the_block_is_entered(kafka, gate, monkeypatch):
    monkeypatch.setattr("redrive.runtime.cluster_poller.ClusterPoller._read", gate)
    service = Service(kafka.config(ignore))
    assert service.metrics() == b""
    async with service:
        assert total(service.metrics(), "redrive_stage_running", stage="main") == 1
        gate.open()


async def test_the_gauges_that_need_kafka_work_without_listen(kafka):
    kafka.send(1, 2)
    async with Service(kafka.config(reject)) as service:
        await to_thread(wait_until, lambda: total(service.metrics(), "redrive_dlq_pending_records") == 2)


async def test_a_stuck_engine_does_not_hold_up_the_loop_and_shows_in_health(kafka, gate, monkeypatch):
    monkeypatch.setattr("redrive.runtime.loop._STUCK_AFTER", 1)
    # A call that waited for the engine would outlast the gate.
    monkeypatch.setattr("redrive.runtime.telemetry.monitor._SCRAPE_TIMEOUT", 600)
    kafka.send(1)
    async with Service(kafka.config(reject, dlq={"save_if": gate})) as service:
        await gate.reached()
        assert total(service.metrics(), "redrive_stage_running", stage="main") == 1
        await to_thread(wait_until, lambda: not service.healthy)
        monkeypatch.setattr("redrive.runtime.telemetry.monitor._SCRAPE_TIMEOUT", 0.5)
        assert await to_thread(service.metrics) == service.metrics() == b""
        gate.open()
        await to_thread(wait_until, lambda: service.healthy and service.metrics())


async def test_run_collects_nothing_until_metrics_are_asked_for(kafka):
    before, service = polling_threads(), Service(kafka.config(ignore))
    running = asyncio.create_task(to_thread(service.run))
    try:
        kafka.send(1, 2, 3)
        await to_thread(kafka.wait_for_commit)
        assert polling_threads() <= before
        assert successes(await to_thread(service.metrics)) == 0
        kafka.send(4, 5)
        await to_thread(kafka.wait_for_commit)
        assert successes(await to_thread(service.metrics)) == 2
    finally:
        service.stop()
        await running


async def test_run_counts_from_the_start_if_metrics_were_asked_for_before_it(kafka):
    service = Service(kafka.config(ignore))
    assert service.metrics() == b""
    kafka.send(1, 2, 3)
    running = asyncio.create_task(to_thread(service.run))
    try:
        await to_thread(kafka.wait_for_commit)
        assert successes(await to_thread(service.metrics)) == 3
    finally:
        service.stop()
        await running


def test_listen_serves_the_same_counts(kafka):
    address = f"127.0.0.1:{free_port()}"
    kafka.send(1, 2)
    with Service(kafka.config(ignore, listen=address)) as service:
        kafka.wait_for_commit()
        with urlopen(f"http://{address}/metrics") as reply:
            assert successes(reply.read()) == successes(service.metrics()) == 2
