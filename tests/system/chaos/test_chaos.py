import pytest

from tests.system.chaos.deployment import running
from tests.system.chaos.faults import SHARES
from tests.system.chaos.rounds import Round

# The rate limit keeps the buffers full with few records, however fast the host is.
LIMITS = {"buffer": {"records": 60}, "rate_limit": "100/s"}


@pytest.mark.timeout(900)
def test_clean_restarts_repeat_nothing_and_no_fault_breaks_a_guarantee(tmp_path):
    with running(tmp_path, LIMITS) as deployment:
        round_ = Round(deployment, seed=1)
        clean = round_.restart_cleanly(backlog=600)
        assert clean.violations == {}

        deployment.prepare_for_faults()
        round_.run_with_faults(list(SHARES), records=3000)
        result = round_.check()

    assert result.violations == {}
    assert len(result.history.produced) > len(clean.history.produced) > 0
    assert (
        {"not-retryable", "exhausted"}
        <= set(result.dead_letters)
        <= {"not-retryable", "exhausted", "crashed"}
    )
