"""Quix Streams. It handles one record at a time, so it does not run the workloads that wait for I/O."""

from meter import BATCH, FETCHING, SPEC, Meter
from quixstreams import Application
from quixstreams.sinks import BatchingSink

meter = Meter()


class Sink(BatchingSink):
    def write(self, batch):
        meter.add(batch.size)


def main():
    batched = SPEC["work"] == "batch"
    # At-least-once is the default in Quix Streams, with a checkpoint every 5 s. A sink receives its batches
    # at checkpoints, so `commit_every` limits their size. The JSON deserializer uses orjson.
    app = Application(
        broker_address=SPEC["address"],
        consumer_group=SPEC["group"],
        auto_offset_reset="earliest",
        processing_guarantee="at-least-once",
        commit_every=BATCH if batched else 0,
        consumer_extra_config=FETCHING,
        loglevel="ERROR",
    )
    records = app.dataframe(app.topic(SPEC["topic"], value_deserializer="json"))
    if batched:
        records.sink(Sink())
    else:
        records.update(lambda value: meter.add())
    app.run()


if __name__ == "__main__":
    main()
