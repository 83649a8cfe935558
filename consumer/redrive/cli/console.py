"""Implements `redrive console`, and starts the console for `dev` and `demo`."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

from redrive.cli.options import Common, LogOptions, command
from redrive.core.model.errors import RedriveError

if TYPE_CHECKING:
    from redrive.config.model import Config
    from redrive.console.commands import Flags

_DEFAULT_ADDRESS = "127.0.0.1:8070"


@command
def console(
    common: Common,
    log_options: LogOptions,
    listen: Annotated[
        str,
        typer.Option(
            metavar="HOST:PORT",
            help="The address to listen on. Any address but loopback needs REDRIVE_CONSOLE_TOKEN to be set.",
        ),
    ] = _DEFAULT_ADDRESS,
    read_only: Annotated[
        bool, typer.Option("--read-only", help="Let visitors look, but not change anything.")
    ] = False,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="A host name that visitors use to reach the console. May be repeated."
        ),
    ] = None,
    user_header: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The HTTP header in which your authenticating proxy sends the user's name."
        ),
    ] = None,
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
    token = os.environ.get("REDRIVE_CONSOLE_TOKEN", "").strip() or None
    config = common.config()
    with serving(
        config,
        address,
        token=token,
        hosts=allow_host or (),
        read_only=read_only,
        user_header=user_header,
        flags=common.flags(config),
    ) as url:
        stop = stop_on_signal()
        print(url, flush=True)
        stop.wait()


@contextmanager
def local_console(config: "Config", flags: "Flags") -> Iterator[str]:
    """Serve the console on loopback and yield its URL. If the default port is taken, use any free one."""
    from redrive.config.values import Address
    from redrive.console.server import serving

    default = Address.parse(_DEFAULT_ADDRESS)
    with ExitStack() as stack:
        try:
            url = stack.enter_context(serving(config, default, flags=flags))
        except RedriveError:
            url = stack.enter_context(serving(config, default._replace(port=0), flags=flags))
        yield url


def stop_on_signal() -> threading.Event:
    """Return an event that is set on SIGTERM or Ctrl-C."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    return stop
