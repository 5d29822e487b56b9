//! Why an `each` sink wrote one record, or did not.
//!
//! What was computed for a record is not kept. So the input is run again, under a topology whose only sink writes all
//! the parts of the condition, and only for that record.

use super::answers::{self, Reason};
use super::why::on_one_line;
use super::{BadQuestion, Entry, Key, WhyAnswer};
use crate::data::{Offset, Phase, Type, Value, key};
use crate::dataflow::SinkRow;
use crate::lang::expr::{functions, time};
use crate::lang::topology::{Field, FieldType, Path, Side, Sink, Term, TermKind, Topology};
use crate::plan::Plan;
use std::collections::HashSet;
use std::str::FromStr;
use std::sync::Arc;

/// A record can be in any number of pairs.
const MAX_ROWS: usize = 5;
const MAX_PARTS: usize = 400;
/// Within what parsers of JSON take.
const MAX_DEPTH: usize = 50;
const OF_EMPTY_TABLE: &str =
    "the table had no such value at this record's time; if it was loaded later, see `preload_until`";

#[derive(Debug, Clone)]
pub struct RecordId {
    pub topic: String,
    pub partition: i32,
    pub offset: Offset,
}

impl FromStr for RecordId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (topic, rest) = text.split_once(':')?;
            let (partition, offset) = rest.split_once(':')?;
            Some(Self { topic: topic.into(), partition: partition.parse().ok()?, offset: Offset(offset.parse().ok()?) })
        };
        parse().ok_or("write TOPIC:PARTITION:OFFSET, as in `payments:0:1234`")
    }
}

/// One line of the answer.
struct Part {
    /// Without its value and its inputs.
    entry: Entry,
    /// The probe's field that has its value.
    field: usize,
    reads_table: bool,
    inputs: Vec<Part>,
}

pub struct Probe {
    /// To be run on the input. Its one sink's rows go to `answer`.
    pub plan: Arc<Plan>,
    sink: Sink,
    parts: Vec<Part>,
}

fn call(name: &str, args: Vec<Term>) -> Term {
    let function = functions::find(name, false).expect("it is in the table");
    let level = args[0].level;
    Term { kind: TermKind::Call { function, args, literals: Box::default() }, ty: Type::Bool, level, span: 0..0 }
}

/// Gives the source one more field, and returns the condition that it has this value.
fn has_at(topology: &mut Topology, source: usize, path: Path, value: Value) -> Term {
    let settings = &mut topology.sources[source];
    let ty = if matches!(value, Value::Text(_)) { FieldType::Text } else { FieldType::Number };
    let term = |kind| Term { kind, ty: ty.value_type(), level: settings.level, span: 0..0 };
    let sides = vec![term(TermKind::Field { source, field: settings.fields.len() }), term(TermKind::Literal(value))];
    // Fields are sorted by name, and this one must come last.
    let name = format!("{}{}", char::MAX, settings.fields.len());
    settings.fields.push(Field::new(&name, ty, path));
    call("==", sides)
}

impl Probe {
    pub fn new(original: &Topology, sink: usize, record: &RecordId) -> Result<Self, BadQuestion> {
        let sink = &original.sinks[sink];
        let Some(each) = &sink.each else {
            return Err(BadQuestion(format!(
                "the sink `{}` has no `each`, so it judges rows and not records",
                sink.name
            )));
        };
        let mut topology = original.clone();
        let of_topic = each.sources().iter().filter(|&&source| original.sources[source].topics.contains(&record.topic));
        let is_that_record = |&source: &usize| {
            let place = [
                (Path::Topic, Value::Text(record.topic.as_str().into())),
                (Path::Partition, Value::Number(record.partition.into())),
                (Path::Offset, Value::Number(record.offset.0 as f64)),
            ];
            let [topic, partition, offset] = place.map(|(path, value)| has_at(&mut topology, source, path, value));
            call("and", vec![topic, call("and", vec![partition, offset])])
        };
        let Some(condition) = of_topic.map(is_that_record).reduce(|one, other| call("or", vec![one, other])) else {
            return Err(BadQuestion(format!(
                "the sink `{}` takes no records of the topic `{}`",
                sink.name, record.topic
            )));
        };

        let mut tree = Tree { topology: original, sources: each.sources(), fields: Vec::new(), shown: HashSet::new() };
        tree.fields.extend(sink.condition.clone());
        let mut parts = Vec::new();
        for term in sink.terms().take(if sink.condition.is_some() { 1 } else { usize::MAX }) {
            tree.add(term, 0, &mut parts);
        }
        let fields = tree.fields.into_iter().map(|term| (String::new(), term)).collect();
        topology.sinks = vec![Sink { condition: Some(condition), fields, ..sink.clone() }];
        Ok(Self { plan: Plan::new(topology), sink: sink.clone(), parts })
    }

