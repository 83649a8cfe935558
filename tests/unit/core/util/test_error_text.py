import gc
import json
import logging
import time

import pytest

from redrive import BusinessError
from redrive.adapters.log_output import start_logging
from redrive.core.util.error_text import without_values
from redrive.testing import Harness

# Stack traces hold source lines, so this text must not appear in the source.
SECRET = "s3cret" + "Value"
QUOTES = [
    "GET /a?x=1&key={} failed",
    "https://hooks.slack.com/services/T01/B02/{}",
    "https://api.telegram.org/bot123:{}/sendMessage",
    "redis://:{}@cache:6379",
    "host=db password={} user=shop",
    'reply: {{"access_token": "{}"}}',
    "sent Authorization: Basic {}",
    "refused Bearer {}",
    "cannot verify eyJhbGciOiJIUzI1NiJ9.{}.abc",
    "(1062, \"Duplicate entry '{}' for key 'users.email'\")",
    "The duplicate key value is ({}).",
    "Value '{}' at 'key' failed to satisfy constraint",
    "failed\n[parameters: ('{}',)]\n(Background on this error)",
    "DETAIL:  Failing row contains (1, {}).",
    "[type=missing, input_value={{'a': '{}'}}, input_type=dict]",
]


@pytest.mark.parametrize("template", QUOTES)
def test_a_value_is_masked_in_a_text_and_in_its_repr(template):
    text = template.format(SECRET)
    masked = without_values(text)
    assert SECRET not in masked + without_values(repr(ValueError(text)))
    assert masked.startswith(template[:7])
    assert without_values(masked) == masked


@pytest.mark.parametrize("start", ["[parameters: ('", "Key (id)=(", "input_value='", "/a?key=", "token='"])
def test_a_value_is_masked_in_a_stored_text_that_was_cut_short(start):
    assert SECRET not in without_values(f"{start}{SECRET}…")


@pytest.mark.parametrize(
    "text",
    [
        "KeyError: 'token'",
        "Missing ['password', 'username']",
        "Is the server running? Check host=db port=5432",
        "A Bearer token is required",
        "[SQL: SELECT * FROM users WHERE password = ? AND id=?]",
        "503 for url: https://erp.example/v1/orders/7",
    ],
)
def test_a_text_that_quotes_no_value_stays(text):
    assert without_values(text) == text


def test_the_name_of_a_parameter_stays_where_the_error_mentions_it():
    text = "Column 'email' cannot be null\n[parameters: {'email': None}]"
    assert without_values(text) == "Column 'email' cannot be null\n[parameters: ***]"


@pytest.mark.parametrize(
    "piece",
    [*(each.partition("{}")[0] for each in QUOTES), "“", "Key (", "LINE 1: '", "?a", "Value \\'", "a"],
)
def test_masking_takes_time_in_proportion_to_the_text(piece, request):
    # A full garbage collection in the test's process takes far longer than the masking.
    gc.disable()
    request.addfinalizer(gc.enable)

    def seconds(size):
        text = " ".join(QUOTES) + " choice " + piece * (size // len(piece))
        began = time.thread_time()
        without_values(text)
        return time.thread_time() - began

    assert seconds(50_000) < 30 * seconds(5_000) + 0.02


def test_an_error_is_masked_for_each_handler_as_its_settings_say_and_the_record_is_not():
    def handle(message):
        raise BusinessError(f"{message.headers.get('x-api-key').decode()} is unknown to /pay?card={SECRET}")

    handlers = {"plain": {"call": handle}, "full": {"call": handle, "errors": {"details": "full"}}}
    harness = Harness(config={"handlers": handlers})
    harness.send({}, headers={"x-api-key": "abcdef123456"})
    harness.drain()
    assert {each.handler: each.error_message for each in harness.dead_letters} == {
        "plain": "*** is unknown to /pay?card=***",
        "full": f"abcdef123456 is unknown to /pay?card={SECRET}",
    }
    assert harness.dead_letters[0].message.headers.get("x-api-key") == b"abcdef123456"


def test_the_log_masks_the_lines_of_libraries_and_of_the_users_code(capsys, monkeypatch):
    root, own = logging.getLogger(), logging.getLogger("redrive")
    levels = root.level, own.level
    for owner, name, value in [(root, "handlers", []), (own, "filters", [])]:
        monkeypatch.setattr(owner, name, value)
    monkeypatch.setattr(logging, "basicConfig", logging.basicConfig)
    start_logging("INFO", readable=False)
    error = OSError(f"/pay?key={SECRET}")
    logging.getLogger("shop").error("Failed: %s", error, exc_info=error, extra={"cause": error})
    root.setLevel(levels[0])
    own.setLevel(levels[1])
    line = json.loads(capsys.readouterr().err)
    assert (line["message"], line["cause"]) == ("Failed: /pay?key=***", "/pay?key=***")
    assert line["exception"] == "OSError: /pay?key=***"
