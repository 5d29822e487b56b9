//! Terms for one record or a pair, and functions over records. No record of `random`'s is late.

use super::functions::{holds, numbers, summary, with_literals};
use super::{Fields, Row, Sheet, Within, narrow};
use crate::data::Value::{self, Bool, Null, Number};
use crate::lang::expr::WindowKind;
use crate::lang::topology::{Side, Term, TermKind};

/// Phase, milliseconds, source, partition and offset.
pub type Order = (i64, i64, usize, usize, usize);

#[derive(Clone)]
pub struct Record {
    pub order: Order,
    pub fields: Fields,
}

impl Record {
    pub fn phase(&self) -> i64 {
        self.order.0
    }

    pub fn millis(&self) -> i64 {
        self.order.1
    }

    pub fn source(&self) -> usize {
        self.order.2
    }
}

impl Sheet<'_> {
    /// Since the row's birth, and up to phase `k`.
    pub fn history(&self, source: usize, row: &Row, k: i64) -> impl Iterator<Item = &Record> {
        let phases = &self.sources[self.born(row, k) as usize..=k as usize];
        phases.iter().filter_map(move |sources| sources[source].get(row)).flat_map(|known| &known.fresh)
    }

    fn for_record(&self, term: &Term, row: &Row, record: &Record) -> Value {
        let key = (std::ptr::from_ref(term), record.order);
        let known = self.for_records.borrow().get(&key).cloned();
        let value = known.unwrap_or_else(|| self.for_all_of(term, row, record.phase(), &[record]));
        self.for_records.borrow_mut().entry(key).or_insert(value).clone()
    }

    /// For one record, or a pair.
    pub fn for_all_of(&self, term: &Term, row: &Row, k: i64, records: &[&Record]) -> Value {
        let own = |source: usize| records.iter().find(|record| record.source() == source);
        match &term.kind {
            TermKind::Field { source, field } if let Some(record) = own(*source) => record.fields[*field].clone(),
            TermKind::Time(source) if let Some(record) = own(*source) => Number(record.millis() as f64 / 1000.0),
            TermKind::Node(id) if self.topology.nodes[*id].is_transparent() => {
                self.for_all_of(&self.topology.nodes[*id].expr, row, k, records)
            }
            TermKind::Call { function, args, literals } if term.is_plain() => {
                let values: Vec<_> = args.iter().map(|arg| self.for_all_of(arg, row, k, records)).collect();
                with_literals(function.name, &values, literals)
            }
            TermKind::At { operand, grouping } => {
                let side = |side: &Side| match *side {
                    Side::Key(key) => Value::Text(row[&key].as_str().into()),
                    Side::Text(ref text) => Value::Text(text.clone()),
                    Side::Field { source, field } => own(source)
                        .map_or_else(|| self.field(source, field, row, k), |record| record.fields[field].clone()),
                };
                let parts = grouping.to.keys().zip(grouping.sides.iter().map(side));
                let target: Option<Row> =
                    parts.map(|(key, part)| (part != Null).then(|| (key, part.to_string()))).collect();
                target
                    .filter(|target| self.exists(target, k))
                    .map_or(Null, |target| self.value(operand, &target, k, Within::Graph))
            }
            _ if records.len() == 1 && term.running_source() == Some(records[0].source()) => {
                self.over_records(term, row, k, Some(records[0]))
            }
            _ => self.value(term, row, k, Within::Graph),
        }
    }

    /// The sources whose fields it reads, and `None` for anything else that is not plain.
    fn field_sources(&self, term: &Term) -> Vec<Option<usize>> {
        match term.kind {
            TermKind::Field { source, .. } | TermKind::Time(source) | TermKind::Records(source) => vec![Some(source)],
            TermKind::Node(id) if self.topology.nodes[id].is_transparent() => {
                self.field_sources(&self.topology.nodes[id].expr)
            }
            _ if term.is_plain() => term.children().iter().flat_map(|child| self.field_sources(child)).collect(),
            _ => vec![None],
        }
    }

    /// For each of the phase's records if it is made of one source's fields, and then for the phase.
    pub fn all_values(&self, term: &Term, row: &Row, k: i64) -> Vec<Value> {
        let mut sources = self.field_sources(term);
        sources.dedup();
        let mut values = Vec::new();
        if let [Some(source)] = sources[..] {
            let fresh = self.sources[k as usize][source].get(row).into_iter().flat_map(|known| &known.fresh);
            values.extend(fresh.map(|record| self.for_record(term, row, record)));
        }
        values.push(self.value(term, row, k, Within::Graph));
        values
    }

    /// As of a record, or else of the phase's end.
    pub fn over_records(&self, call: &Term, row: &Row, k: i64, until: Option<&Record>) -> Value {
        let TermKind::Call { function, args, literals } = &call.kind else { unreachable!() };
        let row = &narrow(row, call.level);
        let n = literals.window.map_or(1, |window| self.topology.phase.count(window));
        let so_far = |record: &&Record| until.is_none_or(|until| record.order <= until.order);
        let all: Vec<_> = self.history(call.running_source().unwrap(), row, k).filter(so_far).collect();
        let value = |record: &Record| self.for_record(&args[0], row, record);

        let is_outside = |index: usize| match literals.window_kind {
            WindowKind::Sliding => all[index].phase() <= k - n,
            WindowKind::Tumbling => all[index].phase() / n != k / n,
            WindowKind::Session => all.get(index + 1).is_some_and(|next| next.phase() - all[index].phase() > n),
            WindowKind::Since => holds(&self.for_record(&args[1], row, all[index])),
            WindowKind::Records(count) => index + count < all.len(),
            WindowKind::Forever => false,
        };
        let window = &all[(0..all.len()).rfind(|&index| is_outside(index)).map_or(0, |index| index + 1)..];
        let values = || window.iter().map(|record| value(record)).collect::<Vec<_>>();
        let k_of_call = literals.number.map_or(1, |number| number as usize);
        match (function.name, until) {
            ("is_new" | "sequence", None) => {
                let mut fresh = all.iter().filter(|record| record.phase() == k);
                Bool(fresh.any(|record| holds(&self.over_records(call, row, k, Some(record)))))
            }
            ("is_new", Some(record)) => {
                let mut earlier = window.iter().filter(|other| other.order < record.order);
                Bool(value(record) != Null && earlier.all(|other| value(other) != value(record)))
            }
            ("sequence", Some(record)) => Bool(self.ends_sequence(args, &literals.sources, row, record, k - n)),
            ("before", _) => all.iter().nth_back(k_of_call).map_or(Null, |record| value(record)),
            ("silent", _) => Bool(window.is_empty() && self.born(row, k) <= k - n),
            ("sum", _) => Number(numbers(&values()).iter().sum()),
            ("collect", _) => {
                let known: Vec<_> = numbers(&values()).iter().map(|x| Number(*x).to_string()).collect();
                Value::Text(format!("[{}]", known[known.len().saturating_sub(k_of_call)..].join(",")).into())
            }
            (name, _) => summary(name, &values()),
        }
    }

    /// Tries every way. The first step must come after the phase `too_early`.
    fn ends_sequence(&self, steps: &[Term], sources: &[usize], row: &Row, record: &Record, too_early: i64) -> bool {
        let (last, earlier) = steps.split_last().unwrap();
        if record.phase() <= too_early || !holds(&self.for_record(last, row, record)) {
            return false;
        }
        earlier.is_empty()
            || (self.history(sources[earlier.len() - 1], row, record.phase()))
                .any(|other| other.order < record.order && self.ends_sequence(earlier, sources, row, other, too_early))
    }
}
