"""Tests the OAUTHBEARER token settings."""

import json
import os
import time

import pytest

from redrive import Config, ConfigError, RedriveError, Service
from tests.support.endpoint import Endpoint
from tests.support.kafka import redrive
from tests.support.waiting import free_port

BEARER = {"security.protocol": "sasl_plaintext", "sasl.mechanism": "OAUTHBEARER"}


def settings(**kafka):
    return {"group": "g", "topics": ["t"], "kafka": {"bootstrap.servers": f"127.0.0.1:{free_port()}"} | kafka}


def check_offline(directory, kafka, **variables):
    (directory / "auth.py").write_text("def token(_):\n    open('called', 'w').close()\n")
    (directory / "redrive.yaml").write_text(json.dumps(settings(**kafka)))
    return redrive("check", "--offline", cwd=directory, env=os.environ | variables)


def test_an_offline_check_loads_the_callback_and_does_not_call_it(tmp_path):
    assert check_offline(tmp_path, BEARER | {"oauth_cb": "auth:token"}).returncode == 0
    assert not (tmp_path / "called").exists()
    misspelt = check_offline(tmp_path, BEARER, REDRIVE_KAFKA__OAUTH_CB="auth:tokn")
    assert misspelt.returncode == 2
    assert 'kafka.oauth_cb: "auth:tokn" cannot be loaded' in misspelt.stderr


def test_an_offline_check_does_not_call_the_token_endpoint(tmp_path):
    endpoint = Endpoint()
    oidc = {"method": "oidc", "client.id": "a", "client.secret": "b", "token.endpoint.url": endpoint.url}
    done = check_offline(tmp_path, BEARER | {"sasl.oauthbearer": oidc})
    endpoint.close()
    assert (done.returncode, endpoint.requests) == (0, [])


def unreachable(_):
    raise ConnectionError("no answer from https://me:s3cret@idp.example/token")


async def async_callback(_):
    return "s3cret", time.time() + 60


@pytest.mark.parametrize(
    ("kafka", "cause"),
    [
        (BEARER | {"oauth_cb": unreachable}, "oauth_cb raised ConnectionError: no answer"),
        (BEARER | {"oauth_cb": lambda _: "s3cret"}, "oauth_cb returned a str"),
        (BEARER | {"oauth_cb": lambda _: ("s3cret", 3600)}, "an expiry that has passed"),
        (BEARER | {"oauth_cb": async_callback}, "Write a plain def"),
        (BEARER | {"oauth_cb": "s3cret"}, "does not name a function"),
        (BEARER | {"sasl.password": unreachable}, "cannot be a function"),
        ({"oauth_cb": unreachable}, "would never be called"),
    ],
)
def test_an_invalid_callback_stops_the_start_and_no_secret_is_shown(kafka, cause):
    with pytest.raises((ConfigError, RedriveError), match=cause) as raised:
        Service(Config(handler=print, **settings(**kafka))).run()
    assert "s3cret" not in str(raised.value)
