"""Actions run once, block nothing, and tell what happened."""

import re
import threading

from playwright.sync_api import expect

from redrive import Service, TransientError
from redrive.config.values import Address
from redrive.console.server import serving
from redrive.ops.history import read_command
from tests.support.handlers import Recorder, always
from tests.support.kafka import FOUR_LEVELS
from tests.support.letters import letter, prepare


def button(page, name):
    return page.get_by_role("button", name=name).first


def test_a_double_click_runs_once_and_waiting_replays_block_nothing(kafka, console, page):
    prepare(kafka)
    kafka.send_all((letter(kafka, n) for n in range(10)), kafka.dlq)
    page.goto(f"{(url := console())}/letters/{kafka.dlq}:0:0")
    csrf = page.locator("[name=csrf]").first.get_attribute("value")
    button(page, "Replay").dblclick()
    button(page, "Yes, replay").dblclick()
    expect(button(page, "Stop waiting")).to_be_visible()
    assert kafka.count(kafka.fast) == 1

    def replay(number):
        form = {"csrf": csrf, "id": f"{kafka.dlq}:0:{number}"}
        return page.request.post(f"{url}/replay", form=form).url

    # Without the script, both requests of a double click reach the console.
    assert replay(1) == replay(1)
    for number in range(2, 9):
        replay(number)
    page.goto(f"{url}/letters/{kafka.dlq}:0:9")
    button(page, "Discard").click()
    button(page, "Yes, discard").click()
    expect(page.locator("#outcome")).to_have_text("1 discarded.")

    page.goto(url)
    expect(page.locator("#operations form")).to_have_count(9)
    button(page, "Cancel").click()
    expect(page.locator("#operations form")).to_have_count(8)
    button(page, "Stop waiting").click()
    expect(page.locator("#operations form")).to_have_count(7)


def test_an_interrupted_replay_says_how_far_it_got_and_how_to_go_on(kafka, page, monkeypatch):
    prepare(kafka)
    kafka.send_all((letter(kafka, n) for n in range(200)), kafka.dlq)
    with serving(kafka.config(), Address("127.0.0.1", 0)) as url:
        # With this status, the letters that were sent still match the filters.
        page.goto(f"{url}/letters?status=all")
        page.get_by_label("Rate").fill("2/s")
        button(page, "Replay all").click()
        button(page, "Yes, replay").click()
        expect(page.locator("#operation")).to_contain_text(re.compile(r"Replaying: [1-9]"))
        button(page, "Stop").click()
        expect(page.locator("#outcome")).to_contain_text("Stopped after")
        first = kafka.count(kafka.fast)
        expect(page.locator("#outcome")).to_contain_text(f"{first} of 200 replayed")
        button(page, "Go on").click()
        expect(page.locator("h1")).to_have_text(f"Replay: {200 - first} dead letters")
        button(page, "Yes, replay").click()
        expect(page.locator("#operation")).to_contain_text(re.compile(r"Replaying: [1-9]"))
    expect(page.get_by_text("The last count was")).to_be_visible()
    expect(page.locator("progress")).to_be_hidden()
    # The restarted console is slow to read the ledger, so it first answers with its loading page.
    may_read = threading.Event()
    monkeypatch.setattr(
        "redrive.console.pages.operation.read_command",
        lambda *arguments: may_read.wait(30) and read_command(*arguments),
    )
    with serving(kafka.config(), Address.parse(url.removeprefix("http://"))):
        page.wait_for_event("response", lambda response: response.status == 202)
        may_read.set()
        expect(page.locator("#outcome")).to_contain_text(re.compile(r"The history shows [1-9]\d* replayed"))
        expect(page.locator(".command")).to_contain_text("dlq replay")


def test_pages_and_actions_finish_without_javascript(kafka, console, page):
    prepare(kafka)
    kafka.send_all([letter(kafka, 0)], kafka.dlq)
    plain = page.context.browser.new_page(java_script_enabled=False)
    plain.goto(console())
    plain.locator("[data-row]").click()
    button(plain, "Discard all").click()
    button(plain, "Yes, discard").click()
    expect(plain.locator("#outcome")).to_have_text("1 discarded.")


def test_a_replay_that_redis_skips_is_not_called_a_success(kafka, redis, console, page):
    handler = Recorder()
    config = kafka.config(handler, idempotency={"redis_url": redis.url, "key": "value.id"})
    prepare(kafka)
    kafka.send({"id": 0})
    kafka.send_all([letter(kafka, 0)], kafka.dlq)
    with Service(config):
        kafka.wait_for_commit()
        page.goto(f"{console(config)}/letters/{kafka.dlq}:0:0")
        button(page, "Replay").click()
        button(page, "Yes, replay").click()
        expect(page.locator("#outcome")).to_have_text(
            "1 replayed: 0 succeeded, 0 came back, 1 skipped as duplicates."
        )
    assert len(handler.calls) == 1


def test_the_first_page_shows_an_open_breaker_and_the_forecast(kafka, console, page):
    kafka.create()
    kafka.send(*range(100))
    config = kafka.config(always(TransientError("down")), retry_levels=FOUR_LEVELS, breaker={})
    with Service(config):
        page.goto(console(config))
        expect(page.locator("#banners")).to_contain_text("A breaker is open")
        expect(page.locator("main p", has_text="breaker")).to_contain_text("is held by its breaker")
        expect(page.locator("#outlook")).to_contain_text("The backlog is not shrinking")


def test_a_replay_asks_before_it_sends_what_may_undo_newer_work(kafka, console, page):
    prepare(kafka)
    kafka.send_all([letter(kafka, 0, key="not in the source")], kafka.dlq)
    page.goto(f"{console()}/letters/{kafka.dlq}:0:0")
    button(page, "Replay").click()
    expect(page.locator("#outcome")).to_have_text("0 replayed, 1 held back.")
    button(page, "Also send the 1").click()
    expect(page.locator(".command")).to_contain_text("--no-check-superseded")
    button(page, "Yes, replay").click()
    expect(button(page, "Stop waiting")).to_be_visible()
    assert kafka.count(kafka.waiting) == 1
