"""Notes the hours in which each tool was used, and the runs whose steps name several sessions or end users."""

from importlib import import_module

from django.db import migrations, models

storage = import_module("traces.migrations.0002_storage")

# A run's tools count once it has ended, so that the spans of a running one cost nothing more.
TOOL_SHARES = """
        union all
        select 'tool', tool, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0
        from unnest(run.tools) tool where run.ended_steps is not null
    ) share"""
SHARES = storage.SHARES.replace("create function", "create or replace function").replace("\n    ) share", TOOL_SHARES)
EARLIER_TOOLS = f"""
    insert into traces_rollup ({storage.KEYS}, {", ".join(storage.MEASURES)})
    select {storage.KEYS}, {", ".join(f"sum({measure})" for measure in storage.MEASURES)}
    from (select share.* from traces_run run, traces_shares(run) share) shares
    where facet = 'tool' group by {storage.KEYS}
"""
EARLIER_MIXED = """
    update traces_run set mixed = true where id in (
        select run_id from traces_step group by run_id
        having min(session_id) <> max(session_id) or min(end_user) <> max(end_user))
"""


class Migration(migrations.Migration):
    dependencies = [
        ("console", "0002_audit_is_append_only"),
        ("traces", "0002_storage"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="mixed",
            field=models.BooleanField(default=False),
        ),
        migrations.AddIndex(
            model_name="rollup",
            index=models.Index(
                models.F("project"),
                models.F("key"),
                models.F("hour"),
                condition=models.Q(("facet__in", ["model", "tool"])),
                name="rollup_by_name",
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(models.F("project"), condition=models.Q(("mixed", True)), name="run_mixed"),
        ),
        migrations.RunSQL([SHARES, EARLIER_TOOLS, EARLIER_MIXED]),
    ]
