"""Sends payments to an example application while its PostgreSQL restarts."""

import itertools

from tests.integration.apps.postgres import FAST, IMMEDIATE
from tests.support.waiting import wait_until

_WAITING_FOR_A_LOCK = "SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock'"


def restart_under_load(kafka, postgres, table):
    """Restarts PostgreSQL twice while calls are running, and checks that `table` gets every payment once.

    Returns the payments, as rows of the table.
    """
    sent, numbers = [], itertools.count()

    def send():
        rows = [(f"p{n}", f"account-{n % 20}", n + 1) for n in itertools.islice(numbers, 60)]
        payments = [{"id": id, "account": account, "cents": cents} for id, account, cents in rows]
        # The first ten are sent twice, as by a producer that has missed an acknowledgement.
        kafka.send_all({"key": each["account"], "value": each} for each in payments + payments[:10])
        sent.extend(rows)

    def wait_until_handled():
        kafka.wait_until_finished()
        assert sorted(postgres.query(f"SELECT id, account, cents FROM {table}")) == sorted(sent)

    def stored():
        return postgres.query(f"SELECT count(*) FROM {table}")[0][0]

    def restart(mode):
        # The lock holds calls in the middle of their statements, so the stop is sure to interrupt some.
        blocker = postgres.connect()
        blocker.execute(f"LOCK TABLE {table}")
        send()
        wait_until(lambda: len(postgres.query(_WAITING_FOR_A_LOCK)) >= 4)
        retries = kafka.count(kafka.fast)
        postgres.stop(mode)
        blocker.close()
        send()
        # Only the first payment of each account fails. The others wait behind it.
        wait_until(lambda: kafka.count(kafka.fast) >= retries + 20)
        postgres.start()

    send()
    for mode in FAST, IMMEDIATE:
        wait_until(lambda: stored() == len(sent))
        restart(mode)
        send()
    wait_until(lambda: stored() == len(sent))
    wait_until_handled()
    assert {retry["category"] for retry in kafka.read(kafka.fast)} == {"transient"}
    assert kafka.count(kafka.dlq) == 0
    return sent
