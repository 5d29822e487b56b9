//! What is valid but rarely meant.

use super::{Field, Read, Sink, Term, TermKind, Topology, Trigger, reads};
use crate::data::{Value, duration};
use crate::lang::expr::functions::{Family, Function, PhasesFn, RecordsFn};
use crate::lang::expr::{Fault, Literals, Span};
use std::collections::HashSet;

pub fn find(topology: &Topology) -> Vec<Fault> {
    let mut warnings = Vec::new();
    let mut stale = StaleFields::new(topology);
    let of_a_record = spans_for_records(topology);
    for term in topology.graph_terms().flat_map(Term::walk) {
        if let TermKind::Call { function, args, literals } = &term.kind {
            warnings.extend(short_window(topology, term, function, literals));
            warnings.extend(negated_null(topology, term, function, args).filter(|_| !of_a_record.contains(&term.span)));
            warnings.extend(silent_too_long(topology, term, function, args, literals));
            warnings.extend(stale.warn(term, function, args));
        }
    }
    for source in &topology.sources {
        for (setting, window) in [("stale_after", source.stale_after), ("forget_after", source.forget_after)] {
            if window.is_some_and(|window| window < topology.phase.0) {
                let message = format!("the `{setting}` of `{}` is shorter than a phase", source.name);
                warnings.push(Fault::new(source.span.clone(), message).help(rounded_up(topology)));
            }
        }
    }
    for sink in topology.sinks.iter().filter(|sink| sink.trigger == Trigger::Change && sink.fields.is_empty()) {
        let fault = Fault::new(sink.span.clone(), format!("sink `{}` never writes", sink.name));
        warnings.push(fault.help("give it `fields`, an `alert` or a `when`"));
    }
    warnings.extend(super::record_warnings::find(topology));
    feedback(topology, &mut warnings);
    unread(topology, &mut warnings);
    warnings
}

/// The terms that are computed for a record, and so never before a key's first.
fn spans_for_records(topology: &Topology) -> HashSet<&Span> {
    let of_sinks = topology.sinks.iter().filter(|sink| sink.each.is_some()).flat_map(Sink::terms);
    let over_records = topology.graph_terms().flat_map(Term::walk).filter(|term| term.running_source().is_some());
    of_sinks.chain(over_records).flat_map(Term::walk).map(|term| &term.span).collect()
}

/// A job that reads what it writes can go round for ever, and `replay` would not show that.
fn feedback(topology: &Topology, warnings: &mut Vec<Fault>) {
    for source in &topology.sources {
        for sink in topology.sinks.iter().filter(|sink| source.topics.contains(&sink.topic)) {
            let message = format!(
                "sink `{}` writes to `{}`, which source `{}` reads, so the job feeds itself",
                sink.name, sink.topic, source.name
            );
            warnings.push(Fault::new(sink.span.clone(), message).help("give the sink another topic"));
        }
        if source.topics.contains(&super::dead_letter_topic(&topology.name)) {
            let message = format!("source `{}` reads this job's dead letters, so the job feeds itself", source.name);
            warnings.push(Fault::new(source.span.clone(), message).help("read them in a job with another `name`"));
        }
    }
}

fn rounded_up(topology: &Topology) -> String {
    format!("it counts as one phase, {}; shorten `phase` to see finer detail", duration::show(topology.phase.0))
}

fn short_window(topology: &Topology, term: &Term, function: &Function, literals: &Literals) -> Option<Fault> {
    // A half-life is the one duration that is not rounded.
    (!function.is(PhasesFn::Ewma) && literals.window? < topology.phase.0).then(|| {
        Fault::new(term.span.clone(), format!("the window of `{}` is shorter than a phase", function.name))
            .help(rounded_up(topology))
    })
}

fn negated_null(topology: &Topology, term: &Term, function: &Function, args: &[Term]) -> Option<Fault> {
    let ("not", [Term { kind: TermKind::Field { source, field }, .. }]) = (function.name, args) else { return None };
    let (source, field) = (&topology.sources[*source], &topology.sources[*source].fields[*field]);
    (field.default == Value::Null).then(|| {
        let message =
            format!("`not {}.{}` is null, and so not true, until a key's first record", source.name, field.name);
        Fault::new(term.span.clone(), message)
            .help(format!("declare `{} = {{ type = \"bool\", default = false }}`", field.name))
    })
}

