import pytest

from benchmarks.outage import outage


@pytest.mark.parametrize("config", ["vendor-events.yaml", "outage-proof.yaml"])
def test_a_two_hour_outage_ends_with_every_record_handled_or_dead_lettered(config):
    result = outage(config, per_second=0.25)
    assert result.handled + result.dead_letters == result.sent == 1800
