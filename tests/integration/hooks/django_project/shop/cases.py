"""Tests for Django's own runner, which `test_django.py` starts."""

import asyncio
import threading
import time
from unittest import mock

from asgiref.sync import sync_to_async
from django.db import DatabaseError, connection, connections, transaction
from django.db.backends.sqlite3.base import DatabaseWrapper
from django.test import TestCase, TransactionTestCase, override_settings

from redrive import BusinessError, Config
from redrive.adapters.handlers.binding import bind
from redrive.adapters.handlers.handler import Context
from redrive.testing import Harness
from shop.models import Order, save


def harness_for(handler, **settings):
    return Harness(handler, {"integrations": ["django"], **settings})


def numbers():
    return sorted(Order.objects.values_list("number", flat=True))


def is_usable(wrapper):
    """Django's SQLite backend never checks. This does what its PostgreSQL backend does."""
    try:
        return bool(wrapper.connection.execute("SELECT 1"))
    except wrapper.Database.Error:
        return False


class InsideATransaction(TestCase):
    def test_the_harness_keeps_the_tests_transaction(self):
        Order.objects.create(number=0)
        harness = harness_for(save)
        harness.send(1)
        harness.send(2)
        assert numbers() == [0, 1, 2]

    def test_queries_can_be_counted(self):
        harness = harness_for(save)
        with self.assertNumQueries(2):
            harness.send(1)
            harness.send(2)


class EachKindOfHandler:
    def setUp(self):
        self.enterContext(mock.patch.object(DatabaseWrapper, "is_usable", is_usable))
        self.used = []

    def save(self, message):
        self.wrapper = connections["default"]
        save(message)
        self.used.append(self.wrapper.connection)

    def test_a_connection_is_reused_until_it_is_too_old(self):
        harness = harness_for(self.handler())
        harness.send(1)
        harness.send(2)
        self.wrapper.close_at = time.monotonic()
        harness.send(3)
        assert self.used[0] is self.used[1] is not self.used[2]

    def test_a_broken_connection_costs_one_attempt(self):
        harness = harness_for(self.handler())
        harness.send(1)
        self.used[0].close()
        harness.send(2)
        assert self.wrapper.connection is None
        harness.drain()
        assert [call.attempt for call in harness.calls] == [1, 1, 2]
        assert numbers() == [1, 2]

    @override_settings(DEBUG=True)
    def test_the_query_log_holds_only_the_last_call(self):
        harness = harness_for(self.handler())
        harness.send(1)
        harness.send(2)
        assert len(self.wrapper.queries_log) == 1


class DefHandler(EachKindOfHandler, TransactionTestCase):
    def handler(self):
        return self.save

    def test_middleware_can_roll_a_call_back(self):
        def handle(message):
            save(message)
            if message.value == 2:
                raise BusinessError

        harness = harness_for(handle, middleware=lambda _: transaction.atomic())
        harness.send(1)
        harness.send(2)
        assert numbers() == [1]

    def test_a_broken_connection_fails_the_dead_letter_hook_only_once(self):
        config = Config(
            group="g",
            topics="t",
            handler=print,
            integrations="django",
            on_dead_letter=lambda letter, _: Order.objects.create(number=letter.id),
        )
        hook = bind(config, Context(time.time, asyncio.run)).dead_letter_hooks[0].function
        connection.ensure_connection()
        connection.connection.close()
        with self.assertRaises(DatabaseError):  # noqa: PT027
            hook(mock.Mock(id=1), None)
        hook(mock.Mock(id=2), None)
        assert numbers() == [2]


class DefHandlerThatReturnsAnAwaitable(EachKindOfHandler, TransactionTestCase):
    def handler(self):
        return lambda message: sync_to_async(self.save)(message)


class AsyncHandler(EachKindOfHandler, TransactionTestCase):
    def handler(self):
        async def handle(message):
            await sync_to_async(self.save)(message)

        return handle

    def test_a_query_that_hangs_holds_up_neither_its_timeout_nor_the_next_call(self):
        release = threading.Event()
        self.addCleanup(release.set)

        async def handle(message):
            if message.value == 1:
                await sync_to_async(release.wait)()
            else:
                await Order.objects.acreate(number=message.value)

        harness = harness_for(handle, timeout="2s", max_retries=0)
        harness.send(1)
        harness.send(2)
        assert [letter.error_type for letter in harness.dead_letters] == ["TimeoutError"]
        assert numbers() == [2]
