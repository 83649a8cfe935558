from concurrent.futures import ThreadPoolExecutor

import pytest

from redrive.adapters.periodic import Periodic

AN_HOUR = 3600.0


def run_to_its_end(periodic, meanwhile=lambda: None):
    with ThreadPoolExecutor(1) as pool:
        ended = pool.submit(periodic.run)
        try:
            meanwhile()
            ended.result(timeout=30)
        finally:
            periodic.stop()


def counting(*, calls, pause, during=lambda periodic: None, delay=0.0):
    """Returns a runner that stops itself in the last of `calls` calls, and the list of its calls."""
    made = []

    def job():
        made.append(len(made) + 1)
        during(periodic)
        if len(made) == calls:
            periodic.stop()
        return pause

    periodic = Periodic(job, delay=delay)
    return periodic, made


def test_the_job_is_repeated_until_it_is_stopped():
    periodic, made = counting(calls=3, pause=0.001)
    run_to_its_end(periodic)
    assert made == [1, 2, 3]


def test_a_wake_ends_the_wait():
    periodic, made = counting(calls=1, pause=AN_HOUR, delay=AN_HOUR)
    run_to_its_end(periodic, meanwhile=periodic.wake)
    assert made == [1]


def test_a_wake_during_a_call_brings_another_call():
    periodic, made = counting(calls=2, pause=AN_HOUR, during=Periodic.wake)
    run_to_its_end(periodic)
    assert made == [1, 2]


def test_a_stop_ends_the_wait_without_a_call():
    periodic, made = counting(calls=1, pause=AN_HOUR, delay=AN_HOUR)
    run_to_its_end(periodic, meanwhile=periodic.stop)
    assert made == []


def test_an_error_of_the_job_reaches_the_owner():
    with pytest.raises(ZeroDivisionError):
        Periodic(lambda: 1 / 0).run()
