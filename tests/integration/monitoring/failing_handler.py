"""A handler that always fails. Each error has a different text, and the payload can name its type."""

from redrive import BusinessError


def handle(message):
    kind = type(message.value.get("type", "Rejected"), (BusinessError,), {})
    raise kind(f"Order {message.value['id']} is wrong")
