//! Collects what the report shows, by replaying the input twice with extra sinks: once to choose the rows,
//! and once to follow every condition, node and field of those.

use super::series::{Axis, Series};
use super::signals::{self, Signal, Signals};
use crate::cli::common::InputArgs;
use anyhow::Result;
use inphase_core::data::{Phase, Type, Value, key};
use inphase_core::dataflow::{Execution, SinkBatch, SinkRow, Status};
use inphase_core::lang::topology::{Level, Sink, Term, TermKind, Topology, Trigger};
use inphase_core::plan::Plan;
use std::collections::{BTreeSet, HashMap};

const MAX_ROWS: usize = 24;
/// Of each row and sink.
pub const MAX_LISTED: usize = 100;
/// Shared by all timelines, which keeps a report to some ten megabytes.
const MAX_POINTS: usize = 400_000;
/// A timeline has at least a point for each pixel, until it is zoomed.
const MIN_STEPS: usize = 1000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row {
    pub level: Level,
    pub key: String,
}

impl Row {
    /// Its key at a coarser level.
    pub fn at(&self, level: Level) -> Option<String> {
        self.level.includes(level).then(|| key::project(&self.key, &level.positions_in(self.level)))
    }
}

/// What one sink wrote for one key.
#[derive(Default)]
pub struct Written {
    pub count: usize,
    /// Each with its time in milliseconds.
    pub first: Vec<(i64, SinkRow)>,
}

pub struct Gathered {
    pub axis: Axis,
    /// Those with the most alerts and matches first, each with their number.
    pub rows: Vec<(Row, usize)>,
    pub matching_rows: usize,
    /// Whether `--key` chose them.
    pub are_chosen: bool,
    pub signals: Vec<Signal>,
    pub lacks_parts: bool,
    /// By sink and key.
    pub written: HashMap<(usize, String), Written>,
}

pub struct Gatherer<'a> {
    pub topology: &'a Topology,
    pub input: &'a InputArgs,
    pub execution: Execution,
    /// Key names, each with a value. A row must have one of the values that are given for each name.
    pub wanted: &'a [(usize, String)],
}

