"""Stores payments with Django's ORM. Redrive calls `handle` for each record of the topic."""

from dataclasses import dataclass

from payments.models import Payment
from redrive import BusinessError, Message


@dataclass
class PaymentEvent:
    id: str
    account: str
    cents: int


def handle(message: Message[PaymentEvent]) -> None:
    event = message.value
    if event.cents <= 0:
        raise BusinessError("the amount must be positive")
    # A message can be delivered twice, so a payment that is already there is left alone.
    Payment.objects.get_or_create(id=event.id, defaults={"account": event.account, "cents": event.cents})
