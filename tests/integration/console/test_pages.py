import json

from playwright.sync_api import expect

from redrive import BusinessError, Service
from tests.support.handlers import Recorder, first_attempts_fail
from tests.support.letters import letter, prepare
from tests.support.waiting import wait_until

MARKUP = "</textarea>\"'><img src=x class=injected><script>document.title='x'</script>"


def press(page, name):
    page.get_by_role("button", name=name).first.click()


def test_a_cause_can_be_opened_from_the_overview_and_replayed(kafka, console, page):
    handler = Recorder(
        lambda message: not message.replays and BusinessError(f"order {message.value} is closed")
    )
    kafka.create(partitions=2)
    kafka.send(*range(60))
    with Service(kafka.config(handler)):
        page.goto(console())
        expect(page.locator("#pending")).to_have_text("60")
        page.get_by_role("link", name="BusinessError: order * is closed").click()
        page.get_by_role("link", name="Older").click()
        expect(page.get_by_text("Page 2 of 3")).to_be_visible()
        page.get_by_label("Rate").fill("500/s")
        press(page, "Replay all 60")
        expect(page.get_by_role("button", name="Yes, replay")).to_be_visible()
        expect(page.locator(".command code")).to_contain_text("--rate 500/s --wait")
        assert len(handler.calls) == 60
        press(page, "Yes, replay")
        expect(page.locator("#outcome")).to_have_text("60 replayed: 60 succeeded, 0 came back.")
        page.get_by_role("link", name="Back to the overview").click()
        expect(page.locator("#pending")).to_have_text("0")
        expect(page.get_by_text("No dead letter is pending.")).to_be_visible()


def test_a_dead_letter_can_be_found_discarded_by_keyboard_and_replayed_with_an_edited_payload(
    kafka, console, page
):
    handler = Recorder()
    prepare(kafka)
    kafka.send_all((letter(kafka, n, age=60 - n) for n in range(12)), kafka.dlq)
    with Service(kafka.config(handler)):
        url = console()
        page.goto(f"{url}/letters?where=value.id=1*")
        expect(page.get_by_text("3 found")).to_be_visible()
        for key in "jjx":
            page.keyboard.press(key)
        press(page, "Discard ticked")
        press(page, "Yes, discard")
        expect(page.locator("#outcome")).to_have_text("1 discarded.")
        page.goto(f"{url}/letters/{kafka.dlq}:0:10")
        expect(page.get_by_text("Discarded by")).to_be_visible()
        page.get_by_text("Edit the payload").click()
        page.get_by_label("The edited payload").fill('{"id":\n"mended"}')
        press(page, "Replay")
        press(page, "Yes, replay")
        wait_until(lambda: handler.calls)
    assert [call.raw for call in handler.calls] == [b'{"id":\n"mended"}']


def test_waiting_retries_can_be_run_now(kafka, console, page):
    handler = first_attempts_fail()
    kafka.create()
    kafka.send(1, 2)
    with Service(config := kafka.config(handler, retry_levels=[{"delay": "20m"}])):
        kafka.read(kafka.fast, 2)
        page.goto(console(config))
        press(page, "Run now")
        press(page, "Yes, run now")
        kafka.wait_until_finished()
    assert sorted((call.value, call.attempt) for call in handler.calls) == [(1, 1), (1, 2), (2, 1), (2, 2)]


def test_markup_in_every_field_shows_as_text(kafka, console, page):
    texts = dict.fromkeys(["handler", "error_type", "message", "stacktrace", "key"], MARKUP)
    value = json.dumps({MARKUP: MARKUP}).encode()
    prepare(kafka)
    kafka.send_all([letter(kafka, 0, value=value, headers=[(MARKUP, MARKUP)], **texts)], kafka.dlq)

    def shows_text():
        expect(page.locator("main")).to_contain_text(MARKUP)
        assert page.locator(".injected, main script").count() == 0

    page.goto(url := console())
    for _page in ("first", "cause"):
        shows_text()
        page.locator("[data-row]").click()
    shows_text()
    assert page.get_by_label("The edited payload").input_value().encode() == value
    press(page, "Discard")
    shows_text()
    page.goto(f"{url}/letters?category={MARKUP}")
    shows_text()
