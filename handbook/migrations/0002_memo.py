import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("handbook", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="trial",
            name="revision",
            field=models.IntegerField(default=0),
        ),
        migrations.CreateModel(
            name="Memo",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("name", models.CharField()),
                ("stamp", models.CharField()),
                ("value", models.BinaryField()),
                (
                    "trial",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to="handbook.trial",
                    ),
                ),
            ],
            options={
                "constraints": [models.UniqueConstraint(fields=("trial", "name"), name="one_memo_per_name")],
            },
        ),
    ]
