"""Counters and histograms without locks. They are for one thread, and cheaper than the library's."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from itertools import accumulate, product

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily

Labels = tuple[str, ...]


class LabeledCounter:
    """A counter with labels. Every combination of the given label values starts at zero."""

    def __init__(self, name: str, **labels: Iterable[str]) -> None:
        self.name = name
        self._names = list(labels)
        self.counts = defaultdict[Labels, int](int, dict.fromkeys(product(*labels.values()), 0))

    def add(self, *labels: str, count: int = 1) -> None:
        """Add to the series that has these label values."""
        self.counts[labels] += count

    def family(self, group: str, help: str) -> CounterMetricFamily:
        """The counter in prometheus-client's form, with the `group` label added."""
        family = CounterMetricFamily(f"redrive_{self.name}", help, labels=["group", *self._names])
        for labels, count in self.counts.items():
            family.add_metric([group, *map(str, labels)], count)
        return family


class Buckets:
    """One series of a histogram."""

    __slots__ = ("_bounds", "counts", "total")

    def __init__(self, bounds: list[float]) -> None:
        self._bounds = bounds
        self.counts = [0] * (len(bounds) + 1)
        self.total = 0.0

    def observe(self, value: float, times: int = 1) -> None:
        """Count a value, `times` times."""
        self.counts[bisect_left(self._bounds, value)] += times
        self.total += value * times

    def observe_each(self, values: list[float]) -> None:
        """Count several values. This is quick if all are in the first bucket."""
        if max(values) <= self._bounds[0]:
            self.counts[0] += len(values)
            self.total += sum(values)
        else:
            for value in values:
                self.observe(value)


class Histogram:
    """A histogram with one series for each combination of the given label values."""

    def __init__(self, name: str, bounds: list[float], **labels: Iterable[str]) -> None:
        self.name = name
        self._names = list(labels)
        self._bounds = [*map(str, map(float, bounds)), "+Inf"]
        self.series = {each: Buckets(bounds) for each in product(*labels.values())}

    def family(self, group: str, help: str) -> HistogramMetricFamily:
        """The histogram in prometheus-client's form, with the `group` label added."""
        family = HistogramMetricFamily(f"redrive_{self.name}", help, labels=["group", *self._names])
        for labels, buckets in self.series.items():
            counts = list(zip(self._bounds, accumulate(buckets.counts), strict=True))
            family.add_metric([group, *labels], counts, buckets.total)
        return family
