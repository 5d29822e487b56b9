//! Collects what the report shows, by replaying the input twice with extra sinks: once to choose the rows,
//! and once to follow every field and node of those.

use super::series::{Axis, Series};
use crate::cli::common::InputArgs;
use anyhow::Result;
use inphase_core::data::{Phase, Type, Value, key};
use inphase_core::dataflow::{Execution, SinkBatch, SinkRow, Status};
use inphase_core::lang::topology::{Format, Level, Sink, Term, TermKind, Topology, Trigger};
use inphase_core::plan::Plan;
use std::collections::{BTreeSet, HashMap};

const MAX_ROWS: usize = 24;
/// Of each row and sink.
pub const MAX_ALERTS: usize = 2000;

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

/// A field or a node.
pub struct Signal {
    pub name: String,
    pub expression: String,
    pub level: Level,
    pub by_key: HashMap<String, Series>,
}

pub struct Gathered {
    pub axis: Axis,
    /// Those with the most alerts first, each with their number.
    pub rows: Vec<(Row, usize)>,
    pub matching_rows: usize,
    pub signals: Vec<Signal>,
    /// By sink and key.
    pub alerts: HashMap<(usize, String), Vec<(Phase, SinkRow)>>,
}

fn probe(index: usize, kind: TermKind, ty: Type, level: Level) -> Sink {
    let name = format!("\0{index}");
    let fields = vec![(String::new(), Term { kind, ty, level, span: 0..0 })];
    Sink {
        name,
        topic: String::new(),
        format: Format::Json,
        key_format: Format::Json,
        framing: inphase_core::lang::topology::Framing::Bare,
        level,
        trigger: Trigger::Change,
        each: None,
        condition: None,
        fields,
        has_severity: false,
        tombstones: true,
        span: 0..0,
    }
}

pub struct Gatherer<'a> {
    pub topology: &'a Topology,
    pub input: &'a InputArgs,
    pub execution: Execution,
    /// Key names, each with the value that a row must have.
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
        let presence = levels
            .iter()
            .enumerate()
            .map(|(index, &level)| probe(index, TermKind::Literal(Value::Bool(true)), Type::Bool, level));
        let is_wanted = |row: &Row| {
            self.wanted.iter().all(|(name, value)| {
                row.at(Level::of([*name])).is_some_and(|part| key::values(&part).eq([value.as_str()]))
            })
        };
        let (mut rows, mut firings, mut first) = (BTreeSet::new(), HashMap::<(usize, String), usize>::new(), None);
        let end = self.replay(presence.collect(), |probe, batch| {
            first.get_or_insert(batch.phase);
            for row in batch.rows.into_vec() {
                match probe {
                    Some(index) => {
                        rows.extend(Some(Row { level: levels[index], key: row.key.into() }).filter(is_wanted))
                    }
                    None if row.status == Status::Firing => {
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
        let axis = Axis {
            phases: first.zip(end).map_or(Phase(0)..Phase(0), |(first, end)| first..end),
            length: topology.phase,
        };
        Ok(Gathered { axis, rows, matching_rows, signals: Vec::new(), alerts: HashMap::new() })
    }

    pub fn gather(&self) -> Result<Gathered> {
        let topology = self.topology;
        let mut gathered = self.choose_rows()?;
        let mut probes = Vec::new();
        let Gathered { axis, rows, signals, alerts, .. } = &mut gathered;
        let mut follow = |name: String, expression: &str, kind, ty, level| {
            probes.push(probe(probes.len(), kind, ty, level));
            let by_key = rows.iter().filter_map(|(row, _)| Some((row.at(level)?, Series::default()))).collect();
            signals.push(Signal { name, expression: expression.into(), level, by_key });
        };
        for (source, settings) in topology.sources.iter().enumerate() {
            for (field, declared) in settings.fields.iter().enumerate() {
                follow(
                    format!("{}.{}", settings.name, declared.name),
                    "",
                    TermKind::Field { source, field },
                    declared.ty.value_type(),
                    settings.level,
                );
            }
        }
        for (id, node) in topology.nodes.iter().enumerate() {
            follow(node.name.clone(), &node.written, TermKind::Node(id), node.ty, node.level);
        }
        for (id, sink) in topology.sinks.iter().enumerate().filter(|(_, sink)| sink.trigger == Trigger::Alert) {
            alerts.extend(rows.iter().filter_map(|(row, _)| Some(((id, row.at(sink.level)?), Vec::new()))));
        }
        self.replay(probes, |probe, batch| {
            for row in batch.rows.into_vec() {
                if let Some(series) = probe.and_then(|index| signals[index].by_key.get_mut(row.key.as_str())) {
                    series.push(axis, batch.phase, row.fields.first().unwrap_or(&Value::Null));
                } else if let Some(records) =
                    alerts.get_mut(&(batch.sink, row.key.to_string())).filter(|records| records.len() < 2 * MAX_ALERTS)
                {
                    records.push((batch.phase, row));
                }
            }
        })?;
        Ok(gathered)
    }
}
