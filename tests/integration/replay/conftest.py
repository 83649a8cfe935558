from tests.integration.ops.conftest import cli, letters

__all__ = ["cli", "letters"]
