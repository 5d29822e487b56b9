//! The Prometheus metrics. Labels come from the topology, never from data. docs/metrics.md lists them.

use crate::task::{Activity, Counts, LateCause, NodeCounts, Reason, Restored, SourceCounts};
use crate::topology::Topology;
use prometheus::core::Collector;
use prometheus::{
    Gauge, Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder,
};
use std::time::Duration;

pub struct Metrics {
    registry: Registry,
    activity: IntGaugeVec,
    records: IntCounterVec,
    filtered: IntCounterVec,
    late: IntCounterVec,
    dead_letters: IntCounterVec,
    skipped_tombstones: IntCounterVec,
    activations: IntCounterVec,
    sent: IntCounterVec,
    suppressed: IntCounterVec,
    unsettled: IntCounterVec,
    phases: IntCounter,
    frontier: Gauge,
    open_phases: IntGauge,
    open_records: IntGauge,
    sink_records: IntCounterVec,
    commit_seconds: Histogram,
    aborts: IntCounter,
    state_bytes: IntCounter,
    exchange_bytes: IntCounter,
    tasks: IntGauge,
    snapshots: IntCounter,
    restores: IntCounterVec,
}

fn register<M: Collector + Clone + 'static>(
    registry: &Registry,
    metric: prometheus::Result<M>,
) -> prometheus::Result<M> {
    let metric = metric?;
    registry.register(Box::new(metric.clone())).map(|()| metric)
}

impl Metrics {
    pub fn new(topology: &Topology) -> prometheus::Result<Self> {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("inphase");
        let counters = |name, labels: &[&str], help| register(&registry, IntCounterVec::new(opts(name, help), labels));
        let counter = |name, help| register(&registry, IntCounter::with_opts(opts(name, help)));
        let gauge = |name, help| register(&registry, IntGauge::with_opts(opts(name, help)));
        let commits = HistogramOpts::from(opts("commit_duration_seconds", "Time to write and commit a transaction."));
        let metrics = Self {
            activity: register(
                &registry,
                IntGaugeVec::new(opts("activity", "1 for what this instance is doing."), &["activity"]),
            )?,
            records: counters("records_total", &["source"], "Records read.")?,
            filtered: counters("filtered_records_total", &["source"], "Records for which `where` was not true.")?,
            late: counters("late_records_total", &["source", "cause"], "Records whose phase was closed.")?,
            dead_letters: counters("dead_letters_total", &["source", "reason"], "Records turned away.")?,
            skipped_tombstones: counters(
                "skipped_tombstones_total",
                &["source"],
                "Tombstones without a key or a time.",
            )?,
            activations: counters("activations_total", &["node"], "Rows computed.")?,
            sent: counters("messages_sent_total", &["node"], "Values sent along edges into named nodes.")?,
            suppressed: counters(
                "messages_suppressed_total",
                &["node"],
                "Values not sent, since the receiver's model had them.",
            )?,
            unsettled: counters(
                "loop_unsettled_rows_total",
                &["node"],
                "Rows still changing when `max_rounds` stopped a loop.",
            )?,
            phases: counter("phases_total", "Phases that had work.")?,
            frontier: register(
                &registry,
                Gauge::with_opts(opts("frontier_timestamp_seconds", "Start of the first phase not yet run.")),
            )?,
            open_phases: gauge("open_phases", "Phases that have records and have not run.")?,
            open_records: gauge("open_records", "Records that wait in those phases.")?,
            sink_records: counters("sink_records_total", &["sink"], "Records committed.")?,
            commit_seconds: register(&registry, Histogram::with_opts(commits))?,
            aborts: counter("aborted_commits_total", "Transactions that were aborted and sent again.")?,
            state_bytes: counter("state_written_bytes_total", "Bytes of journal and snapshots committed.")?,
            exchange_bytes: counter("exchange_written_bytes_total", "Bytes of messages between tasks committed.")?,
            tasks: gauge("tasks", "Tasks that run on this instance.")?,
            snapshots: counter("snapshots_total", "Snapshots completed.")?,
            restores: counters("restores_total", &["from"], "Restores, from the journal alone or from a snapshot.")?,
            registry,
        };
        // A series that appears only with its first event hides that event from `increase`.
        let (sources, nodes) = (topology.sources.len(), topology.nodes.len());
        let zero = NodeCounts::default();
        let zeros = Counts {
            sources: vec![SourceCounts::default(); sources],
            fields: vec![zero; sources],
            nodes: vec![zero; nodes],
            ..Counts::default()
        };
        metrics.counts(topology, &zeros, &zeros);
        metrics.gauges(topology, &[]);
        topology.sinks.iter().for_each(|sink| _ = metrics.sink_records.with_label_values(&[&sink.name]));
        ["journal", "snapshot"].iter().for_each(|from| _ = metrics.restores.with_label_values(&[from]));
        Ok(metrics)
    }

