import pytest

from redrive import ConfigError
from redrive.cli.options import Common


def test_flags_override_variables_which_override_the_file(load, monkeypatch):
    load("kafka: {bootstrap.servers: file}")
    for name in ["GROUP", "TOPICS", "BOOTSTRAP_SERVERS"]:
        monkeypatch.setenv(f"REDRIVE_{name}", "variable")
    flagged = Common(address="flag", topics=["flag"], group="flag")
    for config, winner in [(Common().config(), "variable"), (flagged.config(), "flag")]:
        assert (config.group, config.topics, config.kafka.address) == (winner, [winner], winner)


def test_a_flag_overrides_consumer_and_producer_properties_in_the_file(load):
    load("kafka: {consumer: {bootstrap.servers: file}, producer: {bootstrap: {servers: file}}}")
    kafka = Common(address="flag").config().kafka
    assert (kafka.address, kafka.producer) == ("flag", {})


def test_flags_can_set_both_a_shared_and_a_consumer_only_value(load):
    load()
    kafka = Common(properties=["consumer.client.id=one", "client.id=both"]).config().kafka
    assert (kafka.shared, kafka.consumer) == ({"client.id": "both"}, {"client.id": "one"})


def test_a_double_underscore_in_a_variable_separates_nested_keys(load, monkeypatch):
    monkeypatch.setenv("REDRIVE_DLQ__RETENTION", "2d")
    monkeypatch.setenv("REDRIVE_KAFKA__CONSUMER__CLIENT_ID", "mine")
    config = load("dlq: {topic: dead}\nkafka: {consumer: {client.id: file}}")
    assert (config.dlq.topic, config.dlq.retention) == ("dead", 2 * 86_400)
    assert config.kafka.consumer == {"client.id": "mine"}


def test_a_mistake_names_the_variable_or_flag_that_made_it(load, load_error, monkeypatch):
    load()
    with pytest.raises(ConfigError, match=r"^-X: kafka\.acks: cannot be changed"):
        Common(properties=["acks=1"]).config()
    monkeypatch.setenv("REDRIVE_TIMEOUT", "30")
    assert load_error().startswith("REDRIVE_TIMEOUT: timeout:")


def test_a_variable_is_not_blamed_for_a_key_that_only_begins_like_it(load_error, monkeypatch):
    monkeypatch.setenv("REDRIVE_GROUP", "other")
    assert load_error("group_id: x").startswith("redrive.yaml: group_id:")


def test_variables_that_kubernetes_injects_change_nothing(load, monkeypatch):
    plain = repr(load())
    for name in ["REDRIVE_PORT", "REDIS_PORT", "KAFKA_PORT", "REDRIVE_PORT_80_TCP", "REDRIVE_DLQ_PORT"]:
        monkeypatch.setenv(name, "tcp://127.0.0.1:80")
    assert repr(load()) == plain


def test_references_expand_to_variables_and_file_contents(load, monkeypatch, tmp_path):
    monkeypatch.setenv("LOGIN", "a: #b")
    (tmp_path / "secret").write_bytes(b"${hunter2}\r\n")
    config = load(
        "kafka:\n  sasl.username: ${LOGIN}\n  sasl.password: ${file:secret}\n"
        "  client.id: ${NOT_SET:-fallback}\n  client.rack: $${LOGIN}"
    )
    assert list(config.kafka.shared.values()) == ["a: #b", "${hunter2}", "fallback", "${LOGIN}"]
    assert "hunter2" not in repr(config)


@pytest.mark.parametrize(
    ("reference", "cause"), [("NOT_SET", "is not set"), ("file:absent", "cannot be read")]
)
def test_an_unresolved_reference_names_its_key(load_error, reference, cause):
    message = load_error(f"kafka:\n  sasl.password: ${{{reference}}}")
    assert message.startswith("redrive.yaml: kafka.sasl.password:")
    assert cause in message


@pytest.mark.parametrize("key", ["sasl.password:", "sasl:\n    password:"])
def test_an_overridden_reference_need_not_resolve(load, monkeypatch, key):
    monkeypatch.setenv("REDRIVE_KAFKA__SASL_PASSWORD", "${as is}")
    assert load(f"kafka:\n  {key} ${{NOT_SET}}").kafka.shared == {"sasl.password": "${as is}"}
