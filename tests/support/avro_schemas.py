"""Avro schemas and sample values for the tests of payload formats."""

from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID


def record(name, /, **fields):
    """Builds a record schema. Each field is given as a type, or as a (type, default) tuple."""
    listed = [
        {
            "name": key,
            **(
                dict(zip(["type", "default"], kind, strict=True))
                if isinstance(kind, tuple)
                else {"type": kind}
            ),
        }
        for key, kind in fields.items()
    ]
    return {"type": "record", "name": name, "namespace": "shop", "fields": listed}


def array(items):
    return {"type": "array", "items": items}


def framed(schema_id, body):
    """Adds the Schema Registry prefix: a zero byte and the schema's id."""
    return b"\0" + schema_id.to_bytes(4) + body


DAY = {"type": "int", "logicalType": "date"}
MONEY = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
COUNT = record("Count", n="int")
ORDER = record(
    "Order",
    id={"type": "string", "logicalType": "uuid"},
    at={"type": "long", "logicalType": "timestamp-millis"},
    due=["null", DAY],
    total=MONEY,
    seal="bytes",
    tags=array("string"),
)
AN_ORDER = {
    "id": UUID(int=7),
    "at": datetime(2024, 5, 1, 12, tzinfo=UTC),
    "due": date(2024, 6, 1),
    "total": Decimal("19.90"),
    "seal": b"\xff\x00",
    "tags": ["é"],
}
AN_ORDER_AS_JSON = {
    "id": "00000000-0000-0000-0000-000000000007",
    "at": "2024-05-01T12:00:00Z",
    "due": "2024-06-01",
    "total": "19.90",
    "seal": "/wA=",
    "tags": ["é"],
}
