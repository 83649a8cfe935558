"""Tests logins and ACLs on a secured broker.

One test runs every scenario, so that the broker starts only once when tests run on parallel workers.
"""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from playwright.sync_api import expect

from redrive import Config, Service
from redrive.adapters.kafka.admin.cluster import Cluster
from redrive.adapters.kafka.clients import Clients
from redrive.config.values import Address
from redrive.console.server import serving
from tests.integration.console.browser import browser
from tests.integration.security.secured_broker import PASSWORD, USER, SecuredBroker, token
from tests.support.handlers import first_attempts_fail
from tests.support.kafka import Kafka, redrive
from tests.support.programs import ROOT
from tests.support.replicas import Replicas
from tests.support.shown_commands import run_in_shell
from tests.support.waiting import wait_until

SECURED = "tests.integration.security.secured_broker"
# Most scenarios log in with PLAIN, because each SCRAM login costs the client thousands of hashes.
SCRAM = "SCRAM-SHA-512"


def fails_until_replayed(message):
    if not message.replays:
        raise ConnectionError("down")


class SecuredService:
    """A service with its own topic and group. `kafka` accesses them with administrator rights."""

    def __init__(self, broker, directory):
        directory.mkdir()
        self.broker, self.directory, self.kafka = broker, directory, Kafka(broker.address)
        self.kafka.create()

    def settings(self, method="PLAIN", client=None, **changes):
        ladder = [{"delay": "50ms", "max_attempts": 1}]
        given = {"handler": f"{__name__}:fails_until_replayed", "retry_levels": ladder} | changes
        return self.kafka.settings(kafka=self.broker.login(method) | (client or {}), **given)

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


def the_planned_acls_suffice_for_the_service_and_its_operator(service):
    kafka = service.kafka
    settings = service.settings(retry_levels=[{"delay": wait, "max_attempts": 1} for wait in ("50ms", "20m")])
    service.grant(settings)
    kafka.send(1)
    with Replicas(service.directory, forks=True) as replicas:
        replica = replicas.start(settings)
        wait_until(lambda: kafka.count(f"{kafka.topic}-retry-medium"), 60, replica.log.read_text)
        assert '"waiting": 1' in service.run(settings, "status", "--json").stdout
        service.run(settings, "retries", "run-now", "--limit", 1, "--yes")
        kafka.read(kafka.dlq, 1)
        service.run(settings, "dlq", "replay", "--yes")
        kafka.read(kafka.fast, 2)
        kafka.wait_for_commit(kafka.fast, f"{kafka.group}-retry-fast")
        service.run(settings, "dlq", "purge", "--yes")
        replica.stop()
    assert kafka.read(kafka.dlq) == []
    assert not any(map(replica.logged, ("AUTHORIZATION", "uthorization failed", PASSWORD)))


def the_console_replays_with_the_planned_acls_and_never_shows_the_password(service):
    kafka, config = service.kafka, Config(**service.settings())
    service.grant(service.settings())
    kafka.send(1)
    login = [("-X", f"{name}={value}") for name, value in service.broker.login(SCRAM).items()]
    flags = [("-t", kafka.topic), ("-g", kafka.group), *login]
    with Service(config), serving(config, Address("127.0.0.1", 0), flags=flags) as url, browser() as chromium:
        kafka.read(kafka.dlq, 1)
        page = chromium.new_page()
        page.set_default_timeout(60_000)
        page.goto(url)
        page.get_by_role("link", name="ConnectionError: down").first.click()
        listing = page.locator(".command code", has_text="dlq list").inner_text()
        assert PASSWORD not in page.content()
        variables = {"KAFKA_SASL_USERNAME": USER, "KAFKA_SASL_PASSWORD": PASSWORD}
        assert json.loads(run_in_shell(f"{listing} --json", **variables))["id"] == f"{kafka.dlq}:0:0"
        page.get_by_role("button", name="Replay all").first.click()
        page.get_by_role("button", name="Yes, replay").click()
        expect(page.locator("#outcome")).to_contain_text("1 succeeded")


