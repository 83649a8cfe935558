"""Represents bytes in JSON without loss: as a string if they are UTF-8, or else as `{"base64": …}`."""

import base64
from typing import TypedDict


class Binary(TypedDict):
    """The JSON form of bytes that are not UTF-8."""

    base64: str


Lossless = str | Binary | None


def to_lossless(data: bytes | None) -> Lossless:
    if data is None:
        return None
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}


def from_lossless(value: Lossless) -> bytes | None:
    if value is None:
        return None
    return value.encode() if isinstance(value, str) else base64.b64decode(value["base64"], validate=True)
