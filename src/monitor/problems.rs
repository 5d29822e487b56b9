//! Rejected, late and withdrawn records: how many there were, and why the last one was.

use super::notices;
use inphase_core::data::{Nanos, Offset};
use inphase_core::dataflow::Occasion;
use inphase_core::lang::expr::time;
use inphase_core::lang::topology::{Source, Topology};
use inphase_core::query::{Problem, ProblemKind};
use inphase_core::task::{Committed, Counts, LateCause, Reason, SourceCounts};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// After this many rejected records in a row, it is no longer a few bad ones.
const LONG_STREAK: u64 = 10;

/// What has gone wrong in one source between two counts. `place` names a topic, a partition and an offset.
pub fn of_source(
    source: &Source,
    before: &SourceCounts,
    now: &SourceCounts,
    place: impl Fn(&str, i32, Offset) -> String,
) -> Vec<Problem> {
    let problem = |kind, reason: &str, count, last_cause, last_place| Problem {
        kind,
        name: source.name.clone(),
        reason: reason.into(),
        count,
        last_cause,
        last_place,
        last_at: None,
    };
    let mut problems = Vec::new();
    // Those that were rejected for being late count among the late ones.
    for reason in [Reason::Malformed, Reason::Future] {
        let (total, example) = &now.turned_away[reason as usize];
        let count = total - before.turned_away[reason as usize].0;
        if let Some(last) = example.as_ref().filter(|_| count > 0) {
            let place = place(&last.topic, last.partition, last.offset);
            problems.push(problem(ProblemKind::Rejected, reason.name(), count, last.cause.clone(), Some(place)));
        }
    }
    for cause in LateCause::ALL {
        let count = now.late[cause as usize] - before.late[cause as usize];
        if let Some((topic, partition, offset)) = now.last_late[cause as usize].as_ref().filter(|_| count > 0) {
            let why = notices::cause_of_late(source, cause, now, &place);
            problems.push(problem(
                ProblemKind::Late,
                cause.name(),
                count,
                why,
                Some(place(topic, *partition, *offset)),
            ));
        }
    }
    problems
}

/// Adds to the problem of the same kind, if there is one.
pub fn add(problems: &mut Vec<Problem>, more: Problem) {
    let found = problems
        .binary_search_by(|known| (known.kind, &known.name, &known.reason).cmp(&(more.kind, &more.name, &more.reason)));
    match found {
        Ok(index) => {
            let known = &mut problems[index];
            let count = known.count + more.count;
            if more.last_at >= known.last_at {
                *known = more;
            }
            known.count = count;
        }
        Err(index) => problems.insert(index, more),
    }
}

/// To the second, so that the texts sort as the times do.
pub fn clock_text(now: Nanos) -> String {
    time::show_millis(now.as_millis() / 1000 * 1000)
}

/// Whether a source's records are getting through.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct Intake {
    /// Whether any has been accepted, or left out by `where`.
    pub has_read_any: bool,
    /// Whether its task has had records before this start, which may have been good ones.
    pub is_restored: bool,
    /// How many have been rejected since the last of those.
    pub rejected_in_a_row: u64,
}

impl Intake {
    pub fn is_in_use(self) -> bool {
        self.has_read_any || self.rejected_in_a_row > 0
    }

    pub fn rejects_all(self) -> bool {
        self.rejected_in_a_row >= if self.has_read_any || self.is_restored { LONG_STREAK } else { 1 }
    }
}

/// The problems of a running instance, since it started.
#[derive(Default)]
pub struct Tracker {
    pub problems: Vec<Problem>,
    /// For each task that runs here, by source.
    pub intakes: BTreeMap<usize, Vec<Intake>>,
}

impl Tracker {
    pub fn start_task(&mut self, topology: &Topology, task: usize, is_restored: bool) {
        self.intakes.insert(task, vec![Intake { is_restored, ..Intake::default() }; topology.sources.len()]);
    }

    /// `before` may be empty, for a task that has just started.
    pub fn count(&mut self, topology: &Topology, task: usize, before: &Counts, after: &Counts, now: Nanos) {
        let Some(intakes) = self.intakes.get_mut(&task) else { return };
        let nothing = SourceCounts::default();
        let read = |counts: &SourceCounts| counts.accepted + counts.filtered;
        let rejected = |counts: &SourceCounts| counts.turned_away.iter().map(|(count, _)| count).sum::<u64>();
        for (id, (source, after)) in topology.sources.iter().zip(&after.sources).enumerate() {
            let before = before.sources.get(id).unwrap_or(&nothing);
            for problem in of_source(source, before, after, notices::place_in_topic) {
                add(&mut self.problems, Problem { last_at: Some(clock_text(now)), ..problem });
            }
            let intake = &mut intakes[id];
            if read(after) > read(before) {
                *intake = Intake { has_read_any: true, rejected_in_a_row: 0, ..*intake };
            } else {
                intake.rejected_in_a_row += rejected(after) - rejected(before);
            }
        }
    }

    pub fn committed(&mut self, topology: &Topology, committed: &Committed, now: Nanos) {
        for &(sink, occasion, count) in &committed.written {
            if occasion == Occasion::Withdrawal && count > 0 {
                let problem = Problem {
                    kind: ProblemKind::Withdrawn,
                    name: topology.sinks[sink].name.clone(),
                    reason: "correction".into(),
                    count: count as u64,
                    last_cause: "records came after its phase had run, and with them it would not have been written"
                        .into(),
                    last_place: None,
                    last_at: Some(clock_text(now)),
                };
                add(&mut self.problems, problem);
            }
        }
    }
}
