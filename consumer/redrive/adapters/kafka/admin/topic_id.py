"""Takes the id from a topic's description, without the memory leak that the Kafka client has there."""

import ctypes
import sys
from types import SimpleNamespace

from confluent_kafka.admin import TopicDescription

# Only this object refers to its `topic_id`, so that has the reference count of an id that is not leaked.
_WITHOUT_LEAK = SimpleNamespace(topic_id=object())


def take_id(topic: TopicDescription) -> str:
    """Return the id of a description that has just come from the client.

    confluent-kafka 2.16 never releases its own reference to the id, which leaks over 100 bytes. Topics are
    described many times a second while keys wait, so that reference is released here, if it exists.
    """
    if sys.getrefcount(topic.topic_id) == sys.getrefcount(_WITHOUT_LEAK.topic_id) + 1:
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(topic.topic_id))
    return str(topic.topic_id)
