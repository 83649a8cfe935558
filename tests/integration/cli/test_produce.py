import pytest

from tests.support.kafka import redrive
from tests.support.programs import ROOT


def test_a_key_goes_to_the_same_partition_as_with_the_java_producer(kafka):
    kafka.create(partitions=15)
    done = redrive(
        "produce", kafka.topic, "-b", kafka.address, "--key", "TT0124", "-H", "a=b=c", stdin="{ }\n"
    )
    assert done.stderr == f"Wrote 1 record to {kafka.topic}.\n"
    (record,) = kafka.read(kafka.topic)
    assert (record.partition, record.value, record.headers) == (10, b"{ }", [("a", b"b=c")])


def test_a_file_saved_on_windows_arrives_as_utf8_keyed_by_a_field(kafka, tmp_path):
    kafka.create()
    lines = (ROOT / "topics/vendor-events.jsonl").read_text().splitlines()
    (tmp_path / "events").write_bytes("\r\n\r\n".join(lines).encode("utf-8-sig"))
    redrive("produce", kafka.topic, "events", "-b", kafka.address, "--key-field", "vendor")
    records = kafka.read(kafka.topic)
    assert [record.value.decode() for record in records] == lines
    assert records[0].key == b"acme"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"{id: 2}", "is not JSON"),
        (b'{"id": NaN}', "is not JSON"),
        (b'"\xe9"', "is not UTF-8"),
        (b"{}", "has no id"),
    ],
)
def test_a_bad_line_in_a_file_is_named_before_anything_is_written(kafka, tmp_path, line, cause):
    kafka.create()
    (tmp_path / "events").write_bytes(b'{"id": 1}\n' + line)
    done = redrive("produce", kafka.topic, "events", "-b", kafka.address, "--key-field", "id")
    assert done.returncode == 2
    assert done.stderr.startswith(f"events: line 2: {cause}")
    assert kafka.count(kafka.topic) == 0


def test_a_bad_line_in_a_pipe_reports_how_many_records_were_written(kafka):
    kafka.create()
    done = redrive("produce", kafka.topic, "-b", kafka.address, stdin="1\n2\noops\n4\n")
    assert done.returncode == 2
    assert "Wrote 2 records" in done.stderr
    assert kafka.count(kafka.topic) == 2


def test_a_record_that_kafka_refuses_fails_the_command(kafka):
    kafka.create(max_message_bytes=100)
    done = redrive("produce", kafka.topic, "-b", kafka.address, stdin=str(list(range(1000))))
    assert done.returncode == 1
    assert "too large" in done.stderr


def test_a_missing_file_is_named(kafka):
    kafka.create()
    done = redrive("produce", kafka.topic, "absent.jsonl", "-b", kafka.address)
    assert (done.returncode, "absent.jsonl: cannot be read" in done.stderr) == (2, True)
