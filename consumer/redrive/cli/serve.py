"""Implements `redrive run`, `dev` and `console`, which run until they are stopped."""

import os
import sys
from functools import partial
from typing import TYPE_CHECKING

from redrive.cli.command import argument, option, switch
from redrive.cli.local import (
    BROKER_VARIABLE,
    DEFAULT_ADDRESS,
    LISTEN,
    OWN_TOKEN,
    local_console,
    stop_on_signal,
    users_token,
)
from redrive.cli.options import Common, LogOptions, plaintext
from redrive.cli.output import print_stderr
from redrive.core.model.errors import ConfigError

if TYPE_CHECKING:
    from redrive.config.model import Config

_HANDLER = argument("[HANDLER]", "The handler as module:function. It overrides the config's handler.", None)


def run(
    common: Common,
    log_options: LogOptions,
    handler: str | None = _HANDLER,
    stage: list[str] | None = option(
        "NAME",
        "Run only this stage: main for the source topics, "
        "or a retry topic's suffix like retry-fast. May be repeated. [default: all]",
    ),
    processes: int | None = option(
        "N",
        "Run this many processes, to use more cores. It overrides the config's processes.",
        min=1,
        max=256,
    ),
) -> None:
    """Consume from Kafka, call your handler, and retry failures.

    The service runs until SIGTERM or Ctrl-C, and then lets running calls finish.

    \b
    Examples:
      redrive run -c redrive.yaml
      redrive run app:handle -b localhost:9092 -t orders -g billing
    """
    from redrive.config.model import levels_to_run
    from redrive.runtime.processes.child import is_child, run_as_child
    from redrive.runtime.processes.parent import Parent
    from redrive.runtime.service import Service, run_as_process

    _start_output(log_options)
    config, stages = common.config(handler), stage or ()
    config = config.model_copy(update={"processes": processes or config.processes})
    if is_child():
        run_as_child(config, stages)
    elif config.processes > 1:
        if common.path and not common.path.is_file():
            raise ConfigError(
                f"{common.path}: is not a regular file, but each process must read it. Save it."
            )
        levels_to_run(config, stages)  # This refuses an unknown stage once, and not in each child.
        Parent(config).run()
    else:
        run_as_process(Service(config, stages=stages))


def dev(
    common: Common,
    log_options: LogOptions,
    handler: str | None = _HANDLER,
    reload: bool = switch("Restart the service when its source or config changes."),
    listen: str | None = LISTEN,
) -> None:
    """Run your handler on an embedded broker. Needs no Kafka.

    This also serves the web console. Without a config, the topic is `events` and the group is `dev`. The
    broker forgets everything when you stop it.

    \b
    Example:
      redrive dev app:handle --reload
    """
    from redrive.adapters.kafka.embedded import embedded_broker, on_embedded
    from redrive.runtime.service import Service, run_as_process

    _start_output(log_options)
    load_config = partial(common.config, handler, group="dev", topics=["events"])
    if parents_broker := os.environ.pop(BROKER_VARIABLE, None):
        run_as_process(Service(on_embedded(load_config(), parents_broker)))
    elif reload:
        from redrive.cli.reload.reloader import run_with_reload

        run_with_reload(load_config, common, listen, _announce)
    else:
        config = load_config()
        with embedded_broker(config.topics) as address:
            embedded = on_embedded(config, address)
            with local_console(embedded, common.embedded_flags(config, address), listen) as url:
                _announce(config, address, url)
                run_as_process(Service(embedded))


def _announce(config: "Config", address: str, console_url: str) -> None:
    plain = "".join(f" -X {each}" for each in plaintext(config))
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


def console(
    common: Common,
    log_options: LogOptions,
    listen: str = option(
        "HOST:PORT",
        "The address to listen on. Any address but loopback needs REDRIVE_CONSOLE_TOKEN to be set.",
        default=DEFAULT_ADDRESS,
    ),
    read_only: bool = switch("Let visitors look, but not change anything."),
    allow_host: list[str] | None = option(
        "NAME", "A host name that visitors use to reach the console. May be repeated."
    ),
    user_header: str | None = option(
        "NAME", "The HTTP header in which your authenticating proxy sends the user's name."
    ),
) -> None:
    """Serve the web console for retries and dead letters.

    \b
    Example:
      redrive console --read-only
    """
    from redrive.config.section import parse_argument
    from redrive.config.values import Address
    from redrive.console.server import serving

    log_options.start()
    address = parse_argument("--listen", Address.parse, listen)
    token = users_token()
    config = common.config()
    with serving(
        config,
        address,
        token=token or OWN_TOKEN,
        with_link=not token,
        hosts=allow_host or (),
        read_only=read_only,
        user_header=user_header,
        flags=common.flags(config),
    ) as url:
        stop = stop_on_signal()
        print(url, flush=True)
        stop.wait()
