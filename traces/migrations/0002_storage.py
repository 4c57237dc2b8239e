"""What Django's models cannot say: the triggers that keep the rollups, and how the big tables are stored."""

from django.db import migrations

KEYS = "project_id, hour, agent, version, origin, outcome, facet, key"
MEASURES = [
    "runs",
    "flagged",
    "spans",
    "llm_calls",
    "tool_calls",
    "steps_squared",
    "input_tokens",
    "output_tokens",
    "priced_runs",
    "unpriced_calls",
    "cost",
    "cost_squared",
    "duration_ms",
    "calls",
    "asks",
    "calls_squared",
    "asks_squared",
    "asks_by_calls",
]
SELDOM = "autovacuum_analyze_scale_factor = 0.5, autovacuum_vacuum_insert_scale_factor = 1"

# What one run adds to the sums. A latency band is the power of the square root of two that its duration is under.
# A model's usage is a list: calls, input tokens, cached tokens, output tokens, cost.
SHARES = """
create function traces_shares(run traces_run) returns table (
    project_id bigint, hour timestamptz, agent text, version text, origin text, outcome text, facet text, key text,
    runs int, flagged int, spans int, llm_calls int, tool_calls int, steps_squared bigint,
    input_tokens numeric, output_tokens numeric, priced_runs int, unpriced_calls int, cost numeric,
    cost_squared numeric, duration_ms bigint, calls int, asks int,
    calls_squared bigint, asks_squared bigint, asks_by_calls bigint
) language sql stable as $$
    select run.project_id, date_bin('1 hour', run.started_at, timestamptz 'epoch'), run.agent, run.version, run.origin,
        case when run.stopped_at is null then coalesce(run.outcome, run.provisional_outcome, 'open') else 'stopped' end,
        share.*
    from (
        select 'all', '', 1, (run.finding_kinds <> '{}')::int, run.spans, run.llm_calls, run.tool_calls,
            (run.llm_calls + run.tool_calls)::bigint * (run.llm_calls + run.tool_calls),
            run.input_tokens::numeric, run.output_tokens::numeric, (run.cost is not null)::int, run.unpriced_calls,
            coalesce(run.cost, 0), coalesce(run.cost * run.cost, 0), run.duration_ms::bigint, run.calls, run.asks,
            run.calls::bigint * run.calls, run.asks::bigint * run.asks, run.asks::bigint * run.calls
        union all
        select 'latency', ceil(2 * ln(greatest(run.duration_ms, 1)) / ln(2))::text, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
            run.duration_ms::bigint, 0, 0, 0, 0, 0
        union all
        select 'model', model, 1, (run.finding_kinds <> '{}')::int, 0, (used ->> 0)::int, 0, 0,
            (used ->> 1)::numeric, (used ->> 3)::numeric, (used ->> 4 is not null)::int,
            case when used ->> 4 is null then (used ->> 0)::int else 0 end,
            coalesce((used ->> 4)::numeric, 0), 0, run.duration_ms::bigint, 0, 0, 0, 0, 0
        from json_each(run.usage) usage (model, used)
    ) share
$$
"""


def trigger(event: str, **signs: int) -> str:
    changes = " union all ".join(
        f"select {sign} sign, share.* from {age}_runs run, traces_shares(run) share" for age, sign in signs.items()
    )
    sums = ", ".join(f"sum(sign * {measure})" for measure in MEASURES)
    return f"""
    create function traces_roll_up_{event}() returns trigger language plpgsql as $$ begin
        insert into traces_rollup ({KEYS}, {", ".join(MEASURES)})
        select {KEYS}, {sums} from ({changes}) changes group by {KEYS}
        having ({sums}) <> ({", ".join("0" for _ in MEASURES)});
        return null;
    end $$;
    create trigger roll_up_{event} after {event} on traces_run
    referencing {" ".join(f"{age} table as {age}_runs" for age in signs)}
    for each statement execute function traces_roll_up_{event}()
    """


class Migration(migrations.Migration):
    dependencies = [("traces", "0001_initial")]
    operations = [
        migrations.RunSQL(
            [SHARES, trigger("insert", new=1), trigger("update", new=1, old=-1), trigger("delete", old=-1)]
        ),
        # Content is compressed already, and hashes do not compress.
        migrations.RunSQL(
            "alter table traces_chunk alter data set storage external, alter words set storage external,"
            " alter tags set storage external, alter digests set storage external, alter words set statistics 0"
        ),
        # Room for a running run's next version on the same page, which spares the indexes and needs no vacuum.
        migrations.RunSQL("alter table traces_run set (fillfactor = 92)"),
        # Growth alone changes nothing that a plan or a read of these two depends on.
        migrations.RunSQL([f"alter table {table} set ({SELDOM})" for table in ("traces_step", "traces_chunk")]),
    ]
