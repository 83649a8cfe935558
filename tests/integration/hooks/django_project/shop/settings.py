import os

INSTALLED_APPS = ["shop"]
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"
DATABASES = {
    "default": {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": ":memory:",
        "CONN_MAX_AGE": 600,
        # The tests need a file, because Django never closes a database that is in memory.
        "TEST": {"NAME": os.environ.get("SHOP_DATABASE")},
    }
}
