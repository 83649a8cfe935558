"""FastStream on aiokafka, with uvloop and orjson. Its per-record logging and validation are turned off.

FastStream's default policy commits before the handler has run. Its automatic at-least-once policies wait for
a commit after every record. A manual acknowledgement every 500 records is as safe and much faster.
"""

import asyncio
import time

import uvloop
from faststream import AckPolicy, FastStream
from faststream.kafka import KafkaBroker
from meter import BATCH, SPEC, Meter

PARTITIONS = 4

meter = Meter()
broker = KafkaBroker(SPEC["address"], logger=None, apply_types=False)


async def handle(value):
    # FastStream passes a payload on as bytes if it has not parsed it.
    assert isinstance(value, dict)
    meter.add()
    if meter.finished % BATCH == 0:
        await broker.context.get_local("message").ack()


async def handle_batch(values):
    assert isinstance(values[0], dict)
    meter.add(len(values))
    await broker.context.get_local("message").ack()


async def handle_io(value):
    await asyncio.to_thread(time.sleep, 0.01)
    await handle(value)


async def handle_async_io(value):
    await asyncio.sleep(0.05)
    await handle(value)


def main():
    # With any policy but the default, each worker is a consumer. Workers beyond the number of partitions
    # would be idle.
    handler, options = {
        "nothing": (handle, {}),
        "batch": (handle_batch, {"batch": True, "max_records": BATCH}),
        "io": (handle_io, {"max_workers": PARTITIONS}),
        "async_io": (handle_async_io, {"max_workers": PARTITIONS}),
    }[SPEC["work"]]
    broker.subscriber(
        SPEC["topic"],
        group_id=SPEC["group"],
        auto_offset_reset="earliest",
        ack_policy=AckPolicy.MANUAL,
        **options,
    )(handler)
    uvloop.run(FastStream(broker, logger=None).run())


if __name__ == "__main__":
    main()
