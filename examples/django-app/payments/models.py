from django.db import models


class Payment(models.Model):
    # The producer chooses the id, so a message that is delivered twice names the same row.
    id = models.TextField(primary_key=True)
    account = models.TextField(db_index=True)
    cents = models.BigIntegerField()

    def __str__(self) -> str:
        return self.id
