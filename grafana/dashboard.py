"""Prints dashboards/inphase.json, built with Grafana's own SDK. Edit this, and not that."""

from grafana_foundation_sdk.builders import dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models import common
from grafana_foundation_sdk.models import dashboard as model

SOURCE = model.DataSourceRef(type_val="prometheus", uid="$source")
CHOSEN = 'group="$group", instance=~"$instance"'


def metric(name: str, *labels: str) -> str:
    return f"inphase_{name}{{{', '.join([CHOSEN, *labels])}}}"


def rate(name: str, by: str = "") -> str:
    return f"sum by ({by}) (rate({metric(name)}[$__rate_interval]))"


def recently(name: str) -> str:
    return f"sum(increase({metric(name)}[$__rate_interval]))"


def quantile(share: float, name: str) -> str:
    return f"histogram_quantile({share}, {rate(name + '_bucket', 'le')})"


def number(title: str, meaning: str, query: str, unit: str = "short", red_from: float | None = None) -> stat.Panel:
    steps = [model.Threshold(value=None, color="text" if red_from is None else "green")]
    steps += [] if red_from is None else [model.Threshold(value=red_from, color="red")]
    thresholds = dashboard.ThresholdsConfig().mode(model.ThresholdsMode.ABSOLUTE).steps(steps)
    panel = stat.Panel().title(title).description(meaning).datasource(SOURCE).unit(unit).span(4).height(4)
    target = prometheus.Dataquery().ref_id("A").expr(query).instant()
    return panel.thresholds(thresholds).graph_mode(common.BigValueGraphMode.NONE).with_target(target)


def chart(title: str, meaning: str, queries: dict[str, str], unit: str = "short") -> timeseries.Panel:
    """The queries are by legend."""
    panel = timeseries.Panel().title(title).description(meaning).datasource(SOURCE).unit(unit).span(8).height(7)
    for name, (legend, query) in zip("ABCDEF", queries.items(), strict=False):
        panel.with_target(prometheus.Dataquery().ref_id(name).expr(query).legend_format(legend))
    return panel.min(0)


def variable(name: str, series: str) -> dashboard.QueryVariable:
    query = dashboard.QueryVariable(name).datasource(SOURCE).query(f"label_values({series}, {name})")
    return query.refresh(model.VariableRefresh.ON_TIME_RANGE_CHANGED).sort(model.VariableSort.ALPHABETICAL_ASC)


PLACE = "{{topic}} {{partition}}"
BEHIND = f"time() - min({metric('frontier_timestamp_seconds')})"
LAG = metric("partition_lag_records")
SENT, SAVED = rate("messages_sent_total", "node"), rate("messages_suppressed_total", "node")
UNOWNED = 'max(inphase_group_tasks{group="$group"}) - sum(inphase_tasks{group="$group"})'
STALLED = "sum(" + metric("activity", 'activity=~"stalled|connecting"') + ")"

