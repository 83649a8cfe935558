import signal
import subprocess
import sys

from tests.support.kafka import Kafka
from tests.support.shown_commands import run_in_shell, shown_command
from tests.support.waiting import wait_until

HANDLER = """
from redrive import BusinessError

def handle(message):
    if message.value["id"] == 2:
        raise BusinessError("order is closed")
    if message.attempt == 1:
        raise TimeoutError
    print("handled", message.value, "on attempt", message.attempt)
"""


def test_the_commands_that_dev_suggests_work_despite_a_login_in_the_config(tmp_path):
    (tmp_path / "app.py").write_text(HANDLER)
    (tmp_path / "redrive.yaml").write_text("kafka: {security.protocol: ssl}")
    program, log = [sys.executable, "-m", "redrive"], tmp_path / "log"
    with log.open("w") as output:
        dev = subprocess.Popen([*program, "dev", "app:handle"], stdout=output, stderr=output)
    try:
        wait_until(lambda: "| redrive " in log.read_text(), explain=log.read_text)
        suggested = log.read_text().partition("| redrive ")[2].splitlines()[0]
        subprocess.run([*program, *suggested.split()], input=b'{"id": 1}', check=True)
        wait_until(lambda: "handled {'id': 1} on attempt 2" in log.read_text(), explain=log.read_text)
        listing = log.read_text().partition("  redrive dlq")[2].splitlines()[0]
        subprocess.run([*program, "dlq", *listing.split()], check=True)
        subprocess.run([*program, *suggested.split()], input=b'{"id": 2}', check=True)
        url = log.read_text().partition("The console is at ")[2].split()[0]
        assert "order is closed" in run_in_shell(shown_command(url, "letters") + " --json")
        dev.send_signal(signal.SIGINT)
        assert dev.wait(60) == 0
    finally:
        dev.kill()
        dev.wait()


def test_a_handler_can_publish_to_a_topic_that_the_embedded_broker_does_not_have_yet(tmp_path):
    (tmp_path / "app.py").write_text("def handle(message): message.publish('shipments', message.value)")
    program, log = [sys.executable, "-m", "redrive"], tmp_path / "log"
    with log.open("w") as output:
        dev = subprocess.Popen([*program, "dev", "app:handle"], stdout=output, stderr=output)
    try:
        wait_until(lambda: "| redrive " in log.read_text(), explain=log.read_text)
        suggested = log.read_text().partition("| redrive ")[2].splitlines()[0].split()
        subprocess.run([*program, *suggested], input=b'{"id": 1}', check=True)
        broker = Kafka(next(word for word in suggested if "127.0.0.1:" in word))
        wait_until(lambda: "shipments" in broker.topics(), explain=log.read_text)
        assert [record.value for record in broker.read("shipments", 1)] == [b'{"id":1}']
    finally:
        dev.kill()
        dev.wait()
