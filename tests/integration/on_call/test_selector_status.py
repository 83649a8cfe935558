from redrive import Service
from tests.support.handlers import Recorder
from tests.support.waiting import wait_until


def test_status_names_a_selector_until_it_has_matched_a_record(kafka, cli, caplog):
    kafka.create()
    kafka.send(*[{"data": {"card": 1}}] * 100)
    with Service(kafka.config(Recorder(), redact=["value.card"])):
        kafka.wait_for_commit()
        assert "matched none of the first records: value.card in redact." in cli("status").stdout
        kafka.send({"card": 1})
        wait_until(lambda: "matched none" not in cli("status").stdout)
    assert caplog.text.count("matched none of the first records") == 1
