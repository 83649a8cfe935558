"""A handler whose every error has a text of its own, and a type of its own if the payload asks."""

from redrive import BusinessError


def handle(message):
    kind = type(message.value.get("type", "Rejected"), (BusinessError,), {})
    raise kind(f"Order {message.value['id']} is wrong")
