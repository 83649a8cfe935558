import pytest

from tests.support.kafka import redrive

SERVICE = ["-g", "g", "-t", "t"]


@pytest.mark.parametrize("flag", ["--help", "--version"])
def test_help_and_version_exit_0(flag):
    done = redrive(flag)
    assert done.returncode == 0
    assert "redrive" in done.stdout


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["chekc"], "No such command"),
        (["check"], "There is no redrive.yaml here"),
        (["check", "-c", "absent.yaml"], "absent.yaml: cannot be read"),
        (["check", *SERVICE], "bootstrap.servers: is required"),
        (["check", *SERVICE, "-X", "linger"], "NAME=VALUE"),
        (["check", *SERVICE, "-X", "sasl.usernme=a"], "Did you mean sasl.username?"),
        (["dev", "absent:handle"], "cannot be loaded"),
        (["dev"], "handler"),
        (["produce", "t", "--key", "a", "--key-field", "b"], "Keep one of the two"),
    ],
)
def test_bad_usage_exits_2_with_a_message(arguments, expected):
    done = redrive(*arguments)
    assert done.returncode == 2
    assert expected in done.stderr
    assert "Traceback" not in done.stderr


def test_a_bad_config_exits_2_with_one_line(tmp_path):
    (tmp_path / "redrive.yaml").write_text("group: g\ntopics: t\nretry_levels: [{}, {delay: 30}]")
    done = redrive("run")
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr == 'redrive.yaml: retry_levels[1].delay: "30" has no unit. Write 30s or 30ms.\n'
