"""What `dev`, `demo` and `console` share: a console on loopback, and waiting for a signal."""

import secrets
import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TYPE_CHECKING

from redrive.core.model.errors import RedriveError

if TYPE_CHECKING:
    from redrive.config.model import Config
    from redrive.console.commands import Flags

# The child of `dev --reload` is the same command again. This variable tells it to use its parent's broker.
BROKER_VARIABLE = "_REDRIVE_DEV_BROKER"
DEFAULT_ADDRESS = "127.0.0.1:8070"
# Any user of this machine can reach loopback, so a console needs a token there too.
OWN_TOKEN = secrets.token_hex(16)


@contextmanager
def local_console(config: "Config", flags: "Flags", address: str = DEFAULT_ADDRESS) -> Iterator[str]:
    """Serve the console on loopback and yield a link that signs in. If the port is taken, use a free one."""
    from redrive.config.values import Address
    from redrive.console.server import serving

    serve = partial(serving, config, token=OWN_TOKEN, with_link=True, flags=flags)
    default = Address.parse(address)
    with ExitStack() as stack:
        try:
            url = stack.enter_context(serve(default))
        except RedriveError:
            url = stack.enter_context(serve(default._replace(port=0)))
        yield url


def stop_on_signal() -> threading.Event:
    """Return an event that is set on SIGTERM or Ctrl-C."""
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    return stop
