//! The tree from a sink's condition down to the source fields.
//!
//! It has an entry for each part of an expression that has a column, since only those have a history. The plain
//! operators between them show in the text of the entry above.

use super::answers::Reason;
use super::question::AlertChoice;
use super::{BadQuestion, Entry, Filter, Inquiry, Question, RowId, WhyAnswer};
use crate::data::{Value, duration, key};
use crate::lang::expr::functions::{PhasesFn, RowsFn};
use crate::lang::topology::{Grouping, Side, Term, TermKind, Trigger};
use crate::plan::{ColumnId, Lookup};
use anyhow::Result;
use std::collections::HashSet;

const MAX_ROWS: usize = 5;
const MAX_MEMBERS: usize = 3;
/// More, since there they cannot be ranked.
const MAX_MEMBERS_IN_A_LOOP: usize = 10;
const MAX_ENTRIES: usize = 400;
/// Within what parsers of JSON take.
pub(super) const MAX_DEPTH: usize = 50;
const OF_EACH_SINK: &str = "This sink judges each record, and these are the key's values at the end of the phase. For the \
                            verdict on one record, use `inphase why --record`, or the page's recent records.";

impl Inquiry<'_> {
    pub fn why(&self, id: usize, filter: &Filter) -> Result<WhyAnswer> {
        let plan = &self.physical.plan;
        let sink = &self.topology().sinks[id];
        if !sink.level.includes(filter.level()) {
            let level = self.topology().show_level(sink.level);
            return Err(BadQuestion(format!("the sink `{}` has only the key names {level}", sink.name)).into());
        }
        let (matching_rows, rows) = self.rows(plan.sink_column(id), filter, MAX_ROWS)?;
        let lookup = Lookup::new(plan);
        let reason = |row: &RowId| -> Result<Reason> {
            let mut tree = Tree { inquiry: self, lookup: &lookup, shown: HashSet::new(), entries: 0, depth: 0 };
            let mut inputs = Vec::new();
            for term in sink.terms().take(if sink.condition.is_some() { 1 } else { usize::MAX }) {
                tree.add(term, row, &mut inputs)?;
            }
            let whole_key = key::parts(&row.key).take(row.level.len()).map(String::from).enumerate().collect();
            let choice = AlertChoice { filter: whole_key, ..AlertChoice::default() };
            let firing_since = self.alerts(id, choice, 1)?.1.pop().map(|(_, alert)| alert.since);
            let firing = (sink.trigger == Trigger::Alert).then_some(firing_since.is_some());
            Ok(Reason { key: self.named(row), firing, firing_since, written: None, time: None, inputs })
        };
        let rows = rows.iter().map(reason).collect::<Result<_>>()?;
        Ok(WhyAnswer {
            phase: self.time(self.phase),
            sink: sink.name.clone(),
            matching_rows,
            rows,
            note: (sink.trigger == Trigger::Each && matching_rows > 0).then(|| OF_EACH_SINK.into()),
            problems: Vec::new(),
        })
    }
}

struct Tree<'a> {
    inquiry: &'a Inquiry<'a>,
    lookup: &'a Lookup<'a>,
    /// Those whose inputs are already in the tree, by name and row.
    shown: HashSet<(String, RowId)>,
    entries: usize,
    depth: usize,
}