SECTIONS: dict[str, list[stat.Panel | timeseries.Panel]] = {
    "Is it healthy?": [
        number("Tasks not running", "Time stands still for all while any task does not run.", UNOWNED, red_from=1),
        number("Instances without Kafka", "They are connecting, or a commit is stalled.", STALLED, red_from=1),
        number("Behind the clock", "From the first phase that has not run until now.", BEHIND, "s", 300),
        number(
            "Dead letters",
            "In the chosen time.",
            f"sum(increase({metric('dead_letters_total')}[$__range]))",
            red_from=1,
        ),
        number("Alerts firing", "Of the topology's sinks.", f"sum({metric('alerts_firing')})"),
        number("Records a second", "Read by all sources.", rate("records_total")),
        chart(
            "Health", "Each instance's page gives the reason.", {"{{health}}": f"sum by (health) ({metric('health')})"}
        ),
        chart(
            "Instances", "By what they are doing.", {"{{activity}}": f"sum by (activity) ({metric('activity')}) > 0"}
        ),
        chart(
            "Late and dead records",
            "The log names the setting that would help.",
            {
                "late: {{cause}}": rate("late_records_total", "cause"),
                "dead: {{reason}}": rate("dead_letters_total", "reason"),
            },
            "cps",
        ),
        chart(
            "Corrections",
            "Records that came after their phases had run, and what that changed in the sinks.",
            {
                "corrections": rate("corrections_total"),
                "written: {{sink}}": rate("corrected_records_total", "sink"),
                "withdrawn: {{sink}}": rate("withdrawn_records_total", "sink"),
            },
            "cps",
        ),
        chart(
            "Alerts firing, by sink",
            "`inphase why` explains one.",
            {"{{sink}}": f"sum by (sink) ({metric('alerts_firing')})"},
        ),
    ],
    "Is it keeping up?": [
        chart("Lag", "Offsets not yet read.", {"{{topic}}": f"sum by (topic) ({LAG})"}),
        chart(
            "Records in and out",
            "Read by each source, and committed by each sink.",
            {"in: {{source}}": rate("records_total", "source"), "out: {{sink}}": rate("sink_records_total", "sink")},
            "cps",
        ),
        chart(
            "Delay",
            "Event time behind the clock, and from reading a record to its commit.",
            {"behind the clock": BEHIND, "record to commit, p99": quantile(0.99, "record_to_commit_seconds")},
            "s",
        ),
        chart(
            "Time by node",
            "The ten busiest, in cores.",
            {"{{node}}": f"topk(10, {rate('node_busy_seconds_total', 'node')})"},
            "percentunit",
        ),
        chart(
            "CPU",
            "In cores.",
            {"{{instance}}": f"rate(process_cpu_seconds_total{{{CHOSEN}}}[$__rate_interval])"},
            "percentunit",
        ),
        chart("Memory", "Resident.", {"{{instance}}": f"process_resident_memory_bytes{{{CHOSEN}}}"}, "bytes"),
    ],
    "What holds it back?": [
        chart(
            "Partitions that hold time",
            "How far each is behind the clock. One that climbs is the cause: it is quiet, or has a backlog.",
            {
                PLACE: f"topk(10, (time() - {metric('partition_watermark_timestamp_seconds')}) and {metric('partition_holds_time')} == 1)"
            },
            "s",
        ),
        chart(
            "Holding and idle",
            "Partitions that the next phase waits for, those that it does not, and tasks that others wait for.",
            {
                "holding: {{topic}}": f"sum by (topic) ({metric('partition_holds_time')})",
                "idle: {{topic}}": f"sum by (topic) ({metric('partition_idle')})",
                "task {{task}}": f"max by (task) ({metric('task_holds_time')})",
            },
        ),
        chart(
            "Phases",
            "Open phases pile up while one partition is behind the others.",
            {"open": f"max({metric('open_phases')})", "in flight": f"sum({metric('phases_in_flight')})"},
        ),
    ],
    "What does Δ save?": [
        chart(
            "Share suppressed",
            "Of each node's messages.",
            {"{{node}}": f"{SAVED} / ({SENT} + {SAVED} > 0)"},
            "percentunit",
        ),
        chart(
            "Messages",
            "Along the edges into named nodes.",
            {"sent": rate("messages_sent_total"), "suppressed": rate("messages_suppressed_total")},
            "cps",
        ),
        chart(
            "Activations",
            "Rows computed, in the ten busiest nodes.",
            {"{{node}}": f"topk(10, {rate('activations_total', 'node')})"},
            "cps",
        ),
    ],
    "Checkpoints": [
        chart(
            "Commit time",
            "Output is visible only at a commit.",
            {"p50": quantile(0.5, "commit_duration_seconds"), "p99": quantile(0.99, "commit_duration_seconds")},
            "s",
        ),
        chart(
            "Upsets",
            "A rebalance may abort a commit. One that fails leads to a restore.",
            {
                "aborted": recently("aborted_commits_total"),
                "failed": recently("failed_commits_total"),
                "restores": recently("restores_total"),
                "rebalances": recently("rebalances_total"),
                "snapshots": recently("snapshots_total"),
            },
        ),
        chart("State", "What a restore would read.", {"{{kind}}": f"sum by (kind) ({metric('state_bytes')})"}, "bytes"),
        chart(
            "Written to Kafka",
            "Besides the sinks' records.",
            {"state": rate("state_written_bytes_total"), "exchange": rate("exchange_written_bytes_total")},
            "Bps",
        ),
        chart("Rows", "If they only grow, set `forget_after`.", {"{{level}}": f"sum by (level) ({metric('rows')})"}),
        chart("Commits", "Each second.", {"{{instance}}": rate("commit_duration_seconds_count", "instance")}),
    ],
}


def main() -> None:
    board = dashboard.Dashboard("inphase").uid("inphase").refresh("10s").time("now-30m", "now")
    board.tooltip(model.DashboardCursorSync.CROSSHAIR)
    board.with_variable(dashboard.DatasourceVariable("source").label("data source").type("prometheus"))
    board.with_variable(variable("group", "inphase_info"))
    instance = variable("instance", 'inphase_info{group="$group"}').multi(True).include_all(True).all_value(".*")
    board.with_variable(instance.current(model.VariableOption(text="All", value="$__all")))
    for title, panels in SECTIONS.items():
        board.with_row(dashboard.Row(title))
        for panel in panels:
            board.with_panel(panel)
    print(JSONEncoder(sort_keys=True, indent=1, ensure_ascii=False).encode(board.build()))


if __name__ == "__main__":
    main()
