//! What becomes of a group's state when its topology is edited. State is kept wherever a fingerprint stays, and the rest
//! is built from the source topics.

use super::fingerprint::type_name;
use super::lookback::makers_of_rows;
use super::{Column, ColumnId, Fingerprint, Lookback, Op, Plan, SourceColumn, UNBOUNDED};
use crate::data::{Array, duration};
use crate::lang::expr::functions::{Family, PhasesFn};
use crate::lang::topology::{Each, Level, Sink, Source, Trigger};
use std::collections::{BTreeSet, HashSet};
use std::fmt;

/// State that is built from the source topics.
#[derive(Debug, Clone, Default)]
pub struct Rebuild {
    pub state: HashSet<Fingerprint>,
    pub lookback: Lookback,
}

#[derive(Debug, Default)]
pub struct Edit {
    kept: Vec<String>,
    changed: Vec<String>,
    added: Vec<String>,
    removed: Vec<String>,
    /// Each piece of state that is lost, in words.
    pub dropped: Vec<String>,
    /// What that was built from, by the old sources.
    pub dropped_lookback: Lookback,
    /// The state that the old topology lacks.
    pub new: Rebuild,
    /// That, and the state which it has for other rows than the new one would have had.
    pub new_and_affected: Rebuild,
    /// How far back each source is read for the latter, in words.
    reads: Vec<String>,
    /// By new source: whether it has other keys or more fields, so that its open phases must be read again.
    pub rereads: Vec<bool>,
    /// The topics that a sink no longer writes to.
    pub left_topics: BTreeSet<String>,
    /// The alert sinks that end, by their old numbers and names.
    pub ended_alerts: Vec<(usize, String)>,
    /// The sinks that must look at every row again, by their new numbers.
    pub renewed_sinks: Vec<usize>,
    /// Whether any of them has `each` or `when`.
    pub renews_event_sink: bool,
    /// Whether some source has no predecessor with the same keys.
    pub adds_source: bool,
    /// The renewed sinks whose records stay comparable, by their old numbers, each with its column's fingerprint.
    pub comparable_sinks: Vec<(usize, Fingerprint)>,
}

/// Each source, node and sink by its name, with what it computes.
fn parts(plan: &Plan) -> Vec<(String, Fingerprint)> {
    let topology = &plan.topology;
    let sources = topology.sources.iter().zip(&plan.input_ports).map(|(source, input_port)| {
        let fields = input_port.fields.iter().map(|&id| plan.columns[id].fingerprint);
        (format!("source {}", source.name), Fingerprint::of((input_port.fingerprint, Fingerprint::of_set(fields))))
    });
    let nodes = topology.nodes.iter().zip(&plan.node_columns);
    let nodes = nodes.map(|(node, columns)| (node.name.clone(), plan.columns[columns.seen].fingerprint));
    let sinks =
        sinks(plan).map(|(id, column)| (format!("sink {}", topology.sinks[id].name), plan.sink_fingerprint(column)));
    sources.chain(nodes).chain(sinks).collect()
}

fn sinks(plan: &Plan) -> impl Iterator<Item = (usize, &Column)> {
    plan.columns.iter().filter_map(|column| if let Op::Sink(id) = column.op { Some((id, column)) } else { None })
}

/// Whether what it stores follows from the sources' records. What a sink has told its readers does not.
fn has_state(plan: &Plan, column: &Column) -> bool {
    match column.op {
        Op::Source(SourceColumn::Field { .. }) => true,
        Op::Sink(sink) => matches!(plan.topology.sinks[sink].each, Some(Each::Pair { .. })),
        _ => memory(column).is_some(),
    }
}

fn fingerprints(plan: &Plan) -> HashSet<Fingerprint> {
    let columns = plan.columns.iter().map(|column| column.fingerprint);
    columns.chain(plan.input_ports.iter().map(|input_port| input_port.fingerprint)).collect()
}

