//! Whether output can be trusted to be there: ok, degraded or stalled, and why.
//!
//! Two things are judged, and the worse counts: whether event time keeps up with the clock, and whether records get
//! through. docs/operating/monitoring.md states the thresholds.

use super::notices::records;
use super::problems::{Intake, clock_text};
use super::status::Status;
use inphase_core::data::{Nanos, duration};
use inphase_core::lang::topology::{IdleAfter, Topology};
use inphase_core::query::{Problem, ProblemKind};
use inphase_core::task::Activity;
use inphase_core::time::WaitCause;
use serde::{Deserialize, Serialize};

/// Each of these three is beyond the phase, and beyond the waits that the topology asks for.
const HELD_AFTER: Nanos = Nanos::from_secs(5);
/// A busy partition that falls silent is waited for up to 61 s, and that is no fault of the job's.
const STALLED_AFTER: Nanos = Nanos::from_secs(75);
const BEHIND_AFTER: Nanos = Nanos::from_secs(120);
/// A rejected, late or withdrawn record degrades a job for this long.
const PROBLEM_LASTS: Nanos = Nanos::from_secs(300);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Grade {
    Ok,
    Degraded,
    Stalled,
}

impl Grade {
    pub const ALL: [Grade; 3] = [Grade::Ok, Grade::Degraded, Grade::Stalled];

    pub fn name(self) -> &'static str {
        ["ok", "degraded", "stalled"][self as usize]
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub grade: Grade,
    /// Whole sentences. It may be empty if the grade is ok.
    pub reason: String,
}

impl Health {
    pub fn new(grade: Grade, reason: impl Into<String>) -> Self {
        Self { grade, reason: reason.into() }
    }

    /// In a tie it keeps its own reason, if it has one.
    pub fn or_worse(self, other: Health) -> Health {
        if (other.grade, !other.reason.is_empty()) > (self.grade, !self.reason.is_empty()) { other } else { self }
    }
}

/// How event time moves on one instance.
#[derive(Clone, Copy)]
pub struct Pace {
    /// How far the frontier is behind the clock. `None` until a phase has run.
    pub behind: Option<Nanos>,
    /// Since the frontier last moved, or else since the first record. `None` if there has been neither.
    pub stood_for: Option<Nanos>,
    /// How long tasks that have nothing to do may leave the frontier where it is.
    pub rest: Nanos,
}

impl Pace {
    /// The delay that the topology's own settings ask for.
    fn expected(self, topology: &Topology) -> Nanos {
        let waits = topology.sources.iter().map(|source| {
            let idle_after = if let IdleAfter::Fixed(wait) = source.idle_after { wait } else { Nanos::ZERO };
            source.grace.unwrap_or(Nanos::ZERO).saturating_add(idle_after)
        });
        topology.phase.0.saturating_add(waits.max().unwrap_or(Nanos::ZERO)).saturating_add(self.rest)
    }

    fn has_stood_for(self, topology: &Topology, limit: Nanos) -> Option<Nanos> {
        self.stood_for.filter(|&stood| stood > self.expected(topology).saturating_add(limit))
    }

    /// Some partition always holds the next phase. This says whether that has become worth showing.
    pub fn is_held(self, topology: &Topology) -> bool {
        self.has_stood_for(topology, HELD_AFTER).is_some()
    }
}

/// A length of time, no more exactly than a reader cares.
pub fn roughly(time: Nanos) -> String {
    let seconds = time.as_secs_f64();
    let to_units_of = |unit: i64| duration::show(Nanos::from_secs(seconds as i64 / unit * unit));
    match seconds {
        ..10.0 => format!("{seconds:.1}s"),
        ..600.0 => to_units_of(1),
        ..86_400.0 => to_units_of(60),
        _ => to_units_of(86_400),
    }
}

pub fn of_time(topology: &Topology, activity: Activity, status: &Status, pace: Pace) -> Health {
    let summary = status.summary.as_str();
    match activity {
        Activity::Connecting | Activity::Stalled | Activity::AwaitingRegistry => Health::new(Grade::Stalled, summary),
        Activity::Warming | Activity::Joining | Activity::Migrating | Activity::Restoring => {
            Health::new(Grade::Degraded, summary)
        }
        Activity::Waiting => Health::new(Grade::Ok, summary),
        Activity::Standby => Health::new(Grade::Ok, ""),
        Activity::Running => {
            if let Some(stood) = pace.has_stood_for(topology, STALLED_AFTER) {
                return Health::new(
                    Grade::Stalled,
                    format!("Event time has stood still for {}. {summary}", roughly(stood)),
                );
            }
            if pace.behind > Some(pace.expected(topology).saturating_add(BEHIND_AFTER)) {
                let cause = cause_of_delay(status, pace.is_held(topology));
                return Health::new(Grade::Degraded, cause);
            }
            Health::new(Grade::Ok, "")
        }
    }
}

