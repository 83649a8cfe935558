import gc

from confluent_kafka import Uuid

from redrive.ops.base.context import OpsContext


def live_ids():
    gc.collect()
    return sum(type(each) is Uuid for each in gc.get_objects())


def test_describing_a_topic_again_and_again_keeps_no_memory(kafka):
    kafka.create()
    cluster, before = OpsContext(kafka.config()).cluster, live_ids()
    ids = {cluster.topic_ids([kafka.topic])[kafka.topic] for _ in range(500)}
    cluster.close()
    assert len(ids) == 1
    assert live_ids() - before < 50
