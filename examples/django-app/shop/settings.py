"""The settings that the consumer needs. A project with web pages has more, and shares them all."""

import os

import sentry_sdk

INSTALLED_APPS = ["payments"]

# The driver reads the address and the login from PGHOST, PGPORT, PGUSER and PGPASSWORD.
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.postgresql",
        "NAME": os.environ.get("PGDATABASE", "shop"),
        "CONN_MAX_AGE": 600,  # Django's default of 0 would open a connection for each message.
        "CONN_HEALTH_CHECKS": True,
        "OPTIONS": {"connect_timeout": 5},
    }
}

# The SDK reads SENTRY_DSN, and sends nothing if that is not set.
sentry_sdk.init()