    pub fn text(&self) -> prometheus::Result<String> {
        TextEncoder::new().encode_to_string(&self.registry.gather())
    }

    pub fn totals(&self) -> [u64; 3] {
        let total = |counters: &IntCounterVec| {
            counters
                .collect()
                .iter()
                .flat_map(|family| family.get_metric())
                .map(|series| series.get_counter().get_value() as u64)
                .sum()
        };
        [&self.records, &self.sent, &self.suppressed].map(total)
    }

    pub fn activity(&self, now: Activity) {
        Activity::ALL
            .iter()
            .for_each(|&activity| self.activity.with_label_values(&[activity.name()]).set((activity == now).into()));
    }

    pub fn started(&self, restored: Restored) {
        if !restored.is_first_start() {
            self.restores
                .with_label_values(&[if restored.snapshot_bytes.is_some() { "snapshot" } else { "journal" }])
                .inc();
        }
    }

    pub fn aborted(&self) {
        self.aborts.inc();
    }

    pub fn committed(
        &self,
        topology: &Topology,
        written: &[(usize, usize)],
        [state_bytes, exchange_bytes, snapshots]: [usize; 3],
        took: Duration,
    ) {
        for &(sink, records) in written {
            self.sink_records.with_label_values(&[&topology.sinks[sink].name]).inc_by(records as u64);
        }
        self.state_bytes.inc_by(state_bytes as u64);
        self.exchange_bytes.inc_by(exchange_bytes as u64);
        self.snapshots.inc_by(snapshots as u64);
        self.commit_seconds.observe(took.as_secs_f64());
    }

    /// `before` may be empty, for a task that has just started.
    pub fn counts(&self, topology: &Topology, before: &Counts, now: &Counts) {
        let add = |counters: &IntCounterVec, labels: &[&str], before: u64, now: u64| {
            counters.with_label_values(labels).inc_by(now - before)
        };
        let messages = |name: &str, before: NodeCounts, now: &NodeCounts| {
            add(&self.sent, &[name], before.sent, now.sent);
            add(&self.suppressed, &[name], before.suppressed, now.suppressed);
        };
        for (id, source) in topology.sources.iter().enumerate() {
            let name = source.name.as_str();
            messages(name, before.fields.get(id).copied().unwrap_or_default(), &now.fields[id]);
            let (before, now) = (before.sources.get(id).cloned().unwrap_or_default(), &now.sources[id]);
            add(&self.records, &[name], before.records, now.records);
            add(&self.filtered, &[name], before.filtered, now.filtered);
            add(&self.skipped_tombstones, &[name], before.skipped_tombstones, now.skipped_tombstones);
            for cause in LateCause::ALL {
                add(&self.late, &[name, cause.name()], before.late[cause as usize], now.late[cause as usize]);
            }
            for reason in Reason::ALL {
                add(
                    &self.dead_letters,
                    &[name, reason.name()],
                    before.turned_away[reason as usize].0,
                    now.turned_away[reason as usize].0,
                );
            }
        }
        for (id, (node, now)) in topology.nodes.iter().zip(&now.nodes).enumerate() {
            let before = before.nodes.get(id).copied().unwrap_or_default();
            messages(&node.name, before, now);
            add(&self.activations, &[&node.name], before.activations, now.activations);
            if node.iteration.is_some() {
                add(&self.unsettled, &[&node.name], before.unsettled_rows, now.unsettled_rows);
            }
        }
        self.phases.inc_by(now.scheduler.phases - before.scheduler.phases);
    }

    /// From the latest counts of each task on this instance.
    pub fn gauges(&self, topology: &Topology, tasks: &[&Counts]) {
        let frontier = tasks.iter().map(|counts| counts.frontier).min().flatten();
        self.frontier.set(frontier.map_or(f64::NAN, |phase| topology.phase.start_millis(phase) as f64 / 1000.0));
        self.open_phases.set(tasks.iter().map(|counts| counts.open_phases).max().unwrap_or(0) as i64);
        self.open_records.set(tasks.iter().map(|counts| counts.open_records).sum::<usize>() as i64);
        self.tasks.set(tasks.len() as i64);
    }
}
