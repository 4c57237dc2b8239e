import django.db.models.functions.text
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("approvals", "0001_initial"),
        ("console", "0002_audit_is_append_only"),
        ("traces", "0002_storage"),
    ]

    operations = [
        migrations.AddIndex(
            model_name="call",
            index=models.Index(
                models.F("project"),
                models.F("agent"),
                models.F("basket"),
                django.db.models.functions.text.Left("rule", 200),
                models.F("created_at"),
                name="call_by_rule",
            ),
        ),
    ]
