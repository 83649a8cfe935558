"""Answers the parent's probes and `/metrics` by asking each child."""

import threading
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException

from prometheus_client import Metric, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from redrive.runtime.processes.child import Child
from redrive.runtime.shutdown import Shutdown
from redrive.runtime.telemetry.monitor import Families

# Prometheus waits 10 s by default, and one stuck child must not cost it the others' metrics.
_TIMEOUT = 5.0

# A family's name, help and type, and a sample's name and labels.
_Series = tuple[tuple[str, str, str], str, frozenset[tuple[str, str]]]


class CombinedMonitor:
    """Gives every child's metrics with a `process` label. `children` is kept up to date by the parent.

    A counter goes on from its last scraped value when its process is replaced, so that a sum never falls.
    """

    def __init__(self, children: Mapping[int, Child], count: int, shutdown: Shutdown) -> None:
        self._children, self._count, self._shutdown = children, count, shutdown
        self._scraping = threading.Lock()
        # For each counter: the child that last reported it, the total of those before it, and the total now.
        self._counters: dict[_Series, tuple[Child, float, float]] = {}

    def live(self) -> bool:
        """False if a child says so or does not answer. One that is starting or being replaced is no fault."""
        answers = self._ask("/livez")
        return self._shutdown.failure is None and all(body is not None for _, _, body in answers)

    def ready(self) -> bool:
        """True while every process is ready."""
        ready = sum(body is not None for _, _, body in self._ask("/readyz"))
        return ready == self._count and not self._shutdown.is_requested

    def metrics(self) -> bytes:
        """The text for `/metrics`. A child that does not answer has its counters there, and no gauges."""
        values: dict[_Series, float] = {}
        with self._scraping:
            for number, child, body in self._ask("/metrics"):
                for series, value, is_counter in _parse(body or "", number):
                    if is_counter:
                        last, base, total = self._counters.get(series, (child, 0.0, 0.0))
                        base = base if last is child else total
                        self._counters[series] = child, base, base + value
                    else:
                        values[series] = value
            values |= {series: total for series, (_, _, total) in self._counters.items()}
        families: dict[str, Metric] = {}
        for (family, name, labels), value in values.items():
            families.setdefault(family[0], Metric(*family)).add_sample(name, dict(labels), value)
        return generate_latest(Families(list(families.values())))

    def _ask(self, path: str) -> list[tuple[int, Child, str | None]]:
        """Each child that listens, with its number and its answer. A failure's answer is None."""

        def ask(number: int) -> tuple[int, Child, str | None] | None:
            if (child := self._children.get(number)) is None or child.port is None:
                return None
            try:
                with closing(HTTPConnection("127.0.0.1", child.port, timeout=_TIMEOUT)) as connection:
                    connection.request("GET", path)
                    response = connection.getresponse()
                    return (
                        number,
                        child,
                        response.read().decode() if response.status == HTTPStatus.OK else None,
                    )
            except TimeoutError:
                return number, child, None
            except (OSError, HTTPException):  # The child is ending.
                return None

        with ThreadPoolExecutor(self._count) as pool:
            return [answer for answer in pool.map(ask, range(self._count)) if answer]


def _parse(text: str, number: int) -> Iterator[tuple[_Series, float, bool]]:
    """Yield each series of a child's metrics, its value, and whether that value only grows."""
    for family in text_string_to_metric_families(text):
        for sample in family.samples:
            # A `process` label of the user's own is renamed, in the way that Prometheus resolves a clash.
            labels = {"exported_process" if k == "process" else k: v for k, v in sample.labels.items()}
            pairs = frozenset([*labels.items(), ("process", str(number))])
            series = (family.name, family.documentation, family.type), sample.name, pairs
            is_counter = family.type in ("counter", "histogram", "summary") and "quantile" not in labels
            yield series, sample.value, is_counter
