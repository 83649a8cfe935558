"""How the core looks into a payload, which it does only for selectors."""

from collections.abc import Mapping

from redrive.core.selector import Decode

Payloads = Mapping[str, Decode]
"""Each handler's decoder, without its annotation."""
