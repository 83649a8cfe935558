import json

import pytest

from redrive import Config
from redrive.cli.demo.sample_service import VendorEvent
from redrive.config.advice import warnings
from tests.support.programs import ROOT


@pytest.mark.parametrize(
    ("name", "waits"),
    [
        ("vendor-events", [1] * 3 + [30] * 3 + [300] * 2 + [1800] * 2),
        ("high-priority", [0.5] * 5 + [5] * 5),
        ("batch", [5, 5, 120, 120]),
        ("exponential", [0.1, 0.2, 0.4]),
    ],
)
def test_each_bundled_ladder_has_the_expected_delays(name, waits):
    config = Config.load(ROOT / "topics" / f"{name}.yaml")
    assert [step.delay for step in config.ladder().steps()] == waits
    assert not warnings(config)
    assert not config.kafka.address


def test_vendor_events_equals_the_default_ladder():
    assert Config.load(ROOT / "topics/vendor-events.yaml").ladder() == Config(group="g", topics="t").ladder()


def test_the_sample_events_fit_the_sample_handler():
    lines = (ROOT / "topics/vendor-events.jsonl").read_text().splitlines()
    assert len({VendorEvent(**json.loads(line)).id for line in lines}) == len(lines) > 0
