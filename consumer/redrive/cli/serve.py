"""Implements `redrive run`, `redrive dev` and `redrive demo`, which run a service."""

import os
import sys
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from redrive.cli.console import local_console
from redrive.cli.options import Common, LogOptions, command
from redrive.cli.output import print_stderr

if TYPE_CHECKING:
    from redrive.config.model import Config

Handler = Annotated[
    str | None,
    typer.Argument(
        metavar="[HANDLER]", help="The handler as module:function. It overrides the config's handler."
    ),
]


@command
def run(
    common: Common,
    log_options: LogOptions,
    handler: Handler = None,
    stage: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Run only this stage: main for the source topics, "
            "or a retry topic's suffix like retry-fast. May be repeated. [default: all]",
        ),
    ] = None,
) -> None:
    """Consume from Kafka, call your handler, and retry failures.

    The service runs until SIGTERM or Ctrl-C, and then lets running calls finish.

    \b
    Examples:
      redrive run -c redrive.yaml
      redrive run app:handle -b localhost:9092 -t orders -g billing
    """
    from redrive.runtime.service import Service, run_as_process

    _start_output(log_options)
    run_as_process(Service(common.config(handler), stages=stage or ()))


@command
def dev(
    common: Common,
    log_options: LogOptions,
    handler: Handler = None,
    reload: Annotated[
        bool, typer.Option("--reload", help="Restart the service when its source or config changes.")
    ] = False,
) -> None:
    """Run your handler on an embedded broker. Needs no Kafka.

    This also serves the web console. Without a config, the topic is `events` and the group is `dev`. The
    broker forgets everything when you stop it.

    \b
    Example:
      redrive dev app:handle --reload
    """
    from redrive.adapters.kafka.embedded import embedded_broker, on_embedded
    from redrive.cli.reload.service_process import BROKER_VARIABLE
    from redrive.runtime.service import Service, run_as_process

    _start_output(log_options)
    load_config = partial(common.config, handler, group="dev", topics=["events"])
    if parents_broker := os.environ.pop(BROKER_VARIABLE, None):
        run_as_process(Service(on_embedded(load_config(), parents_broker)))
    elif reload:
        from redrive.cli.reload.reloader import run_with_reload

        run_with_reload(load_config, common, _announce)
    else:
        config = load_config()
        with (
            embedded_broker(config.topics) as address,
            local_console(
                embedded := on_embedded(config, address), common.embedded_flags(config, address)
            ) as url,
        ):
            _announce(config, address, url)
            run_as_process(Service(embedded))


def _announce(config: "Config", address: str, console_url: str) -> None:
    # The suggested commands read the same config. Its security settings are meant for a real cluster, so the
    # commands must override them.
    secured = "security.protocol" in config.kafka.shared | config.kafka.consumer | config.kafka.producer
    plain = " -X security.protocol=plaintext" if secured else ""
    print(address)
    print_stderr(
        "An embedded broker listens at that address. It forgets everything when you stop it. Try:\n\n"
        f"""  echo '{{"id": 1}}' | redrive produce {config.topics[0]} -b {address}{plain}\n"""
        f"  redrive dlq list -t {config.topics[0]} -g {config.group} -b {address}{plain}\n"
        f"\nThe console is at {console_url}\n"
    )


def _start_output(log_options: LogOptions) -> None:
    log_options.start()
    # Flush every line, so that a handler's output appears immediately in a container's log.
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]


@command
def demo(
    console: Annotated[
        bool, typer.Option("--console", help="Keep the demo running, and serve the web console.")
    ] = False,
) -> None:
    """Show retries, dead letters and a replay. Needs no Kafka."""
    from redrive.cli.demo.run import run_demo

    run_demo(with_console=console)
