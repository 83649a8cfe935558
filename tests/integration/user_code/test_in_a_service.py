import json
import os
import subprocess

import pytest

OFFLINE = {"group": "g", "topics": ["t"], "kafka": {"bootstrap.servers": "127.0.0.1:1"}}


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_service_survives_a_handler_that_is_hostile_and_reconfigures_the_process(serve, kafka, kind):
    code = f"""
        import dataclasses, logging.config, os
        from redrive import BusinessError

        logging.config.dictConfig({{"version": 1}})

        @dataclasses.dataclass(frozen=True)
        class Rejected(BusinessError):
            def __bool__(self):
                raise SystemExit

        {kind} handle(message):
            os.chdir("/")
            logging.getLogger("app").warning("x", extra={{"order_no": message.value}})
            raise Rejected
    """
    lines = [json.loads(line) for line in serve(code, records=3).splitlines()]
    own = {(line["order_no"], line["origin"], line["attempt"]) for line in lines if line["logger"] == "app"}
    assert own == {(n, f"{kafka.topic}:0:{n}", 1) for n in range(3)}
    assert [line["category"] for line in lines if line["message"] == "Dead-lettering"] == ["business"] * 3


def test_a_relative_file_is_not_moved_by_a_change_of_directory_at_import(serve, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    code = """
        import os
        os.chdir("elsewhere")

        def handle(message):
            raise TimeoutError
    """
    serve(code, handler={"call": "app:handle", "fallback": {"file": "spool.jsonl"}}, max_retries=0)
    assert json.loads((tmp_path / "spool.jsonl").read_text())["value"] == "0"


def test_a_handler_can_import_a_neighbouring_module_during_its_call(serve, tmp_path):
    (tmp_path / "neighbour.py").write_text("import sys; print('The neighbour is imported', file=sys.stderr)")
    code = """
        import os

        def handle(message):
            os.chdir("/")
            import neighbour
    """
    assert "The neighbour is imported" in serve(code)


def test_a_users_file_hides_an_installed_module_only_from_the_users_code(project, tmp_path):
    for name in ("aiohttp", "yarl", "html"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('the wrong module')")
    (tmp_path / "mailbox.py").write_text("from wave import handle")
    (tmp_path / "wave.py").write_text("def handle(message): ...")
    handler = {"call": "mailbox:handle", "fallback": {"url": "http://127.0.0.1:1/"}}
    command = [*project("", OFFLINE | {"handler": handler}), "check", "--offline"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("arguments", [["check", "--offline"], ["run"]])
@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("from gevent import monkey; monkey.patch_all()", "gevent has monkey-patched"),
        ("import sys; sys.exit(0)", "cannot be loaded (SystemExit: 0)"),
        ("async def classify(error, message): ...", "Write a plain def"),
    ],
)
def test_code_that_cannot_work_is_refused_at_start(project, tmp_path, code, expected, arguments):
    command = project(f"{code}\ndef handle(message): ...", OFFLINE | {"errors": {"classify": "app:classify"}})
    # This stands in for gevent, and answers as it does after `patch_all()`.
    (tmp_path / "gevent").mkdir()
    (tmp_path / "gevent/monkey.py").write_text("patch_all = is_module_patched = lambda *_: True")
    result = subprocess.run([*command, *arguments], cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert (result.returncode, expected in result.stderr) == (2, True), result.stderr


def test_a_command_ends_although_the_users_module_has_started_a_thread_that_does_not(project, tmp_path):
    code = """
        import threading
        threading.Thread(target=threading.Event().wait).start()
        def handle(message): ...
    """
    command = [*project(code, OFFLINE), "check", "--offline"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stderr


def test_the_django_integration_refuses_an_asgiref_that_takes_no_executor(project, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import asgiref.sync\nasgiref.sync.ThreadSensitiveContext.__init__ = lambda self: None"
    )
    command = [*project("", OFFLINE | {"integrations": ["django"]}), "check", "--offline"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (result.returncode, '"asgiref>=3.14"' in result.stderr) == (2, True), result.stderr
