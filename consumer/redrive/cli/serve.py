"""Implements `redrive run` and `redrive dev`, which run a service."""

import sys
from typing import Annotated

import typer

from redrive.cli.console import local_console
from redrive.cli.logs import LogOptions
from redrive.cli.options import Common, command
from redrive.cli.output import print_stderr

Handler = Annotated[
    str | None, typer.Argument(metavar="[HANDLER]", help="module:function, in place of the config's handler.")
]


@command
def run(
    common: Common,
    log_options: LogOptions,
    handler: Handler = None,
    stage: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="main, or a level's topic suffix. May be repeated. [default: all]"),
    ] = None,
) -> None:
    """Run a service until SIGTERM or Ctrl-C."""
    from redrive.runtime.service import Service, run_as_process

    _start_output(log_options)
    run_as_process(Service(common.config(handler), stages=stage or ()))


@command
def dev(common: Common, log_options: LogOptions, handler: Handler = None) -> None:
    """Run your handler on an embedded broker, with the web console."""
    from redrive.adapters.kafka.embedded import embedded_broker, on_embedded
    from redrive.runtime.service import Service, run_as_process

    _start_output(log_options)
    config = common.config(handler, group="dev", topics=["events"])
    # The suggested commands read the same config. Its security settings are meant for a real cluster, so the
    # commands must override them.
    secured = "security.protocol" in config.kafka.shared | config.kafka.consumer | config.kafka.producer
    plain = " -X security.protocol=plaintext" if secured else ""
    with (
        embedded_broker(config.topics) as address,
        local_console(config := on_embedded(config, address)) as url,
    ):
        print(address)
        print_stderr(
            "An embedded broker listens at that address. It forgets everything when you stop it. Try:\n\n"
            f"""  echo '{{"id": 1}}' | redrive produce {config.topics[0]} -b {address}{plain}\n"""
            f"  redrive dlq list -t {config.topics[0]} -g {config.group} -b {address}{plain}\n"
            f"\nThe console is at {url}\n"
        )
        run_as_process(Service(config))


def _start_output(log_options: LogOptions) -> None:
    log_options.start()
    # Flush every line, so that a handler's output appears immediately in a container's log.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
