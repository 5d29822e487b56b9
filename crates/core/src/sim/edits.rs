//! Random edits of a random topology, and what must be written after one.

use crate::data::Phase;
use crate::dataflow::tests::random;
use crate::dataflow::{SinkBatch, SinkRow, Status};
use crate::lang::topology::{Topology, Trigger};
use regex::{Captures, Regex};
use std::collections::BTreeMap;

/// Replaces some of the matches, each by one of the choices.
fn vary(text: &str, pattern: &str, choices: &[&str], random: &mut fastrand::Rng) -> String {
    let replace = |found: &Captures<'_>| match random.u8(..4) {
        0 => random.choice(choices).unwrap().to_string(),
        _ => found[0].to_string(),
    };
    Regex::new(pattern).unwrap().replace_all(text, replace).into()
}

/// The topology before and after.
pub fn pair(text: &str, random: &mut fastrand::Rng) -> [String; 2] {
    let mut edited = text.to_string();
    if random.u8(..3) == 0 {
        let other = random::case(8 * random.u64(..1 << 40) + 1).topology;
        edited = format!("{}[nodes]{}", text.split_once("[nodes]").unwrap().0, other.split_once("[nodes]").unwrap().1);
    }
    if random.bool() {
        edited = vary(&edited, r", \ds\)", &[", 2s)", ", 4s)", ", 7s)"], random);
    }
    if random.u8(..3) == 0 {
        edited = vary(&edited, "stale_after = '3s'|forget_after = '4s'", &[""], random);
    }
    if random.u8(..3) == 0 {
        edited = vary(&edited, r"x = \{[^}]*\}", &["x = { default = 3 }"], random);
    }
    // While its condition is null, an alert stays as its readers were last told. That need not be as it would have been.
    let alert = Regex::new(r#"alert = "(.*)""#).unwrap();
    let prepare = |text: &str| {
        // Kafka is asked for records from that much earlier, which here would be all of them.
        alert
            .replace_all(text, r#"alert = "coalesce($1, false)""#)
            .replace("time = 't'", "time = 't'\nmax_future = '0s'")
    };
    let mut both = [prepare(text), prepare(&edited)];
    random.shuffle(&mut both);
    both
}

/// By sink name and key.
pub type Records = BTreeMap<(String, String), Vec<(Phase, SinkRow)>>;

pub fn add(records: &mut Records, topology: &Topology, batch: &SinkBatch) {
    let sink = &topology.sinks[batch.sink];
    for row in batch.rows.clone().into_vec() {
        // A sink of another kind or level is another sink.
        let name = format!("{} {:?} {}", sink.name, sink.trigger, sink.level.len());
        records.entry((name, row.key.to_string())).or_default().push((batch.phase, row));
    }
}

/// `got` has all that was written, before the edit and after it. `first` is the first phase of the edited topology, and
/// `expected` is what that writes if it is run from the start.
pub fn check(topology: &Topology, first: Phase, got: &Records, expected: &Records) -> Result<(), String> {
    let none = Vec::new();
    for key in got.keys().chain(expected.keys()) {
        let [got, expected] = [got, expected].map(|records| records.get(key).unwrap_or(&none));
        let is_of = |trigger: Trigger| key.0.contains(&format!(" {trigger:?} "));
        // Each of these depends on what the sink's readers were told before the edit.
        let is_comparable = |(phase, row): &&(Phase, SinkRow)| {
            let is_renewed = *phase == first && (is_of(Trigger::Alert) || is_of(Trigger::Change));
            *phase >= first && !is_renewed && row.status != Status::Deleted && !key.0.starts_with("severe")
        };
        let is_firing = |records: &[(Phase, SinkRow)]| {
            records.iter().rfind(|(phase, _)| *phase <= first).is_some_and(|(_, row)| row.status == Status::Firing)
        };
        let written_first = got.iter().rposition(|(phase, _)| *phase == first).filter(|&place| place > 0);
        let repeats = |place: usize| {
            let [before, now] = [&got[place - 1].1, &got[place].1];
            is_of(Trigger::Alert) && !key.0.starts_with("severe") && before.status == now.status
        };
        let fault = if !got.iter().filter(is_comparable).eq(expected.iter().filter(is_comparable)) {
            "other records follow the edit"
        } else if is_firing(got) != is_firing(expected) {
            "the first phase leaves the wrong status"
        } else if written_first.is_some_and(repeats) {
            "the first phase writes an alert that has not changed"
        } else {
            continue;
        };
        return Err(format!(
            "{key:?}, edited before {first:?}: {fault}:\n{got:?}\nand not\n{expected:?}\n{}",
            topology.text
        ));
    }
    Ok(())
}