impl Gatherer<'_> {
    /// Gives each batch with the number of its probe, if it is of one, and then the end of the run.
    fn replay(&self, probes: Vec<Sink>, mut visit: impl FnMut(Option<usize>, SinkBatch)) -> Result<Option<Phase>> {
        let own = self.topology.sinks.len();
        let plan =
            Plan::new(Topology { sinks: [self.topology.sinks.clone(), probes].concat(), ..self.topology.clone() });
        let outcome = self.input.replay(&plan, self.input.options(&plan, self.execution.clone()), |commit, _| {
            for batch in commit.written {
                visit(batch.sink.checked_sub(own), batch);
            }
            Ok(())
        })?;
        Ok(outcome.counts.frontier)
    }

    fn choose_rows(&self) -> Result<Gathered> {
        let topology = self.topology;
        let levels: BTreeSet<Level> =
            topology.sources.iter().map(|s| s.level).chain(topology.groupings.iter().map(|g| g.to)).collect();
        let levels = Vec::from_iter(levels);
        let presence = levels.iter().enumerate().map(|(index, &level)| {
            signals::probe(
                index,
                Term { kind: TermKind::Literal(Value::Bool(true)), ty: Type::Bool, level, span: 0..0 },
            )
        });
        let is_wanted = |row: &Row| {
            let has = |(name, value): &(usize, String)| {
                row.at(Level::of([*name])).is_some_and(|part| key::values(&part).eq([value.as_str()]))
            };
            self.wanted.iter().all(|(name, _)| self.wanted.iter().filter(|(own, _)| own == name).any(has))
        };
        let is_notable = |sink: &Sink, row: &SinkRow| match sink.trigger {
            Trigger::Alert => row.status == Status::Firing,
            Trigger::When | Trigger::Each => row.status == Status::Current,
            Trigger::Change => false,
        };
        let mut rows = BTreeSet::new();
        let mut firings = HashMap::<(usize, String), usize>::new();
        let mut first = None;
        let end = self.replay(presence.collect(), |probe, batch| {
            first.get_or_insert(batch.phase);
            for row in batch.rows.into_vec() {
                match probe {
                    Some(index) => {
                        rows.extend(Some(Row { level: levels[index], key: row.key.into() }).filter(is_wanted))
                    }
                    None if is_notable(&topology.sinks[batch.sink], &row) => {
                        *firings.entry((batch.sink, row.key.into())).or_default() += 1
                    }
                    None => {}
                }
            }
        })?;
        // A row shows all its coarser rows too, so one of those is offered only if it has no finer one.
        let coarser = |row: &Row| {
            levels
                .iter()
                .filter(|&&level| level != row.level)
                .filter_map(|&level| Some(Row { level, key: row.at(level)? }))
                .collect::<Vec<_>>()
        };
        for shown in &rows.iter().flat_map(coarser).collect::<Vec<_>>() {
            rows.remove(shown);
        }
        let alerts = |row: &Row| {
            topology
                .sinks
                .iter()
                .enumerate()
                .filter_map(|(id, sink)| firings.get(&(id, row.at(sink.level)?)))
                .sum::<usize>()
        };
        let mut rows: Vec<_> = rows.iter().map(|row| (row.clone(), alerts(row))).collect();
        rows.sort_by_key(|(_, alerts)| std::cmp::Reverse(*alerts));
        let matching_rows = rows.len();
        rows.truncate(MAX_ROWS);
        let [start, end] =
            first.zip(end).map_or([0; 2], |(first, end)| [first, end].map(|phase| topology.phase.start_millis(phase)));
        Ok(Gathered {
            axis: Axis { millis: start..end, steps: MIN_STEPS },
            rows,
            matching_rows,
            are_chosen: !self.wanted.is_empty(),
            signals: Vec::new(),
            lacks_parts: false,
            written: HashMap::new(),
        })
    }

    pub fn gather(&self) -> Result<Gathered> {
        let topology = self.topology;
        let mut gathered = self.choose_rows()?;
        let Gathered { axis, rows, written, .. } = &mut gathered;
        let Signals { mut signals, probes, is_cut, .. } = Signals::of(topology);
        for signal in &mut signals {
            signal.by_key =
                rows.iter().filter_map(|(row, _)| Some((row.at(signal.level)?, Series::default()))).collect();
        }
        let timelines: usize = signals.iter().map(|signal| signal.by_key.len()).sum();
        axis.steps = (MAX_POINTS / timelines.max(1)).max(MIN_STEPS);

        let (probes, outputs): (Vec<_>, Vec<_>) = probes.into_iter().unzip();
        self.replay(probes, |probe, batch| {
            for row in batch.rows.into_vec() {
                let millis = row.millis(batch.phase, topology.phase);
                // A late record is drawn in the phase that took it.
                let drawn_at = millis.max(topology.phase.start_millis(batch.phase));
                if let Some(probe) = probe {
                    for (field, signal) in signals[outputs[probe].clone()].iter_mut().enumerate() {
                        if let Some(series) = signal.by_key.get_mut(row.key.as_str()) {
                            series.push(axis, drawn_at, row.fields.get(field).unwrap_or(&Value::Null));
                        }
                    }
                } else if let Some(series) = signals[batch.sink].by_key.get_mut(row.key.as_str()) {
                    series.push(axis, drawn_at, &Value::Bool(row.status != Status::Resolved));
                    let own = written.entry((batch.sink, row.key.to_string())).or_default();
                    own.count += 1;
                    if own.first.len() < MAX_LISTED {
                        own.first.push((millis, row));
                    }
                }
            }
        })?;
        Ok(Gathered { signals, lacks_parts: is_cut, ..gathered })
    }
}
