//! Prints what a group has committed, as JSON Lines. It joins no group and keeps no place.

mod dead_letters;
mod sinks;

use dead_letters::LetterPrinter;
use inphase_core::instance::{CancelToken, RunError};
use inphase_core::lang::topology::Topology;
use inphase_kafka::{Beginning, Followed, Follower, Settings};
use sinks::SinkPrinter;
use std::collections::BTreeSet;
use std::io::{self, Write};

/// The markers of transactions and other sinks' records take offsets too, so it looks this much further back for the last
/// records.
const SPARE_OFFSETS: i64 = 1000;

pub enum Choice {
    Sinks(BTreeSet<usize>),
    DeadLetters,
}

/// With the Kafka timestamp of its record.
type Line = (Option<i64>, String);

enum Printer<'a> {
    Sinks(SinkPrinter<'a>),
    DeadLetters(LetterPrinter<'a>),
}

impl Printer<'_> {
    fn lines(&mut self, topic: &str, records: Vec<Followed>, stop: &CancelToken) -> Result<Vec<Line>, RunError> {
        match self {
            Printer::Sinks(printer) => printer.lines(topic, records, stop),
            Printer::DeadLetters(printer) => printer.lines(records, stop),
        }
    }
}

/// With `last`, it begins with so many of the last records, and otherwise at the settings' `start`.
pub fn run(
    topology: &Topology,
    settings: &Settings,
    choice: &Choice,
    last: Option<usize>,
    stop: &CancelToken,
) -> anyhow::Result<()> {
    match follow(topology, settings, choice, last, stop) {
        Ok(()) | Err(RunError::Stopped) => Ok(()),
        Err(RunError::Failed(error)) => Err(error),
    }
}

fn follow(
    topology: &Topology,
    settings: &Settings,
    choice: &Choice,
    last: Option<usize>,
    stop: &CancelToken,
) -> Result<(), RunError> {
    let (topics, mut printer): (BTreeSet<String>, _) = match choice {
        Choice::Sinks(ids) => (
            ids.iter().map(|&id| topology.sinks[id].topic.clone()).collect(),
            Printer::Sinks(SinkPrinter::new(topology, ids, &settings.schemas)?),
        ),
        Choice::DeadLetters => (
            [settings.dead_letter_topic()].into(),
            Printer::DeadLetters(LetterPrinter::new(topology, &settings.schemas)),
        ),
    };
    let beginning = last.map_or(Beginning::Start, |count| Beginning::NearEnd(2 * count as i64 + SPARE_OFFSETS));
    let open = |topic| Follower::open(settings, topic, beginning, stop);
    let mut followers: Vec<_> = topics.iter().map(|topic| open(topic.as_str())).collect::<Result<_, _>>()?;

    let mut last = last;
    let mut lines = Vec::new();
    while !stop.is_cancelled() {
        let has_caught_up = followers.iter().all(Follower::has_caught_up);
        for (topic, follower) in topics.iter().zip(&mut followers) {
            // One that has caught up would wait for records, and so hold up those that have not.
            if has_caught_up || !follower.has_caught_up() {
                lines.extend(printer.lines(topic, follower.next_batch()?, stop)?);
            }
        }
        let has_caught_up = followers.iter().all(Follower::has_caught_up);
        if let Some(count) = last.take_if(|_| has_caught_up) {
            keep_last(&mut lines, count, followers.iter().any(|follower| follower.has_skipped));
        }
        if last.is_none() {
            io::stdout().write_all(lines.drain(..).map(|(_, line)| line + "\n").collect::<String>().as_bytes())?;
        }
        if settings.drains && has_caught_up {
            break;
        }
    }
    Ok(())
}

fn keep_last(lines: &mut Vec<Line>, count: usize, has_skipped: bool) {
    lines.sort_by_key(|(timestamp, _)| *timestamp);
    if count > 0 && (lines.len() > count || has_skipped) {
        crate::cli::common::say("older records are left out; --start earliest prints them all");
    }
    lines.drain(..lines.len().saturating_sub(count));
}

/// The value of a record's last header of that name.
fn header(followed: &Followed, name: &str) -> Option<String> {
    let (_, value) = followed.record.headers.iter().rfind(|(own, _)| own == name)?;
    Some(String::from_utf8_lossy(value.as_deref()?).into())
}

/// Bytes as text if they are UTF-8, and otherwise in hex under a name that says so.
fn bytes_member(name: &str, bytes: Option<&[u8]>) -> (String, serde_json::Value) {
    match bytes.map(str::from_utf8).transpose() {
        Ok(text) => (name.into(), text.into()),
        Err(_) => {
            let hex: String = bytes.unwrap_or_default().iter().map(|byte| format!("{byte:02x}")).collect();
            (format!("{name}_hex"), hex.into())
        }
    }
}
