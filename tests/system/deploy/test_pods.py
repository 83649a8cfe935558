"""Runs the chart's pods as local processes on a real broker."""

from urllib.parse import urljoin

import pytest

from tests.support.waiting import wait_until
from tests.system.deploy.kubernetes import of_kind, render, responds_ok, template_of

HANDLER = """
def handle(message):
    if not message.replays:
        raise ConnectionError("down")
    print("handled", message.value["id"], flush=True)
"""


def pass_probes(process, deployment):
    [container] = template_of(deployment)["spec"]["containers"]
    [port] = container["ports"]
    assert {"name": "REDRIVE_LISTEN", "value": f"0.0.0.0:{port['containerPort']}"} in container["env"]
    for probe in "startupProbe", "readinessProbe", "livenessProbe":
        request = container[probe]["httpGet"]
        assert request["port"] == port["name"]
        wait_until(
            lambda path=request["path"]: responds_ok(process.http, path), explain=process.log.read_text
        )


@pytest.mark.parametrize(("layout", "replay"), [("single", "CronJob"), ("perStage", "Job")])
def test_in_the_charts_pods_a_record_climbs_the_ladder_and_is_replayed(
    layout, replay, kafka, redis, containers
):
    kafka.create()
    config = kafka.settings(
        handler="app:handle",
        create_topics=False,
        retry_levels=[{"delay": "50ms", "max_attempts": 1}] * 2,
        kafka={"bootstrap.servers": "${BROKERS}"},
        idempotency={"redis_url": "${file:/secrets/access/redis}"},
    )
    manifests = render(
        config=config,
        layout=layout,
        existingSecrets=["access"],
        topicsJob={"enabled": True},
        replay={"job" if replay == "Job" else "cronJob": {"enabled": True, "args": ["--rate", "100/s"]}},
    )

    def start(workload):
        secrets = {"access": {"BROKERS": kafka.address, "redis": redis.url}}
        return containers.start_pod(workload, manifests, code=HANDLER, secrets=secrets)

    def finish(kind, component):
        [job] = [each for each in of_kind(kind, manifests) if component in each["metadata"]["name"]]
        process = start(job)
        assert process.wait(60) == 0, process.log.read_text()

    finish("Job", "topics")
    pods = [(start(each), each) for each in of_kind("Deployment", manifests)]
    for process, deployment in pods:
        pass_probes(process, deployment)

    kafka.send({"id": 7})
    assert len(kafka.read(kafka.dlq, at_least=1)) == 1
    assert [kafka.count(topic) for topic in (kafka.fast, f"{kafka.topic}-retry-medium")] == [1, 1]

    finish(replay, "replay")
    wait_until(lambda: any(process.logged("handled 7") for process, _ in pods))
    wait_until(redis.client().keys)
    for process, _ in pods:
        assert f'group="{kafka.group}"' in process.http.get("/metrics").text
        process.stop()


def test_the_consoles_pod_takes_its_token_from_a_secret(kafka, containers):
    kafka.create()
    console = {"enabled": True, "tokenSecret": {"name": "console"}, "readOnly": True}
    manifests = render(config=kafka.settings(handler="app:handle"), console=console)
    [deployment] = [
        each for each in of_kind("Deployment", manifests) if each["metadata"]["name"].endswith("-console")
    ]
    token = "a-token-that-is-long-enough"
    process = containers.start_pod(deployment, manifests, secrets={"console": {"token": token}})
    wait_until(lambda: responds_ok(process.http, "/livez"), explain=process.log.read_text)
    redirect = process.http.get("/", headers={"Host": "orders-redrive-console:8070"})
    assert urljoin("/", redirect.headers["Location"]) == "/login"
    assert "read-only" in process.http.post("/login", data={"token": token}, follow_redirects=True).text
