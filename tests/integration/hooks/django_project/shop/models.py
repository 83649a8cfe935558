from django.db import models


class Order(models.Model):
    number = models.IntegerField()


def save(message):
    Order.objects.create(number=message.value)


def lifespan():
    yield
