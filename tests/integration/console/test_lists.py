"""Tests the lists of dead letters and of waiting retries."""

import json
from urllib.parse import urlencode

from playwright.sync_api import expect

from redrive import DeadLetters, Service
from tests.support.avro_schemas import COUNT, framed
from tests.support.handlers import first_attempts_fail
from tests.support.letters import letter, prepare
from tests.support.registry import Registry
from tests.support.waiting import wait_until

SLOW = [{"delay": "20m"}]


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def found(page, count):
    expect(page.locator(".toolbar strong")).to_have_text(f"{count} found")


def listed(page):
    """Returns the number in each row's error."""
    return [int(text.split()[2]) for text in page.locator("[data-row]").all_inner_texts()]


def test_searches_and_pages_stay_true_while_letters_arrive(kafka, console, page):
    prepare(kafka, partitions=2)
    kafka.send_all((letter(kafka, n, key=str(n), age=100 - n) for n in range(30)), kafka.dlq)
    url = console()
    page.goto(f"{url}/letters")
    found(page, 30)
    first = listed(page)
    kafka.send_all((letter(kafka, n) for n in range(30, 35)), kafka.dlq)
    page.get_by_role("link", name="Older").click()
    found(page, 35)
    assert first + listed(page) == list(range(29, -1, -1))
    page.get_by_role("link", name="Newer").click()
    expect(page.get_by_text("Page 2 of 3")).to_be_visible()
    assert listed(page) == first
    page.goto(f"{url}/letters?page=2&after=nonsense")
    found(page, 35)
    assert listed(page) == list(range(9, -1, -1))

    for number, query in enumerate(["error=order 7", "where=value.id=7*"], 1):
        page.goto(f"{url}/letters?{query}")
        found(page, number)
        kafka.send_all([letter(kafka, 70 + number)], kafka.dlq)
        page.reload()
        found(page, number + 1)

    page.goto(f"{url}/letters?where=nonsense&since=soon&category=odd&error=kept")
    for name, typed, message in [
        ("Where", "nonsense", "This is not a condition"),
        ("Since", "soon", '"soon" is not a time'),
        ("Category", "odd", '"odd" is not a category'),
    ]:
        field = page.get_by_label(name, exact=True)
        expect(field).to_have_value(typed)
        expect(field).to_have_attribute("aria-invalid", "true")
        expect(page.locator(f"#{field.get_attribute('aria-describedby')}")).to_contain_text(message)
    expect(page.get_by_label("Error")).to_have_value("kept")


def test_a_registry_outage_breaks_no_list_and_leaves_no_wrong_result_behind(kafka, console, page):
    prepare(kafka)
    with Registry() as registry:
        value = framed(registry.add("t-value", COUNT), b"\x02")
        kafka.send_all([letter(kafka, 0, key=value, value=value)], kafka.dlq)
        kafka.send_all([letter(kafka, 0, key=value, value=value, due_in=600)], kafka.fast)
        registry.outage = 503, {}
        avro = {"format": "avro", "key_format": "avro", "schema_registry": {"url": registry.url}}
        url = console(kafka.config(**avro, redact=["value.secret"]))
        searches = [
            f"{name}?{query}"
            for name in ("letters", "retries")
            for query in ("where=value.n=1", "error=order")
        ]
        for path in ("letters", "retries"):
            page.goto(f"{url}/{path}")
            found(page, 1)
        page.locator("[data-row]").click()
        expect(page.locator("#payload")).to_be_visible()
        for path in searches:
            page.goto(f"{url}/{path}")
            expect(page.get_by_text("The search needs the schema registry")).to_be_visible()
        registry.outage = None
        # The console asks the registry again only half a second after a failure.
        wait_until(lambda: "1 found" in page.request.get(f"{url}/{searches[0]}").text())
        for path in searches:
            page.goto(f"{url}/{path}")
            found(page, 1)
        page.goto(url)
        expect(page.get_by_role("link", name="ConnectionError: order * failed")).to_be_visible()


def test_waiting_retries_can_be_searched_opened_and_acted_on(kafka, console, page):
    handler = first_attempts_fail()
    prepare(kafka)

    def retry(n):
        value = json.dumps({"id": n, "iban": "DE-SECRET"}).encode()
        return letter(kafka, n, key=f"k{n}", value=value, due_in=900 - n, message=f"order {n} DE-SECRET")

    kafka.send_all([*map(retry, range(5)), letter(kafka, 9, group="another", due_in=60)], kafka.fast)
    config = kafka.config(handler, retry_levels=SLOW, redact=["value.iban"])
    with Service(config):
        page.goto(f"{(url := console(config))}/retries")
        found(page, 5)
        assert listed(page) == [4, 3, 2, 1, 0]
        assert "SECRET" not in page.content()
        page.get_by_label("Where").fill("key=k[35]")
        press(page, "Filter")
        found(page, 1)
        kafka.send_all([retry(5)], kafka.fast)
        page.reload()
        found(page, 2)
        press(page, "Run all 2 now")
        press(page, "Yes, run now")
        wait_until(lambda: sorted(value["id"] for value in handler.values) == [3, 5])

        page.goto(f"{url}/retries/{kafka.fast}:0:1")
        expect(page.locator("main")).to_contain_text('"iban": "***"')
        assert "SECRET" not in page.content()
        page.goto(f"{url}/retries?stage=retry-fast")
        page.get_by_label(f"Tick {kafka.fast}:0:1").check()
        press(page, "Dead-letter ticked")
        press(page, "Yes, dead-letter")
        assert [each.key for each in kafka.read(kafka.dlq, 1)] == [b"k1"]
    assert sorted(value["id"] for value in handler.values) == [3, 5]
    # The first record still waits, so only the commit's metadata says that the others are finished.
    page.goto(f"{url}/retries")
    found(page, 3)
    assert listed(page) == [4, 2, 0]
    page.goto(f"{url}/retries/{kafka.fast}:0:1")
    expect(page.get_by_text("No retry waits with this id")).to_be_visible()

    kafka.delete(kafka.fast)
    kafka.create(kafka.fast)
    kafka.send_all(map(retry, range(10, 18)), kafka.fast)
    page.goto(f"{url}/retries")
    found(page, 8)


