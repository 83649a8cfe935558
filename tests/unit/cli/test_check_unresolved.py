"""Tests `redrive check --offline --allow-unresolved`."""

import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from redrive.cli.app import app


def check(text, flags="--offline --allow-unresolved --json"):
    Path("redrive.yaml").write_text(text if "group:" in text else f"group: g\ntopics: t\n{text}")
    return CliRunner().invoke(app, ["check", *flags.split()])


def test_missing_variables_and_files_are_listed_and_the_rest_is_checked():
    done = check("""
kafka:
  security.protocol: sasl_ssl
  sasl.mechanism: PLAIN
  sasl.username: ${NO_USER}
  sasl.password: ${file:password}
idempotency:
  redis_url: redis://:${NO_PASSWORD}@cache
""")
    lines = [json.loads(line) for line in done.stdout.splitlines()]
    assert (done.exit_code, lines[0]["attempt"]) == (0, 1)
    assert [line["warning"] for line in lines if "warning" in line] == [
        "kafka.sasl.username is not checked, because NO_USER is not set.",
        "kafka.sasl.password is not checked, because password cannot be read as text.",
        "idempotency.redis_url is not checked, because NO_PASSWORD is not set.",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "group: ?\ntopics: [?, ?]",
        "group: g\ntopics: ?",
        "concurrency: ?\ntimeout: ?\nlisten: ?\nformat: ?\nrate_limit: ?\nordering: ?\nlifespan: ?",
        "retry_levels: [{delay: ?, topic_suffix: ?}, {max_attempts: ?, topic_suffix: ?}]\ndlq: {topic: ?}",
        "handler: ?",
        "handlers: {a: {call: ?, when: {key: ?}}, b: {file: ?}}",
        "handler: {url: ?, headers: {Authorization: ?}}\nerrors: {business: [?], classify: ?}",
        "handler: {file: out}\nformat: avro\nschema: ?",
        "handler: {file: out}\nformat: avro\nschema_registry: {url: ?, basic.auth.user.info: ?}",
        "handler: {file: out}\nformat: avro\nschema_registry: {url: ?, ssl.ca.location: ?}",
        "kafka: {bootstrap.servers: ?, security.protocol: ?, session.timeout.ms: ?, acks: ?}",
        "kafka: {security.protocol: ssl, ssl.ca.location: ?, consumer: {ssl.key.pem: ?}}",
        "kafka: {security.protocol: sasl_ssl, sasl.mechanism: ?, sasl.password: ?}",
        "kafka: {security.protocol: sasl_ssl, sasl.mechanism: OAUTHBEARER, oauth_cb: ?}",
    ],
)
def test_a_setting_of_any_type_may_be_unresolved(text):
    done = check(text.replace("?", '"${UNSET}"'))
    assert done.exit_code == 0, done.output
    assert done.stdout.count("UNSET is not set") == text.count("?")


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("timeout: 30", "has no unit"),
        ("concurency: ${UNSET}", "Did you mean concurrency?"),
        ("kafka: {sasl.pasword: '${UNSET}'}", "Did you mean sasl.password?"),
        ("kafka: {sasl.jaas.config: '${UNSET}'}", "Java client"),
        ("kafka: {security.protocol: '${UNSET}', linger.ms: soon}", "Invalid value"),
        ("kafka: {security.protocol: '${UNSET}', lingr.ms: 5}", "Did you mean linger.ms?"),
        ("handler: nowhere:handle", "nowhere"),
    ],
)
def test_other_mistakes_are_still_found(text, error):
    done = check(text + "\nlisten: ${UNSET}")
    assert (done.exit_code, error in done.stderr) == (2, True), done.output


@pytest.mark.parametrize(
    ("flags", "error"), [("--offline", "is not set"), ("--allow-unresolved", "Add --offline")]
)
def test_both_flags_are_needed(flags, error):
    done = check("listen: ${UNSET}", flags)
    assert (done.exit_code, error in done.stderr) == (2, True)
