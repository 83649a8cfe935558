"""Tests `redrive run --processes N`: one parent, whose children are the members of the group."""

import json
import os
import signal
import subprocess
from http.client import HTTPConnection

import pytest
from prometheus_client.parser import text_string_to_metric_families

from redrive import Service
from tests.support.forking import COMMAND
from tests.support.kafka import redrive
from tests.support.waiting import free_port, listening, wait_until


def get(port, path):
    connection = HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request("GET", path)
    with connection.getresponse() as response:
        return response.status, response.read().decode()


def by_process(port, name, **labels):
    families = text_string_to_metric_families(get(port, "/metrics")[1])
    samples = [each for family in families for each in family.samples if each.name == name]
    return {each.labels["process"]: each.value for each in samples if labels.items() <= each.labels.items()}


def children(parent):
    """Returns the id of each process that the parent has started, in order."""
    lines = parent.log.read_text().split("\n")[:-1]
    return [json.loads(line)["pid"] for line in lines if '"Process started"' in line]


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


def test_processes_share_the_work_and_a_killed_one_is_replaced_with_its_counts(kafka, replicas, tmp_path):
    port, file = free_port(), tmp_path / "out.jsonl"
    kafka.create(partitions=2)
    settings = kafka.settings(
        handler={"file": str(file)}, listen=f"127.0.0.1:{port}", kafka={"group.instance.id": "pod"}
    )
    parent = replicas.start(settings, "--processes", "2", "--stage", "main")

    def handle_ten_each(total):
        wait_until(lambda: kafka.members() == [1, 1] and get(port, "/readyz")[0] == 200)
        kafka.send_all({"value": "x" * 20_000, "partition": number % 2} for number in range(20))
        kafka.wait_for_commit()
        counts = by_process(port, "redrive_messages_total", stage="main", outcome="success")
        assert counts == {"0": total, "1": total}
        assert by_process(port, "redrive_handler_seconds_count", stage="main") == counts

    wait_until(lambda: listening(port))
    handle_ten_each(10)
    os.kill(children(parent)[0], signal.SIGKILL)
    wait_until(lambda: get(port, "/readyz")[0] == 503)
    assert get(port, "/livez")[0] == 200
    handle_ten_each(20)
    parent.stop()
    lines = map(json.loads, file.read_text().splitlines())
    assert sorted((each["offset"], each["partition"]) for each in lines) == [divmod(n, 2) for n in range(40)]
    assert [is_running(pid) for pid in children(parent)] == [False] * 3
    logs = map(json.loads, parent.log.read_text().splitlines())
    assert sorted(each["process"] for each in logs if each["message"] == "Stopped") == [0, 1]


def test_a_summary_of_the_users_goes_on_when_its_process_is_replaced(run_app):
    port = free_port()
    source = 'import prometheus_client; prometheus_client.Summary("sizes", "").observe(3)'
    parent = run_app(source, processes=2, listen=f"127.0.0.1:{port}")
    wait_until(lambda: listening(port) and by_process(port, "sizes_sum") == {"0": 3, "1": 3})
    os.kill(children(parent)[0], signal.SIGKILL)
    wait_until(lambda: by_process(port, "sizes_sum") == {"0": 6, "1": 3}, 20)


def test_ctrl_c_while_the_children_start_is_a_clean_stop(run_app, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, signal\n"
        "if '_REDRIVE_CHILD' in os.environ:\n"
        "    signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "    os.kill(os.getppid(), signal.SIGINT)\n"
        "    os.kill(os.getpid(), signal.SIGINT)\n"
    )
    parent = run_app("", processes=2)
    assert parent.wait(60) == 0
    assert not parent.logged("KeyboardInterrupt")


@pytest.mark.parametrize(("count", "error"), [("2", "/dev/stdin: is not a regular file"), ("257", "256")])
def test_a_piped_config_or_too_many_processes_is_refused_before_any_starts(kafka, count, error):
    # Even without the refusals, the unknown stage keeps the processes from starting.
    command = [*COMMAND, "run", "-c", "/dev/stdin", "--processes", count, "--stage", "none"]
    done = subprocess.run(command, input=json.dumps(kafka.settings()), capture_output=True, text=True)
    assert done.returncode == 2
    assert error in done.stderr


def test_sigterm_lets_a_running_call_finish(kafka, run_app, tmp_path):
    source = """
    def handle(message):
        mark("called")
        while not (HERE / "go").exists():
            time.sleep(0.01)
    """
    port = free_port()
    parent = run_app(source, processes=2, listen=f"127.0.0.1:{port}")
    kafka.send(1)
    wait_until((tmp_path / "called").exists)
    parent.send_signal(signal.SIGTERM)
    wait_until(lambda: not all(map(is_running, children(parent))))
    assert (get(port, "/readyz")[0], get(port, "/livez")[0]) == (503, 200)
    (tmp_path / "go").touch()
    assert parent.wait(60) == 0
    assert kafka.lag() == 0


@pytest.mark.parametrize(("number", "code"), [(signal.SIGKILL, -signal.SIGKILL), (signal.SIGTERM, 1)])
def test_no_child_outlives_the_parent_even_if_it_is_frozen(run_app, tmp_path, number, code):
    parent = run_app('mark(f"pid-{os.getpid()}")', processes=2, shutdown_timeout="0s")
    wait_until(lambda: len(list(tmp_path.glob("pid-*"))) == 2)
    os.kill(children(parent)[0], signal.SIGSTOP)
    parent.send_signal(number)
    assert parent.wait(60) == code
    wait_until(lambda: not any(map(is_running, children(parent))))


def test_the_parent_gives_up_on_a_process_that_keeps_ending(run_app):
    parent = run_app("os._exit(7)", processes=2)
    assert parent.wait(60) == 1
    assert parent.logged("has ended with exit code 7. It has ended 5 times within 10m")


def test_a_handler_that_cannot_be_loaded_ends_the_parent_without_a_restart(run_app):
    parent = run_app("del handle", processes=2)
    assert parent.wait(60) == 2
    assert len(children(parent)) == 2


def test_check_counts_the_processes_and_warns_of_too_few_partitions(kafka, tmp_path):
    kafka.create(partitions=2)

    def check(processes):
        (path := tmp_path / "redrive.yaml").write_text(json.dumps(kafka.settings(processes=processes)))
        lines = [json.loads(line) for line in redrive("check", "-c", path, "--json").stdout.splitlines()]
        (memory,) = (each["memory_bytes"] for each in lines if "memory_bytes" in each)
        return memory, any("with 2 partitions" in each.get("warning", "") for each in lines)

    one, _ = check(1)
    assert [check(2), check(3)] == [(2 * one + 70_000_000, False), (3 * one + 70_000_000, True)]


def test_a_service_in_an_application_says_that_it_ignores_processes(kafka, caplog):
    Service(kafka.config(print, processes=2))
    assert "processes is ignored" in caplog.text