def test_a_retry_can_be_opened_and_run_now(kafka, console, page):
    handler = first_attempts_fail()
    kafka.create()
    kafka.send_all([{"key": "a", "value": 1}])
    with Service(config := kafka.config(handler, retry_levels=SLOW, ordering="strict")):
        url = console(config)
        wait_until(lambda: "1 found" in page.request.get(f"{url}/retries").text())
        page.goto(f"{url}/retries")
        page.locator("[data-row]").click()
        page.get_by_role("link", name="Follow this message").click()
        page.get_by_role("link", name="Open the waiting retry").click()
        press(page, "Run now")
        press(page, "Yes, run now")
        kafka.wait_until_finished()
    assert [call.attempt for call in handler.calls] == [1, 2]


def test_waiting_messages_lead_to_the_retry_and_then_the_dead_letter_ahead_of_them(kafka, console, page):
    kafka.create()
    kafka.send_all({"key": "a", "value": n} for n in range(3))
    config = kafka.config(first_attempts_fail(), retry_levels=SLOW, dlq={"hold_key": True})
    with Service(config):
        url = console(config)
        wait_until(lambda: "3 found" in page.request.get(f"{url}/retries").text())
        page.goto(url)
        expect(page.locator("#outlook")).to_contain_text("Waiting behind retries: 2 messages")
        page.goto(f"{url}/retries?category=transient")
        found(page, 1)
        page.goto(f"{url}/retries")
        expect(page.get_by_role("button", name="Run all 1 now")).to_be_visible()
        page.get_by_role("link", name="Waits behind the retry").first.click()
        expect(page.get_by_role("button", name="Run now")).to_have_count(0)
        page.get_by_role("link", name=f"{kafka.fast}:0:0").click()
        expect(page.locator("#behind")).to_have_text("2")
        press(page, "Dead-letter")
        press(page, "Yes, dead-letter")
        wait_until(lambda: "behind the dead letter" in page.request.get(f"{url}/retries").text())
        page.goto(f"{url}/retries")
        page.locator("[data-row]").first.click()
        page.get_by_role("link", name=f"{kafka.dlq}:0:0").click()
        expect(page.locator("#behind")).to_contain_text("2, until it is replayed or discarded")


def test_a_filtered_list_leads_to_its_oldest_rows_and_to_findings_that_keep_its_filters(kafka, console, page):
    def value(n):
        return json.dumps(
            {"items": [{"sku": "A[1]" if n < 50 else "B" if n < 60 else "ok"}], "n": n}
        ).encode()

    prepare(kafka)
    kafka.send_all({"value": value(n)} for n in range(200))
    kafka.send_all((letter(kafka, n, key=f"k{n}", value=value(n), age=60 - n) for n in range(60)), kafka.dlq)
    with DeadLetters(kafka.config()) as letters:
        cause = letters.stats().by_error[0].cause
    url, where = console(), "value.items.*.sku = [AB]* value.n = ??"
    page.goto(f"{url}/letters?{urlencode({'cause': cause, 'where': where})}")
    found(page, 50)
    page.set_viewport_size({"width": 360, "height": 740})
    page.get_by_role("link", name="Oldest").click()
    expect(page.locator(".row-summary").last).to_have_text("k10 · default")
    expect(page.locator(".row-summary").last).to_be_visible()
    page.get_by_role("link", name="Explain this cause").click()
    expect(page.locator("#explanation")).to_contain_text("50 dead letters")
    page.get_by_role("link", name='value.items.*.sku = "A[1]"').click()
    found(page, 40)


def test_a_found_message_shows_the_present_state_of_each_handler_first(kafka, console, page, cli):
    prepare(kafka)
    kafka.send_all((letter(kafka, 0, key="a b", handler=name) for name in ("mail", "search")), kafka.dlq)
    with DeadLetters(kafka.config()) as letters:
        letters.discard(handler="search")
    page.goto(f"{console()}/find?q=value.id = 0 key = a b")
    expect(page.locator(".now > span")).to_have_text(["mail pending", "search discarded"])
    assert "is now pending for mail, discarded for search." in cli("find", "--where", "key = a b").stdout
