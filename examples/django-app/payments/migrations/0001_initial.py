# ruff: noqa: RUF012
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Payment",
            fields=[
                ("id", models.TextField(primary_key=True, serialize=False)),
                ("account", models.TextField(db_index=True)),
                ("cents", models.BigIntegerField()),
            ],
        ),
    ]
