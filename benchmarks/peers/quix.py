"""Quix Streams. It handles one record at a time, so it sits out the works that wait."""

from meter import BATCH, FETCHING, SPEC, Meter
from quixstreams import Application
from quixstreams.sinks import BatchingSink

meter = Meter()


class Sink(BatchingSink):
    def write(self, batch):
        meter.add(batch.size)


def main():
    batched = SPEC["work"] == "batch"
    # At least once is its default: a checkpoint every 5 s. A sink gets its batches at checkpoints, so
    # `commit_every` is what bounds their size. Its JSON deserializer uses orjson.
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
