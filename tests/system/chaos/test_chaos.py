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
        round_.suffer(list(SHARES), records=3000)
        verdict = round_.judge()

    assert verdict.violations == {}
    assert len(verdict.history.produced) > len(clean.history.produced) > 0
    assert (
        {"not-retryable", "exhausted"}
        <= set(verdict.dead_letters)
        <= {"not-retryable", "exhausted", "crashed"}
    )