/// The functions that have stored ids, and would read floats. A source converts its own fields.
fn ids_that_become_floats(old: &Plan, new: &Plan) -> HashSet<Fingerprint> {
    let stores_ids = |plan: &Plan, column: &Column| match &column.op {
        Op::Timed { function, .. } if function.is(PhasesFn::Changed) => {
            matches!(plan.columns[column.inputs[1]].empty, Array::Id(_))
        }
        Op::Timed { .. } => matches!(column.empty, Array::Id(_)),
        _ => false,
    };
    let of_old = old.columns.iter().filter(|column| stores_ids(old, column));
    let of_old: HashSet<_> = of_old.map(|column| column.fingerprint).collect();
    let others = new.columns.iter().filter(|column| !stores_ids(new, column));
    others.map(|column| column.fingerprint).filter(|print| of_old.contains(print)).collect()
}

impl Rebuild {
    /// Of the state that `other` lacks, and that of the columns which are `affected`.
    fn of(plan: &Plan, other: &HashSet<Fingerprint>, affected: &[bool]) -> Self {
        let is_wanted = |&id: &ColumnId| {
            let column = &plan.columns[id];
            has_state(plan, column) && (!other.contains(&column.fingerprint) || affected.get(id) == Some(&true))
        };
        let columns: Vec<_> = (0..plan.columns.len()).filter(is_wanted).collect();
        let ports = plan.input_ports.iter().filter(|input_port| !other.contains(&input_port.fingerprint));
        let sources: Vec<_> = ports.clone().map(|input_port| input_port.number).collect();
        let state = columns.iter().map(|&id| plan.columns[id].fingerprint).chain(ports.map(|port| port.fingerprint));
        Self { state: state.collect(), lookback: Lookback::of(plan, &columns, &sources) }
    }
}

/// All that decides which rows a level has.
fn row_makers(plan: &Plan, level: Level) -> Fingerprint {
    let sources = makers_of_rows(plan, level).into_iter().map(|source| plan.input_ports[source].fingerprint);
    let makes_rows = |column: &&Column| match &column.op {
        Op::Source(SourceColumn::Link(link)) => {
            !link.is_projection() && link.to.includes(level) && plan.groupings.contains(link)
        }
        _ => false,
    };
    Fingerprint::of_set(sources.chain(plan.columns.iter().filter(makes_rows).map(|column| column.fingerprint)))
}

/// By column of the new plan: whether it reads rows that the old one did not have just so.
fn affected_by_rows(old: &Plan, new: &Plan) -> Vec<bool> {
    let rows_of = |plan: &Plan, column: &Column| {
        let is_rows = matches!(column.op, Op::Source(SourceColumn::Rows));
        is_rows.then(|| (column.fingerprint, row_makers(plan, column.level)))
    };
    let as_before: HashSet<_> = old.columns.iter().filter_map(|column| rows_of(old, column)).collect();
    let is_other = |column: &Column| rows_of(new, column).is_some_and(|rows| !as_before.contains(&rows));
    let other_levels: Vec<Level> =
        new.columns.iter().filter(|column| is_other(column)).map(|column| column.level).collect();
    let is_affected = |column: &Column| match &column.op {
        Op::Source(SourceColumn::Link(link) | SourceColumn::RecordLink(_, link)) => {
            other_levels.contains(&link.from) || other_levels.contains(&link.to)
        }
        _ => is_other(column),
    };
    let mut affected: Vec<bool> = new.columns.iter().map(is_affected).collect();
    let mut has_spread = true;
    while std::mem::take(&mut has_spread) {
        for (id, column) in new.columns.iter().enumerate() {
            if !affected[id] && column.inputs.iter().any(|&input| affected[input]) {
                affected[id] = true;
                has_spread = true;
            }
        }
    }
    affected
}