fn cause_of_delay(status: &Status, is_held: bool) -> String {
    let has_cause =
        |cause: WaitCause| status.partitions.iter().filter(move |own| own.wait_cause.as_deref() == Some(cause.name()));
    let backlog: i64 = has_cause(WaitCause::Backlog).filter_map(|own| own.lag).sum();
    if backlog > 0 {
        return format!("It is catching up, with {} still to read.", records(backlog as u64));
    }
    if let Some(own) =
        has_cause(WaitCause::Lag).chain(has_cause(WaitCause::Disorder)).find(|own| own.wait_seconds > Some(60.0))
    {
        return format!("Time waits for partition {} of `{}`: {}.", own.partition, own.topic, own.wait);
    }
    if is_held {
        status.summary.clone()
    } else {
        "The records that it reads are old, and event time follows them.".into()
    }
}

/// `intakes` are by task, and then by source.
pub fn of_records(topology: &Topology, problems: &[Problem], intakes: &[&[Intake]], now: Nanos) -> Health {
    let in_use = |source: usize| intakes.iter().map(move |own| own[source]).filter(|intake| intake.is_in_use());
    let used = || (0..topology.sources.len()).filter(|&source| in_use(source).next().is_some());
    let rejects_all = |source: usize| in_use(source).all(Intake::rejects_all);
    if let Some(source) = used().find(|&source| rejects_all(source)) {
        let name = &topology.sources[source].name;
        let last = problems.iter().filter(|own| own.name == *name && own.kind != ProblemKind::Withdrawn);
        let cause = last.max_by_key(|own| &own.last_at).map_or("", |own| &own.last_cause);
        let has_other_input = used().any(|other| !rejects_all(other) && topology.starts_phases(other));
        let grade = if has_other_input { Grade::Degraded } else { Grade::Stalled };
        return Health::new(
            grade,
            format!("The source `{name}` rejects every record: {}.", cause.trim_end_matches('.')),
        );
    }
    let since = Some(clock_text(now - PROBLEM_LASTS));
    let recent: Vec<_> = problems.iter().filter(|own| own.last_at >= since).map(Problem::heading).collect();
    if recent.is_empty() {
        return Health::new(Grade::Ok, "");
    }
    Health::new(Grade::Degraded, format!("It has had {}. The last was less than five minutes ago.", recent.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::collections::BTreeMap;

    fn topology(settings: &str) -> Topology {
        let sources = format!("[sources.a]\ntopic = 'a'\n{settings}\n[sources.b]\ntopic = 'b'");
        let text = format!("name = 't'\nphase = '1s'\n{sources}\n[sinks.out]\ntopic = 'out'\nwhen = 'arrived(a)'");
        Topology::load(&text).0.unwrap()
    }

    #[test]
    fn time_is_judged_beyond_the_waits_that_the_topology_asks_for() {
        for (settings, behind, stood_for, grade) in [
            ("", 121, 76, Grade::Ok),
            ("", 122, 0, Grade::Degraded),
            ("", 0, 77, Grade::Stalled),
            ("grace = '15m'", 1000, 900, Grade::Ok),
            ("idle_after = 'never'", 0, 77, Grade::Stalled),
        ] {
            let topology = topology(settings);
            let status = Status::new(&topology, "g", Activity::Running, &BTreeMap::new());
            let [behind, stood_for] = [behind, stood_for].map(|seconds| Some(Nanos::from_secs(seconds)));
            let pace = Pace { behind, stood_for, rest: Nanos::ZERO };
            assert_eq!(of_time(&topology, Activity::Running, &status, pace).grade, grade, "{settings} {behind:?}");
        }
    }

    #[test]
    fn a_problem_passes_unless_nothing_gets_through() {
        let problem = Problem {
            kind: ProblemKind::Rejected,
            name: "a".into(),
            reason: "malformed".into(),
            count: 10,
            last_cause: "it is not JSON".into(),
            last_place: None,
            last_at: Some(clock_text(Nanos::ZERO)),
        };
        let grade = |intakes: &[&[Intake]], seconds| {
            of_records(&topology(""), std::slice::from_ref(&problem), intakes, Nanos::from_secs(seconds)).grade
        };
        let unused = Intake::default();
        let [fine, broken] =
            [9, 10].map(|rejected_in_a_row| Intake { has_read_any: true, rejected_in_a_row, ..unused });
        assert_eq!([300, 301].map(|seconds| grade(&[&[fine, unused]], seconds)), [Grade::Degraded, Grade::Ok]);
        assert_eq!(grade(&[&[broken, unused]], 9999), Grade::Stalled);
        let after_one = |is_restored| grade(&[&[Intake { is_restored, rejected_in_a_row: 1, ..unused }, unused]], 9999);
        assert_eq!([false, true].map(after_one), [Grade::Stalled, Grade::Ok]);
        assert_eq!(grade(&[&[broken, fine]], 9999), Grade::Degraded);
        assert_eq!(grade(&[&[broken, unused], &[fine, unused]], 0), Grade::Degraded);
    }
}
