"""Builds the parts of a service in order, runs its loop, and closes the parts in reverse order."""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

from redrive.adapters.handlers.binding import BoundHandlers, bind
from redrive.adapters.handlers.dead_letter_hook import HookRunner
from redrive.adapters.handlers.event_loop import AsyncRunner
from redrive.adapters.handlers.handler import Context
from redrive.adapters.handlers.loading import load
from redrive.adapters.kafka.admin.cluster import Cluster
from redrive.adapters.kafka.admin.topics import (
    create_missing,
    require_ledger_retention,
    require_present,
    require_waiting_retention,
    topic_specs,
)
from redrive.adapters.kafka.clients import Clients
from redrive.adapters.kafka.consume.backlog import check_removed_levels
from redrive.adapters.lifespan import open_lifespan
from redrive.adapters.log import Throttle, log
from redrive.adapters.scratch import ScratchFile
from redrive.adapters.store.batcher import batcher_for
from redrive.adapters.threads import Threads
from redrive.config.advice import warnings
from redrive.config.model import Config, redaction_of
from redrive.core.model.observer import Observer
from redrive.core.model.plan import MAIN, Plan
from redrive.runtime.loop import Loop
from redrive.runtime.replay_reporter import ReplayReporter
from redrive.runtime.shutdown import Shutdown
from redrive.runtime.telemetry.failure_log import FailureLog
from redrive.runtime.telemetry.monitor import Monitor
from redrive.runtime.telemetry.tracing import traced

# The part of a stop's time that pending dead letter hooks leave for the lifespan's exit, in seconds.
_AFTER_HOOKS = 2.5


@dataclass
class UserCode:
    """The handlers and the lifespan that a config names."""

    context: Context
    bound: BoundHandlers
    lifespan: Callable[[], Any] | None


@dataclass
class Startup:
    """One run of a service. Any of its steps may block for ever, so a `Supervisor` watches it."""

    config: Config
    plan: Plan
    levels: list[int]
    shutdown: Shutdown
    threads: Threads
    events: AsyncRunner
    monitor: Monitor
    state: Any = None
    code: UserCode | None = None
    loop: Loop | None = None

    def load(self) -> UserCode:
        """Import the user's code on the calling thread, unless that has been done."""
        if self.code is None:
            context = Context(time.time, self.events.wait_for, self.state)
            bound = bind(self.config, context)
            self.code = UserCode(context, bound, load(self.config, "lifespan", self.config.lifespan))
        return self.code

    def run(self, started: Callable[[], None]) -> None:
        """Start, call `started`, work until a stop is requested, and close. Failures go to the shutdown."""
        with ExitStack() as stack:
            try:
                self._run(stack, started)
            except BaseException as error:
                # The deadline must be running before the parts close, because closing may hang.
                self.shutdown.request(error)
            self.loop = None
        if self.shutdown.failure is None and self.shutdown.time_left > 0:
            self._enter("writing the log")
            log(logging.INFO, "Stopped")

    def _run(self, stack: ExitStack, started: Callable[[], None]) -> None:
        config, plan, monitor, throttle = self.config, self.plan, self.monitor, Throttle()
        code = self.load()
        for close in code.context.closers:
            stack.callback(lambda close=close: self.events.wait_for(close()))  # type: ignore[misc]
        self._enter("connecting to Kafka and Redis")
        cluster = stack.enter_context(closing(Cluster(Clients(config, throttle))))
        batcher = batcher_for(config, throttle, embedded=cluster.embedded)
        plan = replace(plan, topic_retentions=self._prepare_topics(cluster))
        stack.callback(self._enter, "closing connections")
        if code.lifespan is not None:
            self._enter("entering the lifespan")
            lifespan = open_lifespan(code.lifespan, self.events, self.shutdown.request)
            code.context.state = stack.enter_context(lifespan)
            stack.callback(self._enter, "leaving the lifespan")
        if self.shutdown.is_requested:
            return
        self._enter("draining")
        code.bound.handlers = traced(code.bound.handlers, plan.names)
        failure_log = FailureLog(plan, redaction_of(config), throttle)
        hooks = HookRunner(code.bound.dead_letter_hooks, code.bound.codecs, throttle)
        stack.enter_context(hooks.running(self.threads.spawn, lambda: self.shutdown.time_left - _AFTER_HOOKS))
        observers: list[Observer] = [failure_log, hooks] if code.bound.dead_letter_hooks else [failure_log]
        if any(level != MAIN for level in self.levels):  # Replays arrive only on the levels.
            observers.append(reporter := ReplayReporter(plan, cluster.clients, throttle))
            stack.enter_context(reporter.running(self.threads.spawn))
        self.loop = loop = Loop(
            plan,
            self.levels,
            code.bound,
            batcher=batcher,
            cluster=cluster,
            events=self.events,
            observer=monitor.observer(*observers),
            throttle=throttle,
            scratch=stack.enter_context(closing(ScratchFile(config.buffer.scratch, throttle))),
            shutdown=self.shutdown,
            threads=self.threads,
        )
        stack.enter_context(monitor.attached(loop, cluster, batcher, code.bound.formats, hooks, throttle))
        stages = ",".join(plan.names.stages[level] for level in self.levels)
        log(logging.INFO, "Started", group=config.group, topics=",".join(config.topics), stages=stages)
        started()
        loop.run()

    def _enter(self, phase: str) -> None:
        self.shutdown.phase = phase

    def _prepare_topics(self, cluster: Cluster) -> dict[str, float]:
        """Check the service's own topics and create the missing ones. Returns the retention of each."""
        specs = topic_specs(cluster, self.config)
        require_ledger_retention(specs)
        require_waiting_retention(specs, self.config)
        check_removed_levels(cluster, self.plan.names)
        if not self.config.create_topics:
            require_present(specs)
        if created := create_missing(cluster, specs):
            log(logging.INFO, "Topics created", topics=",".join(created))
        for warning in (
            *warnings(self.config),
            *(risk for spec in specs for risk in spec.risks()),
        ):
            log(logging.WARNING, warning)
        return {spec.name: spec.actual_retention for spec in specs}
