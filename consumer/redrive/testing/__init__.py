"""Test handlers on the real engine, with no broker and no waiting."""

from redrive.testing.harness import Harness

__all__ = ["Harness"]
