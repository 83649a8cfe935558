import math
from types import SimpleNamespace

import pytest

from redrive.runtime import stepper as module
from redrive.runtime.inbox import Inbox
from redrive.runtime.stepper import Stepper


@pytest.fixture(autouse=True)
def stopped_clock(monkeypatch):
    monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: 100.0))


@pytest.mark.parametrize(
    ("is_quick", "starts_calls", "is_left"), [(True, True, True), (True, False, False), (False, True, False)]
)
def test_the_engine_is_left_to_a_worker_only_while_it_starts_quick_calls(is_quick, starts_calls, is_left):
    stepper = Stepper(iter([True, starts_calls]).__next__, lambda: math.inf, Inbox(), [])
    stepper.step_from_worker(True)
    stepper.step_from_worker(is_quick)
    assert stepper.is_left_to_worker == is_left


def test_the_loop_takes_a_result_whose_worker_found_the_engine_busy():
    def step():
        results.append("the result of the only new call")
        stepper.step_from_worker(True)
        return True

    stepper = Stepper(step, lambda: math.inf, Inbox(), results := [])
    stepper.step_from_worker(True)
    assert (len(results), stepper.is_left_to_worker) == (1, False)


def test_no_worker_steps_a_closed_engine():
    steps = []
    stepper = Stepper(lambda: steps.append(1), lambda: math.inf, Inbox(), [])
    stepper.step_from_worker(False)
    stepper.close()
    stepper.step_from_worker(False)
    assert steps == [1]
