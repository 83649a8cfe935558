"""The console shows what is true, or says that it does not know."""

import re

from playwright.sync_api import expect

from redrive import Service
from redrive.console import cache
from tests.support.handlers import Recorder
from tests.support.kafka import Kafka
from tests.support.letters import letter, prepare


def banner(page, text):
    return page.locator("#banners p").filter(has_text=text)


def test_old_figures_and_old_pages_are_marked_with_their_age(kafka, console, page, monkeypatch):
    prepare(kafka)
    kafka.send_all([letter(kafka, 0)], kafka.dlq)
    page.goto(url := console())
    expect(page.locator("#pending")).to_have_text("1")

    # With no time allowed, the console is idle at once, and all that it has read is old.
    with monkeypatch.context() as patch:
        patch.setattr(cache, "_IDLE_AFTER", 0)
        patch.setattr(cache, "_STALE_AFTER", 0)
        kafka.send_all([letter(kafka, 1)], kafka.dlq)
        page.reload()
        expect(page.locator("#letters .age")).to_contain_text("old")
        expect(page.locator("#ladder .age")).to_contain_text("old")
    expect(page.locator("#pending")).to_have_text("2")
    expect(page.locator(".age")).to_have_count(0)

    page.clock.install()
    page.goto(f"{url}/letters")
    expect(page.locator("[data-row]")).to_have_count(2)
    expect(page.locator("#page-age")).to_be_hidden()
    page.clock.fast_forward("02:10")
    expect(page.locator("#page-age")).to_contain_text("This page was read 2 minutes ago")


def test_banners_name_a_stopped_service_and_deleted_topics(kafka, console, page):
    prepare(kafka)
    kafka.send_all([letter(kafka, 0)], kafka.dlq)
    page.goto(f"{(url := console())}/letters/{kafka.dlq}:0:0")
    expect(banner(page, "The service is not running")).to_be_visible()
    with Service(kafka.config(Recorder())):
        expect(page.locator("#banners p")).to_have_count(0)
    expect(banner(page, "The service is not running")).to_be_visible()

    kafka.delete(kafka.topic)
    kafka.delete(kafka.dlq)
    assert "no dead-letter topic yet" not in page.request.get(f"{url}/letters").text()
    expect(banner(page, f"The source topic {kafka.topic} was deleted")).to_be_visible()
    expect(banner(page, f"The dead-letter topic {kafka.dlq} was deleted")).to_be_visible()
    page.get_by_role("link", name="Overview").click()
    expect(page.get_by_text("because their topic was deleted")).to_be_visible()
    expect(banner(page, "unreachable")).to_have_count(0)

    kafka.create()
    expect(banner(page, f"The topic {kafka.topic} was deleted and created again")).to_be_visible()


def test_pages_say_that_kafka_is_down_and_recover_by_themselves(own_broker, console, page):
    kafka = Kafka(own_broker.address)
    kafka.create()
    page.goto(url := console(kafka.config()))
    expect(page.get_by_text("There is no dead-letter topic yet")).to_be_visible()
    for topic in (kafka.dlq, kafka.fast):
        kafka.create(topic)
    kafka.send_all((letter(kafka, n) for n in range(50)), kafka.dlq)

    replay = page.context.browser.new_page()
    replay.goto(f"{url}/letters")
    replay.get_by_label("Rate").fill("2/s")
    replay.get_by_role("button", name="Replay all").click()
    replay.get_by_role("button", name="Yes, replay").click()
    expect(replay.locator("#operation")).to_contain_text(re.compile(r"Replaying: [1-9]"))

    own_broker.kill()
    one = page.context.browser.new_page()
    one.goto(f"{url}/letters/{kafka.dlq}:0:49")
    page.goto(f"{url}/letters?status=all")
    for each in (page, one, replay):
        expect(banner(each, "Kafka is unreachable")).to_be_visible()
    expect(replay.locator("#stalled, #outcome")).to_contain_text("of 50 replayed")

    own_broker.start()
    expect(page.get_by_text("50 found")).to_be_visible()
    expect(one.get_by_role("button", name="Discard")).to_be_visible()
    expect(banner(page, "Kafka is unreachable")).to_have_count(0)
