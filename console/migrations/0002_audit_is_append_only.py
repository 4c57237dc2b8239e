from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("console", "0001_initial")]

    operations = [
        migrations.RunSQL(
            """
            create function console_refuse_change() returns trigger language plpgsql as $$
                begin raise exception 'The audit log is append-only.'; end
            $$;
            create trigger append_only before update or delete on console_auditentry
                for each row execute function console_refuse_change();
            """,
            "drop function console_refuse_change cascade",
        )
    ]
