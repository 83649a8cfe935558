from concurrent.futures import Future
from unittest.mock import MagicMock

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient

from redrive.adapters.kafka.admin.cluster import Cluster
from redrive.adapters.kafka.clients import Clients


def test_a_broker_that_has_yet_to_learn_of_a_topic_is_asked_again(kafka, monkeypatch):
    kafka.create(retention_ms=123_000)
    describe, denials = AdminClient.describe_configs, [Future(), Future()]
    for denial in denials:
        denial.set_exception(KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART)))

    def lagging(admin, resources, **options):
        return {resources[0]: denials.pop()} if denials else describe(admin, resources, **options)

    monkeypatch.setattr(AdminClient, "describe_configs", lagging)
    settings = Cluster(Clients(kafka.config(print))).settings([kafka.topic])

    assert settings[kafka.topic]["retention.ms"] == "123000"


def test_a_group_whose_coordinator_is_moving_is_asked_again(kafka, monkeypatch):
    kafka.create()
    clients = Clients(kafka.config(print))
    cluster, make = Cluster(clients), clients.consumer
    moving = KafkaException(KafkaError(KafkaError.NOT_COORDINATOR))
    misled = [MagicMock(committed=MagicMock(side_effect=moving))]
    monkeypatch.setattr(clients, "consumer", lambda *a, **k: misled.pop() if misled else make(*a, **k))

    assert cluster.commits(kafka.group, [(kafka.topic, 0)]) == {}
    assert not misled
