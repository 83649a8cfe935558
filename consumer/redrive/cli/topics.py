"""`redrive topics`."""

import typer

from redrive.cli.options import AsJson, Common, command
from redrive.cli.output import print_json, print_table, say

app = typer.Typer(help="Plan and create a service's topics.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
@command
def plan(common: Common, as_json: AsJson = False) -> None:
    """List the topics, groups and ACLs that the service needs."""
    from redrive.adapters.kafka.admin.access import access
    from redrive.adapters.kafka.admin.cluster import Cluster
    from redrive.adapters.kafka.admin.topics import survey
    from redrive.adapters.kafka.clients import Clients

    config = common.config()
    needs = survey(Cluster(Clients(config)), config)
    if as_json:
        for need in needs:
            shape = {"partitions": need.partitions, "replicas": need.replicas, "settings": need.settings}
            print_json({"topic": need.name, "exists": need.exists, **shape, "risks": list(need.risks())})
        for grant in access(config):
            print_json({"resource": grant.resource, "name": grant.name, "operations": grant.operations})
        return
    rows = [
        [
            need.name,
            "exists" if need.exists else "missing",
            need.partitions,
            need.replicas,
            " ".join(f"{name}={value}" for name, value in need.settings.items()),
        ]
        for need in needs
    ]
    print_table(["topic", "state", ">partitions", ">replicas", "settings"], rows)
    print()
    print_table(
        ["ACL on", "name", "allow"], [[*grant[:2], ", ".join(grant.operations)] for grant in access(config)]
    )
    for risk in (risk for need in needs for risk in need.risks()):
        say(f"warning: {risk}")


@app.command()
@command
def apply(common: Common, as_json: AsJson = False) -> None:
    """Create the topics that are missing. Existing ones are left as they are."""
    from redrive.adapters.kafka.admin.cluster import Cluster
    from redrive.adapters.kafka.admin.topics import create_missing, survey
    from redrive.adapters.kafka.clients import Clients

    config = common.config()
    cluster = Cluster(Clients(config))
    needs = survey(cluster, config)
    create_missing(cluster, needs)
    for need in needs:
        if as_json:
            print_json({"topic": need.name, "created": not need.exists})
        else:
            print(f"{'exists ' if need.exists else 'created'}  {need.name}")
        for risk in need.risks():
            say(f"warning: {risk}")
