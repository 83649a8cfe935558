"""This package implements the idempotency store, in Redis or in memory."""
