"""Provides `Harness`, which tests handlers on the real engine without a broker or real waiting."""

from redrive.testing.harness import Harness

__all__ = ["Harness"]
