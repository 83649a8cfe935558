"""`redrive demo`."""

from redrive.cli.options import command


@command
def demo() -> None:
    """Watch sample events climb a sped-up ladder, on an embedded broker."""
    from redrive.cli.story import tell

    tell()
