//! Rules that seem to be about every record and are not, and state that only grows.

use super::{Each, Term, TermKind, Topology};
use crate::lang::expr::functions::{Family, PhasesFn, RecordsFn};
use crate::lang::expr::{Fault, Span, WindowKind};
use std::collections::BTreeSet;

/// What a term reads through plain functions and nodes.
#[derive(Clone, Default)]
struct Direct {
    /// The sources whose last record's fields it reads.
    fields: BTreeSet<usize>,
    /// The sources in `arrived(source)`.
    arrivals: BTreeSet<usize>,
}

struct Finder<'a> {
    topology: &'a Topology,
    by_node: Vec<Direct>,
    warnings: Vec<Fault>,
    /// One warning of each kind is enough for a source.
    told_of_hiding: BTreeSet<usize>,
    told_of_growth: BTreeSet<usize>,
}

pub fn find(topology: &Topology) -> Vec<Fault> {
    let (warnings, told_of_hiding, told_of_growth) = Default::default();
    let by_node = vec![Direct::default(); topology.nodes.len()];
    let mut finder = Finder { topology, by_node, warnings, told_of_hiding, told_of_growth };
    for &id in &topology.node_order {
        finder.by_node[id] = finder.direct([&topology.nodes[id].expr].into_iter());
    }
    for sink in &topology.sinks {
        match sink.each {
            None => finder.check_arrival(sink.terms(), &sink.span),
            Some(Each::Pair { sources, .. }) => {
                for source in sources {
                    finder.check_growth(source, "pairs", &sink.span);
                }
            }
            Some(Each::Record(_)) => {}
        }
    }
    for term in topology.graph_terms().flat_map(Term::walk) {
        finder.check_call(term);
    }
    finder.warnings
}

impl Finder<'_> {
    fn direct<'t>(&self, terms: impl Iterator<Item = &'t Term>) -> Direct {
        let mut direct = Direct::default();
        let mut stack = Vec::from_iter(terms);
        while let Some(term) = stack.pop() {
            match &term.kind {
                &TermKind::Field { source, .. } => _ = direct.fields.insert(source),
                &TermKind::Node(id) => {
                    direct.fields.extend(&self.by_node[id].fields);
                    direct.arrivals.extend(&self.by_node[id].arrivals);
                }
                TermKind::Call { function, .. }
                    if matches!(function.family, Family::OverRecords(RecordsFn::Arrived)) =>
                {
                    direct.arrivals.extend(term.running_source());
                }
                _ if term.is_plain() => stack.extend(term.children()),
                _ => {}
            }
        }
        direct
    }

    fn check_call(&mut self, term: &Term) {
        let TermKind::Call { function, args, literals } = &term.kind else { return };
        if function.is(PhasesFn::FollowedBy) {
            self.check_order(args, &term.span);
        }
        if let Family::OverPhases(_) = function.family {
            for arg in args {
                self.check_arrival([arg].into_iter(), &arg.span);
            }
        }
        let empties_in_time = matches!(literals.window_kind, WindowKind::Sliding | WindowKind::Tumbling);
        if let Some(source) = term.running_source().filter(|_| !empties_in_time) {
            self.check_growth(source, "a window that time does not empty", &term.span);
        }
    }

    fn check_arrival<'t>(&mut self, terms: impl Iterator<Item = &'t Term>, span: &Span) {
        let Direct { fields, arrivals } = self.direct(terms);
        for &source in fields.intersection(&arrivals).filter(|&&source| self.told_of_hiding.insert(source)) {
            let name = &self.topology.sources[source].name;
            let message = format!(
                "beside `arrived({name})`, the fields of `{name}` are those of the phase's last record, which hides the others"
            );
            let help =
                format!("to judge every record, give the sink `each = \"{name}\"`, and leave `arrived({name})` out");
            self.warnings.push(Fault::new(span.clone(), message).help(help));
        }
    }

    fn check_order(&mut self, args: &[Term], span: &Span) {
        let [first, second] = [0, 1].map(|index| self.direct([&args[index]].into_iter()).fields);
        let Some(&source) = first.first().filter(|_| first.len() == 1 && first == second) else { return };
        let name = &self.topology.sources[source].name;
        let message =
            format!("`followed_by` sees only the last record of `{name}` in each phase, and no order within one");
        let written = self.topology.text.get(span.clone()).unwrap_or_default();
        let help = format!("to see every record, write `{}`", written.replacen("followed_by", "sequence", 1));
        self.warnings.push(Fault::new(span.clone(), message).help(help));
    }

    fn check_growth(&mut self, source: usize, what: &str, span: &Span) {
        let settings = &self.topology.sources[source];
        let has_end = settings.forget_after.is_some() || settings.delete_when.is_some() || settings.key.is_empty();
        if has_end || settings.is_table || settings.keeps_keys_on_purpose || !self.told_of_growth.insert(source) {
            return;
        }
        let name = &settings.name;
        let message = format!("this keeps {what} for each key of `{name}`, which never forgets a key");
        let help = format!("set `forget_after` in `[sources.{name}]`; if its keys are few, to \"never\"");
        self.warnings.push(Fault::new(span.clone(), message).help(help));
    }
}