pub(super) fn on_one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Tree<'_> {
    /// Adds the term's entry in the row that matches `row`, or else the entries of its parts.
    fn add(&mut self, term: &Term, row: &RowId, entries: &mut Vec<Entry>) -> Result<()> {
        let inquiry = self.inquiry;
        let topology = self.inquiry.topology();
        let Some(row) = row.at(term.level) else { return Ok(()) };
        let name = match term.kind {
            TermKind::Node(id) => topology.nodes[id].name.clone(),
            TermKind::Records(source) => topology.sources[source].name.clone(),
            TermKind::Field { source, field } => {
                format!("{}.{}", topology.sources[source].name, topology.sources[source].fields[field].name)
            }
            _ => on_one_line(topology.text.get(term.span.clone()).unwrap_or_default()),
        };
        let key = inquiry.named(&row);
        if entries.iter().any(|entry| entry.name == name && entry.key == key) {
            return Ok(());
        }
        let mut entry = match (self.lookup.column(term), &term.kind) {
            (Some(column), _) => inquiry.entry(name.clone(), column, &row)?,
            (None, TermKind::Records(_)) => Entry { name: name.clone(), key, ..Entry::default() },
            (None, TermKind::By { .. }) => Entry { name: name.clone(), key, in_loop: true, ..Entry::default() },
            (None, _) => return self.add_inputs(term, None, &row, entries).map(drop),
        };
        self.entries += 1;
        match term.kind {
            TermKind::Field { source, .. } | TermKind::Records(source) | TermKind::Time(source) => {
                entry = inquiry.with_record(entry, source, &row)?
            }
            _ if entry.note.is_some() => {}
            _ if !self.shown.insert((name, row.clone())) => entry.note = Some("as above".into()),
            _ if self.entries >= MAX_ENTRIES || self.depth >= MAX_DEPTH => {
                entry.note = Some("the tree is cut here, since it is too large".into())
            }
            _ => {
                self.depth += 1;
                self.explain(term, &row, &mut entry)?;
                self.depth -= 1;
            }
        }
        entries.push(entry);
        Ok(())
    }

    fn explain(&mut self, term: &Term, row: &RowId, entry: &mut Entry) -> Result<()> {
        let TermKind::Node(id) = term.kind else {
            entry.note = self.add_inputs(term, self.lookup.column(term), row, &mut entry.inputs)?;
            return Ok(());
        };
        let plan = &self.inquiry.physical.plan;
        let node = &self.inquiry.topology().nodes[id];
        entry.expr = Some(on_one_line(&node.written));
        // Without a model or a loop, the node's own entry already has the value of its expression.
        if node.model.is_none() && node.iteration.is_none() && !node.expr.children().is_empty() {
            entry.note = self.add_inputs(&node.expr, Some(plan.node_columns[id].result), row, &mut entry.inputs)?;
            return Ok(());
        }
        entry.note = node.model.map(|_| "within its `tolerance`".into());
        node.terms().try_for_each(|term| self.add(term, row, &mut entry.inputs))
    }

    /// Gives a note on them.
    fn add_inputs(
        &mut self,
        term: &Term,
        column: Option<ColumnId>,
        row: &RowId,
        entries: &mut Vec<Entry>,
    ) -> Result<Option<String>> {
        match &term.kind {
            TermKind::By { function, args, grouping } => {
                let wants_least = matches!(function.across_rows(), RowsFn::Min | RowsFn::ArgMin | RowsFn::All);
                let Some((total, members)) = self.members(grouping, column, row, wants_least)? else {
                    return Ok(Some("inside a loop, the rows that a field groups cannot be listed".into()));
                };
                for (member, arg) in members.iter().flat_map(|member| args.iter().map(move |arg| (member, arg))) {
                    self.add(arg, member, entries)?;
                }
                let which = match (column, wants_least) {
                    (None, _) => "first by key",
                    (_, true) => "least",
                    (_, false) => "greatest",
                };
                Ok(Some(match total {
                    1 => "1 row".into(),
                    _ if total == members.len() => format!("{total} rows"),
                    _ => format!("{total} rows, of which the {} {which} follow", members.len()),
                }))
            }
            TermKind::At { operand, grouping } => {
                let Some(target) = self.target(grouping, row, entries)? else {
                    return Ok(Some("it names no row".into()));
                };
                self.add(operand, &target, entries).map(|()| None)
            }
            _ => {
                term.children().iter().try_for_each(|child| self.add(child, row, entries))?;
                self.countdown(term, column, row)
            }
        }
    }

    /// For a `held` that is on its way, which is the commonest reason for an alert not to be firing yet.
    fn countdown(&self, term: &Term, column: Option<ColumnId>, row: &RowId) -> Result<Option<String>> {
        let inquiry = self.inquiry;
        let plan = &self.inquiry.physical.plan;
        let (TermKind::Call { function, literals, .. }, Some(column)) = (&term.kind, column) else { return Ok(None) };
        let Some(window) = literals.window.filter(|_| function.is(PhasesFn::Held)) else { return Ok(None) };
        let argument = plan.columns[column].inputs[1];
        let question = Question::Cell { column: plan.columns[argument].fingerprint, key: row.key.clone() };
        let found = inquiry.ask_owner(argument, row, &question)?;
        let since = found
            .filter(|found| found.value == Value::Bool(true) && found.since.is_exact)
            .map(|found| found.since.phase);
        let left =
            since.map(|since| since + plan.topology.phase.count(window) - inquiry.phase).filter(|&left| left > 0);
        Ok(left.map(|left| format!("true in {} if that goes on", duration::show(plan.topology.phase.span(left)))))
    }

    fn members(
        &self,
        grouping: &Grouping,
        column: Option<ColumnId>,
        group: &RowId,
        wants_least: bool,
    ) -> Result<Option<(usize, Vec<RowId>)>> {
        let inquiry = self.inquiry;
        let level = grouping.from;
        if let Some(column) = column.map(|column| inquiry.physical.plan.columns[column].fingerprint) {
            let found = inquiry.ask_all(&Question::Members {
                column,
                key: group.key.clone(),
                wants_least,
                most: MAX_MEMBERS,
            })?;
            return Ok(Some((found.total, found.rows.into_iter().map(|row| RowId { level, key: row.key }).collect())));
        }
        // Inside a loop there is no column to ask, but where only keys make the group, they tell its members.
        let pairs = grouping.sides.iter().zip(key::parts(&group.key)).map(|(side, value)| match side {
            Side::Key(id) => Some((*id, value.to_string())),
            Side::Field { .. } | Side::Text(_) => None,
        });
        match (pairs.collect::<Option<_>>(), inquiry.physical.levels().get(&level)) {
            (Some(pairs), Some(&(column, _))) => inquiry.rows(column, &Filter(pairs), MAX_MEMBERS_IN_A_LOOP).map(Some),
            _ => Ok(None),
        }
    }

    /// The row that an `at` names. The fields that name it get entries.
    fn target(&mut self, grouping: &Grouping, row: &RowId, entries: &mut Vec<Entry>) -> Result<Option<RowId>> {
        let mut parts = Vec::new();
        for side in &grouping.sides {
            let mut part = String::new();
            match *side {
                Side::Key(id) => part.extend(key::parts(&row.key).nth(row.level.position(id))),
                Side::Text(ref text) => key::push_value(&mut part, text),
                Side::Field { source, field } => {
                    let mut own = Vec::new();
                    let term = Term::text_field(self.inquiry.topology(), source, field);
                    self.add(&term, row, &mut own)?;
                    let value = own.first().and_then(|entry| entry.value.as_str().map(String::from));
                    entries.extend(own);
                    let Some(value) = value else { return Ok(None) };
                    key::push_value(&mut part, &value);
                }
            }
            parts.push(part);
        }
        Ok(Some(RowId { level: grouping.to, key: parts.join(&key::SEPARATOR.to_string()) }))
    }
}