/// What a column remembers, if anything.
fn memory(column: &Column) -> Option<String> {
    match &column.op {
        Op::Timed { function, .. } if matches!(function.family, Family::Clock(_)) => None,
        Op::Timed { function, literals, .. } => Some(match literals.show_window() {
            Some(window) => format!("`{}` over {window}", function.name),
            None => format!("`{}`", function.name),
        }),
        Op::Model { .. } => Some("the last value sent".into()),
        _ => None,
    }
}

impl Edit {
    pub fn between(old: &Plan, new: &Plan) -> Edit {
        let mut edit = Edit::default();
        let before = parts(old);
        let after = parts(new);
        let prints = |parts: &[(String, Fingerprint)]| parts.iter().map(|part| part.1).collect::<HashSet<_>>();
        let names = |parts: &[(String, Fingerprint)]| parts.iter().map(|part| part.0.clone()).collect::<HashSet<_>>();
        let old_prints = prints(&before);
        let old_names = names(&before);
        let new_prints = prints(&after);
        let new_names = names(&after);
        for (name, print) in after {
            match (old_prints.contains(&print), old_names.contains(&name)) {
                (true, _) => edit.kept.push(name),
                (false, true) => edit.changed.push(name),
                (false, false) => edit.added.push(name),
            }
        }
        let removed =
            before.into_iter().filter(|(name, print)| !new_names.contains(name) && !new_prints.contains(print));
        edit.removed = removed.map(|(name, _)| name).collect();

        let unreadable = ids_that_become_floats(old, new);
        let known = &fingerprints(old) - &unreadable;
        let staying = &fingerprints(new) - &unreadable;
        edit.drop_sources(old, &staying);
        edit.drop_functions(old, &staying);
        edit.dropped_lookback = Rebuild::of(old, &staying, &[]).lookback;
        edit.left_topics = left_topics(&old.topology.sinks, &new.topology.sinks);

        let affected = affected_by_rows(old, new);
        edit.new = Rebuild::of(new, &known, &[]);
        edit.new_and_affected = Rebuild::of(new, &known, &affected);
        edit.reads = reads_in_words(new, &edit.new_and_affected.lookback);
        let is_new = |&id: &ColumnId| !known.contains(&new.columns[id].fingerprint);
        let ports = new.input_ports.iter();
        edit.rereads = ports.map(|port| !known.contains(&port.fingerprint) || port.fields.iter().any(is_new)).collect();
        for (column, is_affected) in new.columns.iter().zip(affected) {
            if let Op::Sink(id) = column.op
                && (is_affected || !old_prints.contains(&new.sink_fingerprint(column)))
            {
                edit.renewed_sinks.push(id);
                edit.renews_event_sink |= matches!(new.topology.sinks[id].trigger, Trigger::Each | Trigger::When);
            }
        }
        edit.adds_source = new.input_ports.iter().any(|port| !known.contains(&port.fingerprint));
        edit.follow_sinks(old, new);
        edit
    }

    /// The flags that `run` needs for the topics that sinks leave, less those that are given.
    pub fn missing_leave_flags(&self, leaves_topics: &[String]) -> Vec<String> {
        let unnamed = self.left_topics.iter().filter(|topic| !leaves_topics.contains(topic));
        unnamed.map(|topic| format!("--leave-topic {topic}")).collect()
    }

    fn drop_sources(&mut self, old: &Plan, staying: &HashSet<Fingerprint>) {
        for (source, input_port) in old.topology.sources.iter().zip(&old.input_ports) {
            if !staying.contains(&input_port.fingerprint) {
                self.dropped.push(format!("source {}: its keys and their fields", source.name));
                continue;
            }
            let fields = source.fields.iter().zip(&input_port.fields);
            for (field, _) in fields.filter(|(_, id)| !staying.contains(&old.columns[**id].fingerprint)) {
                self.dropped.push(format!("source {}: the values of `{}`", source.name, field.name));
            }
        }
    }

