//! What becomes of a group's state when its topology is edited. State is kept wherever a fingerprint stays.

use super::{Column, ColumnId, Fingerprint, Op, Plan, SourceColumn};
use crate::lang::expr::functions::Family;
use crate::lang::topology::{Each, Sink, Trigger};
use std::collections::{BTreeSet, HashSet};
use std::fmt;

#[derive(Debug, Default)]
pub struct Edit {
    kept: Vec<String>,
    changed: Vec<String>,
    added: Vec<String>,
    removed: Vec<String>,
    /// Each piece of state that is lost, in words.
    pub dropped: Vec<String>,
    /// The topics that a sink no longer writes to.
    pub left_topics: BTreeSet<String>,
    /// The sinks whose condition rests on something that starts empty.
    shaken_alerts: Vec<String>,
    /// The sinks that must look at every row again, by their new numbers.
    pub renewed_sinks: Vec<usize>,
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

        let columns = new.columns.iter().map(|column| column.fingerprint);
        let staying: HashSet<_> =
            columns.chain(new.input_ports.iter().map(|input_port| input_port.fingerprint)).collect();
        edit.drop_sources(old, &staying);
        edit.drop_functions(old, &staying);
        edit.follow_sinks(old, new);
        edit.left_topics = left_topics(&old.topology.sinks, &new.topology.sinks);
        // With a source, rows may go, and so change what an unchanged sink shows.
        let loses_source = old.input_ports.iter().any(|input_port| !staying.contains(&input_port.fingerprint));
        let renewed =
            sinks(new).filter(|(_, column)| loses_source || !old_prints.contains(&new.sink_fingerprint(column)));
        edit.renewed_sinks = renewed.map(|(id, _)| id).collect();
        edit
    }

    /// The flags that `run` needs for this edit, less those that are given.
    pub fn missing_flags(&self, drops_state: bool, leaves_topics: &[String]) -> Vec<String> {
        let drop_state = (!self.dropped.is_empty() && !drops_state).then(|| "--drop-state".to_string());
        let unnamed = self.left_topics.iter().filter(|topic| !leaves_topics.contains(topic));
        drop_state.into_iter().chain(unnamed.map(|topic| format!("--leave-topic {topic}"))).collect()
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
        let known: HashSet<_> = old.columns.iter().map(|column| column.fingerprint).collect();
        for (id, column) in sinks(old) {
            let sink = &old.topology.sinks[id];
            let heir = sinks(new).find(|(_, heir)| heir.fingerprint == column.fingerprint);
            match heir {
                None if matches!(sink.each, Some(Each::Pair { .. })) => {
                    self.dropped.push(format!("sink {}: the records that wait for partners", sink.name));
                }
                None if sink.trigger == Trigger::Alert => {
                    self.dropped
                        .push(format!("sink {}: which alerts are firing, so they are never resolved", sink.name));
                }
                Some((_, heir)) if sink.trigger == Trigger::Alert && starts_empty(new, heir.inputs[1], &known) => {
                    self.shaken_alerts.push(sink.name.clone());
                }
                _ if sink.tombstones && heir.is_none_or(|(id, _)| !new.topology.sinks[id].tombstones) => {
                    self.dropped.push(format!("sink {}: which rows are owed a tombstone", sink.name));
                }
                _ => {}
            }
        }
    }
}

/// A topic is left if its sink moves to another, or if no sink writes to it any more. A renamed sink leaves none.
fn left_topics(old: &[Sink], new: &[Sink]) -> BTreeSet<String> {
    let leaves = |sink: &&Sink| match new.iter().find(|heir| heir.name == sink.name) {
        Some(heir) => heir.topic != sink.topic,
        None => new.iter().all(|other| other.topic != sink.topic),
    };
    old.iter().filter(leaves).map(|sink| sink.topic.clone()).collect()
}

/// Whether a column rests on a field or a function over time that is not among those `known`.
fn starts_empty(plan: &Plan, column: ColumnId, known: &HashSet<Fingerprint>) -> bool {
    let mut stack = vec![column];
    let mut visited = HashSet::new();
    while let Some(id) = stack.pop() {
        let column = &plan.columns[id];
        if visited.insert(id) && !known.contains(&column.fingerprint) {
            if matches!(column.op, Op::Timed { .. } | Op::Source(SourceColumn::Field { .. })) {
                return true;
            }
            stack.extend(&column.inputs);
        }
    }
    false
}

/// A line for each kind of fate.
impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kinds = [
            ("kept", &self.kept),
            ("changed", &self.changed),
            ("new, starting empty", &self.added),
            ("removed", &self.removed),
        ];
        for (fate, names) in kinds.into_iter().filter(|(_, names)| !names.is_empty()) {
            writeln!(f, "{fate}: {}", names.join(", "))?;
        }
        self.dropped.iter().try_for_each(|what| writeln!(f, "drops the state of {what}"))?;
        for topic in &self.left_topics {
            writeln!(f, "leaves the topic `{topic}` behind")?;
        }
        for sink in &self.shaken_alerts {
            writeln!(
                f,
                "alerts of sink {sink} may be resolved and fire again, since part of its condition starts empty"
            )?;
        }
        if self.dropped.is_empty() { writeln!(f, "no state is dropped") } else { Ok(()) }
    }
}
