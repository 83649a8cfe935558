import json


def test_logs_name_the_origin_and_ids_but_no_payload_and_summarise_repeats(kafka, replicas):
    kafka.create()
    headers = {"correlation-id": "c-1\x1b[2J", "causation-id": "c-0"}
    kafka.send(*({"id": n, "reject": True, "card": "4111-1111"} for n in range(500)), headers=headers)
    replica = replicas.start(kafka.settings())
    kafka.wait_for_commit()
    replica.stop()
    lines = [json.loads(line) for line in replica.log.read_text().splitlines()]
    dead = [line for line in lines if line["message"].startswith("Dead-lettering")]
    assert dead[0]["origin"].startswith(f"{kafka.topic}:0:")
    assert (dead[0]["attempt"], dead[0]["correlation_id"], dead[0]["causation_id"]) == (
        1,
        "c-1\x1b[2J",
        "c-0",
    )
    assert sum(line.get("more", 1) for line in dead) == 500
    assert len(lines) < 40
    assert not replica.logged("4111-1111")


def test_the_log_format_and_level_can_be_set(kafka, replicas):
    kafka.create()
    kafka.send({"id": 1, "reject": True}, headers={"correlation-id": "\x1b[2J"})
    replica = replicas.start(kafka.settings(), "--log-format", "text", "--log-level", "error")
    kafka.wait_for_commit()
    replica.stop()
    (line,) = replica.log.read_text().splitlines()
    assert "error   Dead-lettering  stage=main" in line
    assert r"correlation_id=\x1b[2J" in line
