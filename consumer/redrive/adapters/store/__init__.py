"""The idempotency store: Redis, or memory where there is none."""