fn silent_too_long(
    topology: &Topology,
    term: &Term,
    function: &Function,
    args: &[Term],
    literals: &Literals,
) -> Option<Fault> {
    let is_silent = matches!(function.family, Family::OverRecords(RecordsFn::Silent));
    let source = &topology.sources[args.first().filter(|_| is_silent)?.first_source()?];
    (topology.phase.count(literals.window?) >= topology.phase.count(source.forget_after?)).then(|| {
        let message = format!("`{}` forgets a key before it has been silent this long", source.name);
        Fault::new(term.span.clone(), message)
            .help("make `forget_after` longer than the window, unless another source keeps the row")
    })
}

/// Follows fields that never go stale through plain functions and nodes, and warns once for each source.
struct StaleFields<'a> {
    topology: &'a Topology,
    by_node: Vec<Option<usize>>,
    warned: HashSet<usize>,
}

impl<'a> StaleFields<'a> {
    fn new(topology: &'a Topology) -> Self {
        let mut this = Self { topology, by_node: vec![None; topology.nodes.len()], warned: HashSet::new() };
        for &id in &topology.node_order {
            this.by_node[id] = this.source_in(&topology.nodes[id].expr);
        }
        this
    }

    fn source_in(&self, term: &Term) -> Option<usize> {
        match term.kind {
            TermKind::Field { source, .. } => {
                let settings = &self.topology.sources[source];
                settings.stale_after.or(settings.forget_after).is_none().then_some(source)
            }
            TermKind::Node(id) => self.by_node[id],
            _ if term.is_plain() => term.children().iter().find_map(|child| self.source_in(child)),
            _ => None,
        }
    }

    fn warn(&mut self, term: &Term, function: &Function, args: &[Term]) -> Option<Fault> {
        let Family::OverPhases(_) = function.family else { return None };
        let source = args.iter().find_map(|arg| self.source_in(arg)).filter(|&source| self.warned.insert(source))?;
        let name = &self.topology.sources[source].name;
        let message = format!(
            "`{}` reads a field of `{name}` that never goes stale, so a dead sensor holds its value",
            function.name
        );
        Some(Fault::new(term.span.clone(), message).help(format!("set `stale_after` in `[sources.{name}]`")))
    }
}

fn unread(topology: &Topology, warnings: &mut Vec<Fault>) {
    let filters = topology.sources.iter().flat_map(|source| source.filter.iter().chain(&source.delete_when));
    let mut read: HashSet<Read> =
        HashSet::from_iter(reads(filters.chain(topology.sinks.iter().flat_map(super::Sink::terms))));
    for (source, settings) in topology.sources.iter().enumerate() {
        read.extend(reads(settings.fields.iter().filter_map(|field| field.expr.as_ref())));
        let is_in_key =
            |field: &Field| field.expr.is_some() && settings.key.iter().any(|(_, path)| *path == field.path);
        let in_key = settings.fields.iter().enumerate().filter(|(_, field)| is_in_key(field));
        read.extend(in_key.map(|(field, _)| Read::Field { source, field }));
    }
    for (id, node) in topology.nodes.iter().enumerate() {
        read.extend(reads(node.terms()).into_iter().filter(|&other| other != Read::Node(id)));
    }
    for (_, node) in topology.nodes.iter().enumerate().filter(|(id, _)| !read.contains(&Read::Node(*id))) {
        let fault = Fault::new(node.span.clone(), format!("nothing reads node `{}`", node.name));
        warnings.push(fault.help("use it in a sink or another node, or remove it"));
    }
    for (id, source) in topology.sources.iter().enumerate() {
        for (_, field) in
            source.fields.iter().enumerate().filter(|&(field, _)| !read.contains(&Read::Field { source: id, field }))
        {
            let fault = Fault::new(field.span.clone(), format!("nothing reads field `{}.{}`", source.name, field.name));
            warnings
                .push(fault.help("remove it: a declared field is still decoded, and can make a record a dead letter"));
        }
    }
}