    /// `None` if the probe wrote nothing.
    pub fn answer(&self, rows: &[(Phase, SinkRow)]) -> Option<WhyAnswer> {
        let topology = &self.plan.topology;
        let reason = |(phase, row): &(Phase, SinkRow)| {
            let names = topology.names(self.sink.level).map(String::from);
            let key: Key = names.zip(key::values(&row.key).map(String::from)).collect();
            Reason {
                firing: None,
                firing_since: None,
                written: Some(self.sink.condition.is_none() || row.fields[0] == Value::Bool(true)),
                time: Some(time::show_millis(row.millis(*phase, topology.phase))),
                inputs: entries(&self.parts, &key, &row.fields),
                key,
            }
        };
        Some(WhyAnswer {
            phase: time::show_millis(topology.phase.start_millis(rows.first()?.0)),
            sink: self.sink.name.clone(),
            matching_rows: rows.len(),
            rows: rows.iter().take(MAX_ROWS).map(reason).collect(),
            note: None,
            problems: Vec::new(),
        })
    }
}

fn entries(parts: &[Part], key: &Key, values: &[Value]) -> Vec<Entry> {
    let entry = |part: &Part| Entry {
        note: (part.reads_table && values[part.field] == Value::Null)
            .then(|| OF_EMPTY_TABLE.into())
            .or(part.entry.note.clone()),
        key: key.clone(),
        value: answers::json(&values[part.field]),
        inputs: entries(&part.inputs, key, values),
        ..part.entry.clone()
    };
    parts.iter().map(entry).collect()
}

struct Tree<'a> {
    topology: &'a Topology,
    sources: &'a [usize],
    fields: Vec<Term>,
    /// The names whose inputs are already in the tree.
    shown: HashSet<String>,
}

impl Tree<'_> {
    /// Adds the term's part, or else the parts within it.
    fn add(&mut self, term: &Term, depth: usize, parts: &mut Vec<Part>) {
        let topology = self.topology;
        let mut entry = Entry::default();
        entry.name = match term.kind {
            TermKind::Literal(_) | TermKind::Key(_) | TermKind::Records(_) => return,
            _ if term.is_plain() => return term.children().iter().for_each(|child| self.add(child, depth, parts)),
            TermKind::Node(id) => {
                entry.expr = Some(on_one_line(&topology.nodes[id].written));
                topology.nodes[id].name.clone()
            }
            TermKind::Field { source, field } => {
                format!("{}.{}", topology.sources[source].name, topology.sources[source].fields[field].name)
            }
            _ => on_one_line(topology.text.get(term.span.clone()).unwrap_or_default()),
        };
        if parts.iter().any(|part| part.entry.name == entry.name) {
            return;
        }
        let field = self.fields.len();
        self.fields.push(term.clone());
        let mut inputs = Vec::new();
        if self.fields.len() >= MAX_PARTS || depth >= MAX_DEPTH {
            entry.note = Some("the tree is cut here, since it is too large".into());
        } else if self.shown.insert(entry.name.clone()) {
            entry.note = self.add_inputs(term, depth + 1, &mut inputs);
        }
        let read = if let TermKind::At { operand, .. } = &term.kind { operand } else { term };
        let reads_table = matches!(read.kind, TermKind::Field { source, .. } if topology.sources[source].is_table && !self.sources.contains(&source));
        parts.push(Part { entry, field, reads_table, inputs });
    }

    /// Gives a note on the term.
    fn add_inputs(&mut self, term: &Term, depth: usize, parts: &mut Vec<Part>) -> Option<String> {
        match &term.kind {
            TermKind::Field { source, .. } | TermKind::Time(source) if self.sources.contains(source) => {}
            &TermKind::Node(id) if self.topology.nodes[id].is_transparent() => {
                let expr = &self.topology.nodes[id].expr;
                // The node's own line already has the value of its expression.
                if !expr.is_plain() && !expr.children().is_empty() {
                    return self.add_inputs(expr, depth, parts);
                }
                self.add(expr, depth, parts);
            }
            TermKind::At { grouping, .. } => {
                for side in &grouping.sides {
                    if let &Side::Field { source, field } = side {
                        self.add(&Term::text_field(self.topology, source, field), depth, parts);
                    }
                }
            }
            // What it takes of the record shows beside what it gives.
            TermKind::Call { args, literals, .. }
                if term.running_source().is_some_and(|source| self.sources == [source]) =>
            {
                for (arg, _) in args.iter().zip(&literals.sources).filter(|(_, source)| self.sources.contains(source)) {
                    self.add(arg, depth, parts);
                }
            }
            _ => return Some("as of the phase".into()),
        }
        None
    }
}