    /// Each column goes to the first node or sink that reads it, which is the one that it is written in.
    fn drop_functions(&mut self, old: &Plan, staying: &HashSet<Fingerprint>) {
        let topology = &old.topology;
        let nodes =
            topology.node_order.iter().map(|&id| (topology.nodes[id].name.clone(), vec![old.node_columns[id].seen]));
        let sink_inputs =
            sinks(old).map(|(id, column)| (format!("sink {}", topology.sinks[id].name), column.inputs.clone()));
        let mut visited: HashSet<ColumnId> = HashSet::new();
        for (name, mut stack) in nodes.chain(sink_inputs) {
            let mut lost = BTreeSet::new();
            while let Some(id) = stack.pop() {
                let column = &old.columns[id];
                if visited.insert(id) && !staying.contains(&column.fingerprint) {
                    lost.extend(memory(column));
                    stack.extend(&column.inputs);
                }
            }
            self.dropped.extend(lost.into_iter().map(|what| format!("{name}: {what}")));
        }
    }

    fn follow_sinks(&mut self, old: &Plan, new: &Plan) {
        for (id, column) in sinks(old) {
            let sink = &old.topology.sinks[id];
            match sinks(new).find(|(_, heir)| heir.fingerprint == column.fingerprint) {
                None if matches!(sink.each, Some(Each::Pair { .. })) => {
                    self.dropped.push(format!("sink {}: the records that wait for partners", sink.name));
                }
                None if sink.trigger == Trigger::Alert => self.ended_alerts.push((id, sink.name.clone())),
                Some((heir, _))
                    if self.renewed_sinks.contains(&heir) && are_comparable(sink, &new.topology.sinks[heir]) =>
                {
                    self.comparable_sinks.push((id, column.fingerprint));
                }
                _ => {}
            }
        }
    }
}

/// Whether both write each row's present value, and equal values give equal records.
fn are_comparable(old: &Sink, new: &Sink) -> bool {
    let shape = |sink: &Sink| {
        let fields: Vec<_> = sink.fields.iter().map(|(name, term)| (name.clone(), type_name(term.ty))).collect();
        (sink.trigger, sink.tombstones, sink.format, sink.key_format, sink.framing as u8, fields)
    };
    old.trigger == Trigger::Change && shape(old) == shape(new)
}

fn reads_in_words(plan: &Plan, lookback: &Lookback) -> Vec<String> {
    let in_words = |(source, span): (&Source, &Option<_>)| match (*span)? {
        UNBOUNDED => Some(format!("source {} from its beginning", source.name)),
        span => Some(format!("the last {} of source {}", duration::show(span), source.name)),
    };
    plan.topology.sources.iter().zip(&lookback.sources).filter_map(in_words).collect()
}

/// A topic is left if its sink moves to another, or if no sink writes to it any more. A renamed sink leaves none.
fn left_topics(old: &[Sink], new: &[Sink]) -> BTreeSet<String> {
    let leaves = |sink: &&Sink| match new.iter().find(|heir| heir.name == sink.name) {
        Some(heir) => heir.topic != sink.topic,
        None => new.iter().all(|other| other.topic != sink.topic),
    };
    old.iter().filter(leaves).map(|sink| sink.topic.clone()).collect()
}

/// A line for each kind of fate.
impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds =
            [("kept", &self.kept), ("changed", &self.changed), ("new", &self.added), ("removed", &self.removed)];
        for (fate, names) in kinds.into_iter().filter(|(_, names)| !names.is_empty()) {
            writeln!(f, "{fate}: {}", names.join(", "))?;
        }
        self.reads.iter().try_for_each(|what| writeln!(f, "reads {what}"))?;
        self.dropped.iter().try_for_each(|what| writeln!(f, "drops the state of {what}"))?;
        for topic in &self.left_topics {
            writeln!(f, "leaves the topic `{topic}` behind")?;
        }
        for (_, sink) in &self.ended_alerts {
            writeln!(f, "resolves the alerts of sink {sink}")?;
        }
        if self.dropped.is_empty() { writeln!(f, "no state is dropped") } else { Ok(()) }
    }
}
