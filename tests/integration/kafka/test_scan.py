from redrive.adapters.kafka.clients import Clients
from redrive.adapters.kafka.consume.scan import fetch_records


def test_scattered_records_are_picked_from_their_partitions(kafka):
    kafka.create(partitions=2)
    kafka.send_all({"value": n, "partition": n % 2} for n in range(6000))
    refs = [(kafka.topic, 0, offset) for offset in (0, 5, 900, 2999)] + [(kafka.topic, 1, 1500)]
    records = fetch_records(Clients(kafka.config()), kafka.group, refs)
    found = {(each.topic, each.partition, each.offset): each for each in records}
    assert [int(found[ref].value) for ref in refs] == [0, 10, 1800, 5998, 3001]
