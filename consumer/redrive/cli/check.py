"""Implements `redrive check`, which validates a service's setup and prints its retry schedule."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

import typer

from redrive.cli.options import AsJson, Common, command
from redrive.cli.output import print_json, print_stderr, print_table

if TYPE_CHECKING:
    from redrive.config.model import Config
    from redrive.core.model.plan import Names, Plan, Policy


@command
def check(
    common: Common,
    offline: Annotated[bool, typer.Option("--offline", help="Connect to nothing.")] = False,
    as_json: AsJson = False,
) -> None:
    """Check the config, Kafka and Redis, and print the schedule."""
    from redrive.config.advice import warnings
    from redrive.config.plan import plan_of

    config = common.config()
    _check_code(config)
    plan = plan_of(config)
    for policy in plan.policies:
        _print_schedule(policy, plan, as_json)
    for warning in warnings(config):
        _warn(warning, as_json)
    if not offline:
        _check_kafka(config, as_json)
        _check_redis(config, as_json)


def _check_code(config: "Config") -> None:
    """Validate the Kafka properties and import the user's code, without connecting to anything."""
    import time

    from redrive.adapters.handlers.binding import bind
    from redrive.adapters.handlers.handler import Context
    from redrive.adapters.handlers.loading import load
    from redrive.adapters.kafka.clients import Clients

    Clients(config).check()
    load(config, "lifespan", config.lifespan)
    if config.handler or config.handlers:
        bind(config, Context(time.time, wait_for=lambda _: None))


def _check_kafka(config: "Config", as_json: bool) -> None:
    from redrive.adapters.kafka.admin.cluster import Cluster
    from redrive.adapters.kafka.admin.topics import require_ledger_retention, require_present, topic_specs
    from redrive.adapters.kafka.clients import Clients
    from redrive.adapters.kafka.consume.backlog import check_removed_levels
    from redrive.config.model import names_of

    cluster = Cluster(Clients(config))
    specs = topic_specs(cluster, config)
    for spec in specs:
        for risk in spec.risks():
            _warn(risk, as_json)
    require_ledger_retention(specs)
    check_removed_levels(cluster, names_of(config))
    if not config.create_topics:
        require_present(specs)
    missing = sum(not spec.exists for spec in specs)
    to_create = f" `redrive run` will create {missing} of its {len(specs)} topics." if missing else ""
    print_stderr(f"Kafka answers at {cluster.clients.address}.{to_create}")


def _check_redis(config: "Config", as_json: bool) -> None:
    from redrive.adapters.store.redis import RedisStore

    if config.idempotency:
        store = RedisStore(config, config.idempotency)
        store.probe()
        for risk in store.risks():
            _warn(risk, as_json)
        print_stderr(f"Redis answers at {store.address}.")


def _print_schedule(policy: "Policy", plan: "Plan", as_json: bool) -> None:
    from redrive.core.util.units import format_duration

    attempts = list(_attempts(policy, plan.names))
    if as_json:
        for attempt in attempts:
            print_json(attempt)
        return
    print(f"When the handler {policy.name} keeps failing with a transient error:\n")
    rows = [
        [
            each["attempt"],
            each["stage"],
            format_duration(each["wait"]) + (f" ±{each['jitter']:.0%}" if each["jitter"] else ""),
            format_duration(each["elapsed"]),
        ]
        for each in attempts
    ]
    print_table([">attempt", "stage", "wait", "elapsed"], rows)
    end = f"goes to {', '.join(plan.names.dlqs())}" if plan.dlq.on_exhausted == "dlq" else "is dropped"
    fallback = "gets its fallback. If that fails, it " if policy.fallbacks else ""
    has_rules = plan.dlq.always_save or plan.dlq.never_save
    print(
        f"\nThen it {fallback}{end}{', unless a DLQ rule says otherwise' if has_rules else ''}.", flush=True
    )


def _attempts(policy: "Policy", names: "Names") -> Iterator[dict[str, Any]]:
    """Yield one schedule row for each attempt of a message that keeps failing with a transient error."""
    ladder, elapsed = policy.ladder, 0.0
    retries = [(step.level.number, step.delay, step.level.jitter) for step in ladder.steps()]
    for attempt, (level, wait, jitter) in enumerate([(0, 0.0, 0.0), *retries], 1):
        elapsed += wait
        identity = {"handler": policy.name, "attempt": attempt, "stage": names.stages[level]}
        yield identity | {"wait": wait, "jitter": jitter, "elapsed": round(elapsed, 3)}
        if ladder.window is not None and elapsed >= ladder.window:
            return


def _warn(text: str, as_json: bool) -> None:
    if as_json:
        print_json({"warning": text})
    else:
        print_stderr(f"warning: {text}")
