"""Implements the `redrive topics` commands, which list, create and adopt a service's topics."""

import sys
from dataclasses import asdict

import typer

from redrive.cli.command import AS_JSON, argument, switch
from redrive.cli.filters import ConfirmOptions, ask
from redrive.cli.options import Common
from redrive.cli.output import print_json, print_stderr, print_table
from redrive.core.util.text import format_count


def plan(common: Common, as_json: bool = AS_JSON) -> None:
    """List the topics, groups and ACLs that the service needs."""
    from redrive.adapters.kafka.admin.access import required_acls
    from redrive.adapters.kafka.admin.cluster import Cluster
    from redrive.adapters.kafka.admin.topics import topic_specs
    from redrive.adapters.kafka.clients import Clients

    config = common.config()
    specs = topic_specs(Cluster(Clients(config)), config)
    if as_json:
        for spec in specs:
            shape = {"partitions": spec.partitions, "replicas": spec.replicas, "settings": spec.settings}
            print_json({"topic": spec.name, "exists": spec.exists, **shape, "risks": list(spec.risks())})
        for grant in required_acls(config):
            print_json({"resource": grant.resource, "name": grant.name, "operations": grant.operations})
        return
    rows = [
        [
            spec.name,
            "exists" if spec.exists else "missing",
            spec.partitions,
            spec.replicas,
            " ".join(f"{name}={value}" for name, value in spec.settings.items()),
        ]
        for spec in specs
    ]
    print_table(["topic", "state", ">partitions", ">replicas", "settings"], rows)
    print()
    print_table(
        ["ACL on", "name", "allow"],
        [[*grant[:2], ", ".join(grant.operations)] for grant in required_acls(config)],
    )
    for risk in (risk for spec in specs for risk in spec.risks()):
        print_stderr(f"warning: {risk}")


def apply(
    common: Common,
    as_json: bool = AS_JSON,
    yes: bool = switch("Raise retentions without asking.", "--yes", "-y"),
) -> None:
    """Create the service's missing retry, DLQ and ledger topics.

    The ledger topic records what operators did, such as replays and pauses. If an existing topic's retention
    would delete pending dead letters or retries, this offers to raise it. Nothing else of it is changed.
    """
    from redrive.adapters.kafka.admin.cluster import Cluster
    from redrive.adapters.kafka.admin.topics import (
        create_missing,
        format_retention,
        raise_retention,
        too_short,
        topic_specs,
    )
    from redrive.adapters.kafka.clients import Clients

    config = common.config()
    cluster = Cluster(Clients(config))
    specs = topic_specs(cluster, config)
    create_missing(cluster, specs)
    short = {spec.name: spec for spec in too_short(cluster, config)}
    for name, spec in short.items():
        change = f"from {format_retention(spec.actual_retention)} to {format_retention(spec.retention)}"
        print_stderr(f"To raise: the retention of {name}, {change}")
    if short and not (yes or (sys.stdin.isatty() and typer.confirm("Raise them?", err=True))):
        print_stderr("No retention was changed. Give --yes to raise them.")
        short = {}
    for spec in short.values():
        raise_retention(cluster, spec)
    for spec in specs:
        if as_json:
            print_json({"topic": spec.name, "created": not spec.exists, "raised": spec.name in short})
        else:
            print(
                f"{'raised ' if spec.name in short else 'exists ' if spec.exists else 'created'}  {spec.name}"
            )
        for risk in () if spec.name in short else spec.risks():
            print_stderr(f"warning: {risk}")


def adopt(
    common: Common,
    confirmation: ConfirmOptions,
    topic: str = argument("TOPIC", "A source topic, a retry topic or a DLQ."),
) -> None:
    """Continue on a restored or migrated topic that has a new id.

    Use this only if every record kept its offset. The service then keeps its position in the topic. In a DLQ,
    replayed and discarded dead letters keep their status.

    \b
    Example:
      redrive topics adopt orders --dry-run
    """
    from redrive.ops.changes.adoption import plan_adoption, write_adoption
    from redrive.ops.changes.outcome import Consent

    consent = Consent(confirmation.dry_run, note=confirmation.note)
    with common.context() as context:
        adoption = plan_adoption(context, topic)
        partitions, topic_id = adoption.partitions, adoption.topic.id
        count = format_count(len(partitions), "partition")
        if partitions:
            print_stderr(f"To adopt: the id {topic_id} for {count} of {topic}")
            for each in partitions:
                print_stderr(f"  {each.partition} (was {each.old_id}): {each.effect}")
            print_stderr("Adopt only if every record kept its offset. Otherwise records are skipped.")
        if adopted := bool(partitions) and not consent.dry_run:
            if not confirmation.yes:
                ask("Give --yes to go on, or --dry-run to preview.")
            write_adoption(context, adoption, consent.note)
    if confirmation.as_json:
        rows = [asdict(each) for each in partitions]
        print_json({"topic": topic, "id": topic_id, "adopted": adopted, "partitions": rows})
    elif not partitions:
        print(f"Nothing to adopt: no position, replay or discard of {topic} was lost to a new topic id.")
    else:
        print(f"Adopted {count}." if adopted else "Nothing was changed.")
