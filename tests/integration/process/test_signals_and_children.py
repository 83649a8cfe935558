"""Tests that the service's signal handlers and gc settings do not change the user's code or its children."""

import pytest

from tests.support.waiting import wait_until


def test_children_of_a_handler_can_be_terminated_and_the_service_goes_on(kafka, run_app, tmp_path):
    source = """
        def handle(message):
            child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[600])
            child.start()
            time.sleep(message.value)
            child.terminate()
            child.join(20)
            child.kill()
            program = subprocess.Popen(["sleep", "600"])
            program.terminate()
            assert (child.exitcode, program.wait()) == (-signal.SIGTERM, -signal.SIGTERM)
    """
    kafka.send(*[0] * 10, 0.2)
    replica = run_app(source, concurrency=1)
    kafka.wait_for_commit()
    kafka.send(0)
    kafka.wait_for_commit()
    assert (kafka.count(kafka.fast), replica.poll()) == (0, None)


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_forked_child_that_leaves_the_handler_exits(kafka, run_app, kind):
    source = f"""
        {kind} handle(message):
            if pid := os.fork():
                assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == message.value
            elif message.value == 3:
                sys.exit(3)
            elif message.value:
                raise KeyError
    """
    kafka.send(0, 1, 3, 0)
    replica = run_app(source, timeout="10s")
    kafka.wait_for_commit()
    assert kafka.count(kafka.fast) == 0
    replica.stop()


@pytest.mark.parametrize("kind", ["def", "async def"])
@pytest.mark.parametrize(
    ("install", "write"),
    [
        ("sys.stdout = stream", "print('from the child')"),
        ("logging.root.addHandler(logging.StreamHandler(stream))", "logging.error('from the child')"),
    ],
    ids=["stdout", "log handler"],
)
def test_a_child_can_write_to_a_stream_that_another_thread_was_writing_to_at_the_fork(
    kafka, run_app, tmp_path, kind, install, write
):
    source = f"""
        import io

        writing, forked = threading.Event(), threading.Event()

        class SlowFile(io.FileIO):
            def write(self, data):
                if threading.current_thread().name == "writer":
                    writing.set()
                    forked.wait()
                return super().write(data)

        stream = io.TextIOWrapper(io.BufferedWriter(SlowFile(HERE / "output.txt", "a")))
        {install}

        {kind} handle(message):
            options = dict(file=stream, flush=True)
            threading.Thread(target=print, args=["from the parent"], kwargs=options, name="writer").start()
            writing.wait()
            if pid := os.fork():
                forked.set()
                assert os.waitpid(pid, 0)[1] == 0
            else:
                signal.alarm(20)  # A child that hangs must not outlive the test.
                {write}
    """
    kafka.send(1)
    replica = run_app(source, timeout="60s")
    kafka.wait_for_commit()
    assert kafka.count(kafka.fast) == 0
    replica.stop()
    output = (tmp_path / "output.txt").read_text()
    assert (output.count("from the parent"), output.count("from the child")) == (1, 1)


def test_a_forked_child_that_awaits_does_not_run_the_parents_other_calls(kafka, run_app, tmp_path):
    source = """
        async def handle(message):
            with open(HERE / "calls.txt", "a") as calls:
                calls.write(str(message.value))
            if pid := os.fork():
                os.waitpid(pid, 0)
            await asyncio.sleep(0)
    """
    kafka.send(1, 2, 3)
    run_app(source)
    kafka.wait_for_commit()
    assert sorted((tmp_path / "calls.txt").read_text()) == ["1", "2", "3"]


def test_a_forked_child_that_awaits_does_not_resume_a_call_that_was_ready(kafka, run_app, tmp_path):
    source = """
        all_called = asyncio.Barrier(3)
        async def handle(message):
            await all_called.wait()
            with open(HERE / "calls.txt", "a") as calls:
                calls.write(str(message.value))
            if pid := os.fork():
                os.waitpid(pid, 0)
            await asyncio.sleep(0)
    """
    kafka.send(1, 2, 3)
    run_app(source)
    kafka.wait_for_commit()
    assert sorted((tmp_path / "calls.txt").read_text()) == ["1", "2", "3"]


@pytest.mark.parametrize("ending", ["None", "sys.exit(0)"])
def test_a_modules_own_signal_handler_runs_and_the_service_drains(kafka, run_app, tmp_path, ending):
    source = f"""
        signal.signal(signal.SIGTERM, lambda *_: mark("signalled") or {ending})
        def handle(message):
            mark("called")
            while not (HERE / "signalled").exists():
                time.sleep(0.02)
    """
    kafka.send(1)
    replica = run_app(source)
    wait_until((tmp_path / "called").exists)
    replica.stop()
    assert kafka.lag() == 0


def test_a_handlers_cyclic_garbage_is_collected_in_a_quiet_service(kafka, run_app, tmp_path):
    source = """
        import gc
        kept = []
        class Cycle:
            def __del__(self):
                mark("collected")
        def handle(message):
            gc.collect()
            cycle = Cycle()
            cycle.itself = cycle
            del cycle
            kept.extend([] for _ in range(5000))
    """
    kafka.send(1)
    run_app(source)
    wait_until((tmp_path / "collected").exists, 30)
