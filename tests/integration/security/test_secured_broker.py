"""One test runs every scenario, so that the broker starts once however the suite is spread over workers."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from redrive import Config, Service
from redrive.adapters.kafka.admin.cluster import Cluster
from redrive.adapters.kafka.clients import Clients
from tests.integration.security.secured_broker import PASSWORD, SecuredBroker, token
from tests.support.handlers import first_attempts_fail
from tests.support.kafka import Kafka, redrive
from tests.support.programs import ROOT
from tests.support.replicas import Replicas
from tests.support.waiting import wait_until

SECURED = "tests.integration.security.secured_broker"
SCRAM = "SCRAM-SHA-512"


def fails_until_replayed(message):
    if not message.replays:
        raise ConnectionError("down")


class OpsContext:
    """A service with a topic and a group of its own. `kafka` looks at them as the administrator."""

    def __init__(self, broker, directory):
        directory.mkdir()
        self.broker, self.directory, self.kafka = broker, directory, Kafka(broker.address)
        self.kafka.create()

    def settings(self, way=SCRAM, client=None, **changes):
        ladder = [{"delay": "50ms", "max_attempts": 1}]
        given = {"handler": f"{__name__}:fails_until_replayed", "retry_levels": ladder} | changes
        return self.kafka.settings(kafka=self.broker.login(way) | (client or {}), **given)

    def run(self, settings, *arguments, code=0):
        path = self.directory / "redrive.yaml"
        path.write_text(json.dumps(settings))
        done = redrive(*arguments, "-c", path, cwd=ROOT)
        assert done.returncode == code, done.stderr
        for secret in (PASSWORD, "eyJ", "PRIVATE KEY", "Traceback"):
            assert secret not in done.stdout + done.stderr
        return done

    def grant(self, settings, without=None):
        as_administrator = settings | {"kafka": {"bootstrap.servers": self.broker.address}}
        rows = map(json.loads, self.run(as_administrator, "topics", "plan", "--json").stdout.splitlines())
        grants = [(row["resource"], row["name"], each) for row in rows for each in row.get("operations", ())]
        assert without in (None, *grants)
        self.broker.allow(grant for grant in grants if grant != without)


def the_planned_acls_suffice_for_the_service_and_its_operator(site):
    kafka = site.kafka
    settings = site.settings(retry_levels=[{"delay": wait, "max_attempts": 1} for wait in ("50ms", "20m")])
    site.grant(settings)
    kafka.send(1)
    with Replicas(site.directory) as replicas:
        service = replicas.start(settings)
        wait_until(lambda: kafka.count(f"{kafka.topic}-retry-medium"), 60, service.log.read_text)
        assert '"waiting": 1' in site.run(settings, "status", "--json").stdout
        site.run(settings, "retries", "run-now", "--limit", 1, "--yes")
        kafka.read(kafka.dlq, 1)
        site.run(settings, "dlq", "replay", "--yes")
        kafka.read(kafka.fast, 2)
        kafka.wait_for_commit(kafka.fast, f"{kafka.group}-retry-fast")
        site.run(settings, "dlq", "purge", "--yes")
        service.stop()
    assert kafka.read(kafka.dlq) == []
    assert not any(map(service.logged, ("AUTHORIZATION", "uthorization failed", PASSWORD)))


def a_record_is_retried_after_a_login_by(way, site):
    handler = first_attempts_fail()
    site.grant(site.settings(way))
    site.kafka.send(1)
    with Service(Config(**site.settings(way, handler=handler))):
        wait_until(lambda: len(handler.calls) == 2)


def every_client_outlives_its_first_token(site):
    handler, expiries = first_attempts_fail(), []

    def counted(oauth_config):
        expiries.append((made := token(oauth_config))[1])
        return made

    site.grant(site.settings())
    site.run(site.settings("OAUTHBEARER"), "check")
    config = Config(**site.settings("OAUTHBEARER", {"oauth_cb": counted}, handler=handler))
    idle = Cluster(Clients(config))
    with Service(config):
        site.kafka.send(1)
        wait_until(lambda: len(handler.calls) == 2)
        last = max(expiries)
        wait_until(lambda: time.time() > last + 1)
        site.kafka.send(2)
        wait_until(lambda: len(handler.calls) == 4)
    assert site.kafka.topic in idle.topics([site.kafka.topic])


def a_failed_connection_names_its_cause(way, client, words, site):
    said = site.run(site.settings(way, client), "check", code=1).stderr
    assert all(word in said for word in words), said


def a_missing_read_acl_stops_the_service_and_is_named(resource, site):
    name = getattr(site.kafka, resource)
    site.grant(site.settings(), without=(resource, name, "Read"))
    said = site.run(site.settings(), "run", code=1).stderr.splitlines()[-1]
    assert all(word in said for word in ("Not allowed", f"{resource} {name}", "topics plan")), said


def a_dead_letter_waits_for_its_missing_acl(site):
    kafka, write = site.kafka, ("topic", site.kafka.dlq, "Write")
    site.grant(site.settings(), without=write)
    kafka.send(1)
    with Replicas(site.directory) as replicas:
        service = replicas.start(site.settings())
        wait_until(lambda: service.logged(f"Not allowed to write to {kafka.dlq}"), 60, service.log.read_text)
        assert kafka.lag(kafka.fast, f"{kafka.group}-retry-fast") == 1
        site.broker.allow([write])
        assert len(kafka.read(kafka.dlq, 1)) == 1
        service.stop()
    assert not service.logged(PASSWORD)


def test_a_secured_broker_serves_who_has_the_right_and_the_others_learn_why_not(tmp_path):
    with SecuredBroker(tmp_path) as broker, ThreadPoolExecutor(4) as pool:
        wrong, refused = {"sasl.password": f"not-{PASSWORD}"}, "refused the login"
        failures = [
            (SCRAM, wrong, [refused, "sasl.password"]),
            ("PLAIN", wrong, [refused, "sasl.password"]),
            (
                "OAUTHBEARER",
                {"oauth_cb": f"{SECURED}:token_for_nobody"},
                [refused, "token"],
            ),
            (SCRAM, {"ssl.ca.location": str(broker.client.cert)}, ["is not trusted", "ssl.ca.location"]),
            (SCRAM, {"security.protocol": "plaintext"}, ["TLS", "security.protocol"]),
            ("SSL", {"ssl.certificate.location": None, "ssl.key.location": None}, ["client certificate"]),
        ]
        scenarios = [
            the_planned_acls_suffice_for_the_service_and_its_operator,
            a_dead_letter_waits_for_its_missing_acl,
            every_client_outlives_its_first_token,
            *(partial(a_failed_connection_names_its_cause, *failure) for failure in failures),
            *(partial(a_record_is_retried_after_a_login_by, way) for way in ("PLAIN", "SSL")),
            *(partial(a_missing_read_acl_stops_the_service_and_is_named, on) for on in ("topic", "group")),
        ]
        runs = [pool.submit(each, OpsContext(broker, tmp_path / str(n))) for n, each in enumerate(scenarios)]
        if errors := [error for run in runs if (error := run.exception())]:
            raise ExceptionGroup("Scenarios have failed", errors)
