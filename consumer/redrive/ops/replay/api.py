"""Gives `DeadLetters` its `replay` method."""

import secrets
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Unpack

from redrive.config.section import config_error
from redrive.core.model.dead_letter import DeadLetter
from redrive.ops.base.context import OpsContext
from redrive.ops.changes.outcome import Confirm, Consent, Outcome
from redrive.ops.replay.options import (
    ReplayOptions,
    checked_batch_size,
    checked_canary,
    checked_group,
    checked_rate,
)
from redrive.ops.replay.replay_records import Destination, ReplayRecordBuilder
from redrive.ops.replay.run import Replay
from redrive.ops.selection.filters import Filters, Selection


class Replaying:
    """The part of `DeadLetters` that offers `replay`."""

    _context: OpsContext

    def replay(
        self,
        *,
        rate: float | str | None = None,
        batch_size: int = 500,
        to_level: int | None = None,
        to_handler: str | None = None,
        to_topic: str | None = None,
        max_replays: int = 3,
        transform: str | Callable[[DeadLetter], Any] | None = None,
        wait: bool = False,
        replay_group: str | None = None,
        dry_run: bool = False,
        confirm: Confirm | None = None,
        note: str = "",
        canary: bool = False,
        max_failed: float | str | None = None,
        canary_timeout: str | float | timedelta | None = None,
        check_superseded: bool = True,
        skip_superseded: bool = False,
        **filters: Unpack[Filters],
    ) -> Outcome:
        """Send dead letters back to be handled now, with a fresh ladder, and mark them as replayed.

        If a replay is interrupted, run it again: what it had sent is not pending any more.

        Args:
            rate: The highest rate, in records per second or as a text such as `"30/m"`.
            batch_size: How many records are sent before they are marked. If the process is killed, at most
                this many are sent twice.
            to_level: The level to write to. Defaults to 1.
            to_handler: The handler to run, instead of the one that failed.
            to_topic: A topic that gets the records without Redrive's headers, instead of a level. It cannot
                be combined with `to_level`, `to_handler`, `wait` or `canary`.
            max_replays: Hold back a message that has already been replayed this many times.
            transform: A function, or `"module:function"`, that takes a `DeadLetter` and returns the new
                payload, as bytes or as a value in the service's format.
            wait: Block until the service has finished the records, including their retries, and set
                `succeeded`, `came_back` and `duplicates` in the outcome. There is no time limit.
            replay_group: The consumer group to join. Defaults to `GROUP-dlq-replay`.
            dry_run: Only build the preview.
            confirm: A function that takes the `Outcome` and returns whether to go on.
            note: Why you do this. `history` shows it.
            canary: Send 10, then 100, then 1,000, then the rest, and wait for each step's first attempts. If
                a step goes badly, the outcome's `stopped` says why, and what was not sent stays pending.
            max_failed: The share of a step's calls that may fail, as `0.2` or `"20%"`, which is the default.
            canary_timeout: How long a step may wait for its first attempts. Defaults to 2 minutes.
            check_superseded: Whether the preview counts the dead letters that have a newer record of their
                key in the source topic. The source is read only if there is a `confirm` or a `dry_run`.
            skip_superseded: Hold back those dead letters.
            **filters: Which dead letters to replay. By default, all pending ones.

        Raises:
            ConfigError: An argument or a filter's value is invalid.
            RedriveError: `transform` failed, a target topic does not exist, the ledger is unusable, Kafka
                rejected a write, or reading failed as in `list`.
            TransientError, TypeError: As for `list`.
        """
        context = self._context
        if to_topic and (flag := "wait" if wait else "canary" if canary else ""):
            cure = f"Leave out --{flag} or --to-topic."
            raise config_error(
                "", flag, f"cannot see the results of records that go to another topic. {cure}"
            )
        options = ReplayOptions(
            checked_rate(rate),
            checked_batch_size(batch_size),
            checked_group(context.names, replay_group),
            wait,
            checked_canary(canary, max_failed, canary_timeout),
            check_superseded,
            skip_superseded,
        )
        builder = ReplayRecordBuilder(
            context,
            Destination(to_level, to_handler, to_topic),
            time.time(),
            max_replays=max_replays,
            transform=transform,
            replay_id=secrets.token_hex(6) if wait or canary else "",
        )
        consent = Consent(dry_run, confirm, note)
        return Replay(context, Selection(context, filters), builder, options).run(consent)
