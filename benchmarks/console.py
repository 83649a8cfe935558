"""Measures the console with 200,000 dead letters and 200,000 waiting retries: python -m benchmarks.console"""

import html
import re
import subprocess
import sys
import time
from random import Random
from urllib.request import HTTPCookieProcessor, build_opener

from benchmarks.kafka import kafka_address
from benchmarks.runner import payload
from tests.support.kafka import Kafka
from tests.support.letters import letter, prepare
from tests.support.waiting import wait_until

COUNT = 200_000


def fill(kafka, topic, numbers=range(COUNT)):
    """Fills the DLQ or a level. One cause is rare, so its page must fetch records from all over the topic."""
    random = Random(0)
    value = payload(0, random)

    def record(n):
        due_in = None if topic == kafka.dlq else random.uniform(3600, 7200)
        kind = {"error_type": "Rare"} if n % 2000 == 0 else {}
        return letter(kafka, n, key=str(n), value=value, due_in=due_in, **kind)

    kafka.send_all(map(record, numbers), topic, compression_type="lz4")


def start(kafka, *words):
    flags = ["-b", kafka.address, "-t", kafka.topic, "-g", kafka.group]
    return subprocess.Popen([sys.executable, "-m", "redrive", *words, *flags], stdout=subprocess.PIPE)


def report(seconds, what):
    print(f"{seconds:6.2f} s  {what}", flush=True)


def measure_command(kafka, words, case):
    started = time.perf_counter()
    with start(kafka, *words.split()) as command:
        assert command.stdout.readline()
        report(time.perf_counter() - started, f"the first line of redrive {words}, with {case}")
        command.terminate()


def measure_pages(link, kafka):
    urlopen = build_opener(HTTPCookieProcessor()).open
    url = urlopen(link).url.rstrip("/")

    def get(path):
        """Returns the finished page and its time. The progress page that comes before it does not count."""
        started = time.perf_counter()
        while (response := urlopen(url + path)).status == 202:
            response.read()
        return html.unescape(response.read().decode()), time.perf_counter() - started

    def link(path, pattern):
        return "/" + re.search(rf'href="\./({pattern}[^"]*)"', get(path)[0])[1]

    started = time.perf_counter()
    get("/retries"), get("/letters")
    report(time.perf_counter() - started, "the first scan")
    causes = wait_until(lambda: re.findall(r'href="\.(/letters\?cause=\w+)"', get("/")[0]))
    searches = [
        f"/{name}?{query}" for name in ("letters", "retries") for query in ("error=rare", "where=key=1*")
    ]
    for path in searches:
        report(get(path)[1], f"{path}, the first search")
    lists = ["/letters", "/retries", "/retries?stage=retry-fast&since=1h", *searches]
    later = [link("/letters", r"letters\?after"), link("/retries", r"retries\?after")]
    single = [link("/letters?page=4000", "letters/"), link("/retries?page=4000", "retries/")]
    for path in [
        "/",
        *dict.fromkeys(causes),
        *lists,
        *later,
        "/letters?page=4000",
        "/retries?page=4000",
        *single,
    ]:
        report(max(get(path)[1] for _ in range(5)), f"{path[:40]}, the slowest of five")

    def after_arrivals(path):
        fill(kafka, kafka.dlq if path.startswith("/letters") else kafka.fast, range(100))
        return get(path)[1]

    for path in lists:
        report(max(after_arrivals(path) for _ in range(5)), f"{path} after 100 arrive, the slowest of five")


def main(kafka):
    fill(kafka, kafka.fast)
    measure_command(kafka, "status", "the retries")
    measure_command(kafka, "retries list", "the retries")
    fill(kafka, kafka.dlq)
    measure_command(kafka, "status", "the retries and the dead letters")
    with start(kafka, "console", "--listen", "127.0.0.1:0") as console:
        try:
            measure_pages(console.stdout.readline().decode().strip(), kafka)
        finally:
            console.terminate()


if __name__ == "__main__":
    with kafka_address() as address:
        kafka = Kafka(address)
        prepare(kafka, partitions=4)
        try:
            main(kafka)
        finally:
            for topic in (kafka.topic, kafka.dlq, kafka.fast):
                kafka.delete(topic)