def a_record_is_retried_with_login_method(method, service):
    handler = first_attempts_fail()
    service.grant(service.settings(method))
    service.kafka.send(1)
    with Service(Config(**service.settings(method, handler=handler))):
        wait_until(lambda: len(handler.calls) == 2)


def every_client_outlives_its_first_token(service):
    handler, expiries = first_attempts_fail(), []

    def counted(oauth_config):
        expiries.append((made := token(oauth_config))[1])
        return made

    service.grant(service.settings())
    service.run(service.settings("OAUTHBEARER"), "check")
    config = Config(**service.settings("OAUTHBEARER", {"oauth_cb": counted}, handler=handler))
    idle = Cluster(Clients(config))
    with Service(config):
        service.kafka.send(1)
        wait_until(lambda: len(handler.calls) == 2)
        last = max(expiries)
        wait_until(lambda: time.time() > last + 1)
        service.kafka.send(2)
        wait_until(lambda: len(handler.calls) == 4)
    assert service.kafka.topic in idle.topics([service.kafka.topic])
    wait_until(lambda: idle.members(service.kafka.group) == 0)


def a_failed_connection_names_its_cause(method, client, words, service):
    stderr = service.run(service.settings(method, client), "check", code=1).stderr
    assert all(word in stderr for word in words), stderr


def a_missing_read_acl_stops_the_service_and_is_named(resource, service):
    name = getattr(service.kafka, resource)
    service.grant(service.settings(), without=(resource, name, "Read"))
    stderr = service.run(service.settings(), "run", code=1).stderr.splitlines()[-1]
    assert all(word in stderr for word in ("Not allowed", f"{resource} {name}", "topics plan")), stderr


def a_dead_letter_waits_for_its_missing_acl(service):
    kafka, write = service.kafka, ("topic", service.kafka.dlq, "Write")
    service.grant(service.settings(), without=write)
    kafka.send(1)
    with Replicas(service.directory, forks=True) as replicas:
        replica = replicas.start(service.settings())
        wait_until(lambda: replica.logged(f"Not allowed to write to {kafka.dlq}"), 60, replica.log.read_text)
        assert kafka.lag(kafka.fast, f"{kafka.group}-retry-fast") == 1
        service.broker.allow([write])
        assert len(kafka.read(kafka.dlq, 1)) == 1
        replica.stop()
    assert not replica.logged(PASSWORD)


@pytest.mark.slow
def test_authorized_clients_work_and_the_others_are_told_why_they_were_refused(tmp_path):
    with SecuredBroker(tmp_path) as broker, ThreadPoolExecutor(4) as pool:
        wrong, refused = {"sasl.password": f"not-{PASSWORD}"}, "refused the login"
        failures = [
            (SCRAM, wrong, [refused, "sasl.password"]),
            ("PLAIN", wrong, [refused, "sasl.password"]),
            (
                "OAUTHBEARER",
                {"oauth_cb": f"{SECURED}:token_without_subject"},
                [refused, "token"],
            ),
            (SCRAM, {"ssl.ca.location": str(broker.client.cert)}, ["is not trusted", "ssl.ca.location"]),
            (SCRAM, {"security.protocol": "plaintext"}, ["TLS", "security.protocol"]),
            ("SSL", {"ssl.certificate.location": None, "ssl.key.location": None}, ["client certificate"]),
        ]
        scenarios = [
            the_planned_acls_suffice_for_the_service_and_its_operator,
            the_console_replays_with_the_planned_acls_and_never_shows_the_password,
            a_dead_letter_waits_for_its_missing_acl,
            every_client_outlives_its_first_token,
            *(partial(a_failed_connection_names_its_cause, *failure) for failure in failures),
            *(partial(a_record_is_retried_with_login_method, method) for method in (SCRAM, "SSL")),
            *(partial(a_missing_read_acl_stops_the_service_and_is_named, on) for on in ("topic", "group")),
        ]
        runs = [
            pool.submit(each, SecuredService(broker, tmp_path / str(n))) for n, each in enumerate(scenarios)
        ]
        if errors := [error for run in runs if (error := run.exception())]:
            raise ExceptionGroup("Scenarios have failed", errors)
