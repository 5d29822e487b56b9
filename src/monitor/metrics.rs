//! The Prometheus metrics that count. Labels come from the topology, never from data. docs/reference/metrics.md lists them.

use inphase_core::data::Nanos;
use inphase_core::dataflow::Occasion;
use inphase_core::lang::topology::Topology;
use inphase_core::plan::Author;
use inphase_core::task::{Committed, Counts, LateCause, NodeCounts, Reason, Restored, SourceCounts};
use prometheus::core::Collector;
use prometheus::{Counter, CounterVec, Histogram, HistogramOpts, IntCounter, IntCounterVec, Opts, Registry};

pub struct Metrics {
    pub registry: Registry,
    records: IntCounterVec,
    filtered: IntCounterVec,
    invalid: IntCounterVec,
    hidden: IntCounterVec,
    late: IntCounterVec,
    dead_letters: IntCounterVec,
    skipped_tombstones: IntCounterVec,
    activations: IntCounterVec,
    sent: IntCounterVec,
    suppressed: IntCounterVec,
    unsettled: IntCounterVec,
    phases: IntCounter,
    sink_records: IntCounterVec,
    corrections: IntCounter,
    correction_seconds: Counter,
    corrected: IntCounterVec,
    withdrawn: IntCounterVec,
    commit_seconds: Histogram,
    latency_seconds: Histogram,
    busy_seconds: CounterVec,
    pub aborts: IntCounter,
    pub failures: IntCounter,
    pub rebalances: IntCounter,
    state_bytes: IntCounter,
    exchange_bytes: IntCounter,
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

/// Every series says which group it is of.
pub fn registry_of(group: &str) -> prometheus::Result<Registry> {
    Registry::new_custom(None, Some([("group".into(), group.into())].into()))
}

impl Metrics {
    pub fn new(topology: &Topology, group: &str) -> prometheus::Result<Self> {
        let registry = registry_of(group)?;
        #[cfg(target_os = "linux")]
        registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()))?;
        let opts = |name: &str, help: &str| Opts::new(name, help).namespace("inphase");
        let counters = |name, labels: &[&str], help| register(&registry, IntCounterVec::new(opts(name, help), labels));
        let counter = |name, help| register(&registry, IntCounter::with_opts(opts(name, help)));
        let commits = HistogramOpts::from(opts("commit_duration_seconds", "Time to write and commit a transaction."));
        let latency =
            HistogramOpts::from(opts("record_to_commit_seconds", "From reading a commit's first record to its end."));
        let busy = opts("node_busy_seconds_total", "Time spent computing.");
        let correcting = opts("correction_seconds_total", "Time that tasks spent on corrections.");
        let metrics = Self {
            corrections: counter("corrections_total", "Times that a task ran phases again.")?,
            correction_seconds: register(&registry, Counter::with_opts(correcting))?,
            corrected: counters("corrected_records_total", &["sink"], "Records that corrections wrote.")?,
            withdrawn: counters("withdrawn_records_total", &["sink"], "Records that corrections withdrew.")?,
            latency_seconds: register(&registry, Histogram::with_opts(latency))?,
            busy_seconds: register(&registry, CounterVec::new(busy, &["node"]))?,
            failures: counter("failed_commits_total", "Commits that had no answer, and so led to a restore.")?,
            rebalances: counter("rebalances_total", "Times that this instance was given tasks, or lost some.")?,
            records: counters("records_total", &["source"], "Records read.")?,
            invalid: counters("invalid_values_total", &["source"], "Values of a wrong type that count as null.")?,
            filtered: counters("filtered_records_total", &["source"], "Records for which `where` was not true.")?,
            hidden: counters("hidden_records_total", &["source"], "Records that a later one of their phase hid.")?,
            late: counters("late_records_total", &["source", "cause"], "Records that could not have their own phase.")?,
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
            sink_records: counters("sink_records_total", &["sink"], "Records committed.")?,
            commit_seconds: register(&registry, Histogram::with_opts(commits))?,
            aborts: counter("aborted_commits_total", "Transactions that were aborted and sent again.")?,
            state_bytes: counter("state_written_bytes_total", "Bytes of journal and snapshots committed.")?,
            exchange_bytes: counter("exchange_written_bytes_total", "Bytes of messages between tasks committed.")?,
            snapshots: counter("snapshots_total", "Snapshots completed.")?,
            restores: counters("restores_total", &["from"], "Restores, from the journal alone or from a snapshot.")?,
            registry,
        };
        // A series that appears only with its first event hides that event from `increase`.
        let sources = topology.sources.len();
        let nodes = topology.nodes.len();
        let zero = NodeCounts::default();
        let zeros = Counts {
            sources: vec![SourceCounts::default(); sources],
            fields: vec![zero; sources],
            nodes: vec![zero; nodes],
            ..Counts::default()
        };
        metrics.counts(topology, &zeros, &zeros);
        for sink in &topology.sinks {
            for counters in [&metrics.sink_records, &metrics.corrected, &metrics.withdrawn] {
                counters.with_label_values(&[&sink.name]);
            }
        }
        for from in &["journal", "snapshot"] {
            metrics.restores.with_label_values(&[from]);
        }
        Ok(metrics)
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

    pub fn started(&self, restored: Restored) {
        if !restored.is_first_start() {
            self.restores
                .with_label_values(&[if restored.snapshot_bytes.is_some() { "snapshot" } else { "journal" }])
                .inc();
        }
    }

    pub fn committed(&self, topology: &Topology, committed: &Committed, now: Nanos) {
        let &Committed { ref written, state_bytes, exchange_bytes, snapshots, first_read_at, took, .. } = committed;
        if let Some(at) = first_read_at {
            self.latency_seconds.observe((now - at).max(Nanos::ZERO).as_secs_f64());
        }
        for &(sink, occasion, records) in written {
            let all: &[&IntCounterVec] = match occasion {
                Occasion::First => &[&self.sink_records],
                Occasion::Correction => &[&self.sink_records, &self.corrected],
                Occasion::Withdrawal => &[&self.withdrawn],
            };
            for counters in all {
                counters.with_label_values(&[&topology.sinks[sink].name]).inc_by(records as u64);
            }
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
            let before = before.sources.get(id).cloned().unwrap_or_default();
            let now = &now.sources[id];
            add(&self.records, &[name], before.records, now.records);
            add(&self.invalid, &[name], before.invalid.iter().sum(), now.invalid.iter().sum());
            add(&self.filtered, &[name], before.filtered, now.filtered);
            add(&self.hidden, &[name], before.hidden, now.hidden);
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
        for (author, nanos) in &now.busy {
            let name = match *author {
                Author::Sources => "$intake".into(),
                Author::Node(id) => topology.nodes[id].name.clone(),
                Author::Sink(id) => format!("$sink.{}", topology.sinks[id].name),
            };
            self.busy_seconds
                .with_label_values(&[name])
                .inc_by((nanos - before.busy.get(author).unwrap_or(&0)) as f64 / 1e9);
        }
        self.phases.inc_by(now.scheduler.phases - before.scheduler.phases);
        self.corrections.inc_by(now.corrections.finished - before.corrections.finished);
        self.correction_seconds.inc_by((now.corrections.took - before.corrections.took).as_secs_f64());
    }
}
