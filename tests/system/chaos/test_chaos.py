import pytest

from tests.system.chaos.deployment import running
from tests.system.chaos.faults import SHARES
from tests.system.chaos.rounds import Round


@pytest.mark.timeout(900)
def test_clean_restarts_repeat_nothing_and_no_fault_breaks_a_guarantee(tmp_path):
    with running(tmp_path) as deployment:
        round_ = Round(deployment, seed=1)
        clean = round_.restart_cleanly()
        assert clean.violations == {}

        deployment.shorten_sessions()
        round_.run_with_faults(list(SHARES), records=3000)
        result = round_.check()

    assert result.violations == {}
    assert len(result.history.produced) > len(clean.history.produced) > 0
    assert (
        {"not-retryable", "exhausted"}
        <= set(result.dead_letters)
        <= {"not-retryable", "exhausted", "crashed"}
    )
