//! How the whole group stands, put together from what each instance says of itself.

use super::health::{self, Grade, Health};
use super::problems::{self, Intake};
use super::recent::RecentRecord;
use super::status::{Status, tasks_text};
use inphase_core::data::Nanos;
use inphase_core::dataflow::RECENT_ROWS;
use inphase_core::lang::topology::Topology;
use inphase_core::query::Problem;
use serde::{Deserialize, Serialize};

/// What one instance knows of itself.
#[derive(Serialize, Deserialize)]
pub struct Digest {
    /// Drawn at its start. It tells an instance that an address leads back to itself.
    pub instance: u64,
    pub status: Status,
    pub time_health: Health,
    pub behind: Option<Nanos>,
    /// Whether time has stood still for longer than is usual.
    pub is_held: bool,
    pub problems: Vec<Problem>,
    /// By task and source.
    pub intakes: Vec<Vec<Intake>>,
    /// By sink.
    pub recent: Vec<Vec<RecentRecord>>,
}

/// Another instance, as far as Kafka knows of it.
pub struct Peer {
    /// `None` if no instance has committed for its tasks, or that could not be looked up.
    pub address: Option<String>,
    /// Those that it last committed for.
    pub tasks: Vec<usize>,
    pub digest: Result<Digest, String>,
}

pub struct Overview {
    pub own: Digest,
    pub peers: Vec<Peer>,
    pub health: Health,
    /// How far the slowest task's output is behind the clock.
    pub behind: Option<Nanos>,
    pub problems: Vec<Problem>,
}

impl Peer {
    fn health(&self) -> Health {
        match &self.digest {
            Ok(Digest { time_health, .. }) if time_health.grade == Grade::Ok => Health::new(Grade::Ok, ""),
            Ok(Digest { time_health, .. }) => {
                let address = self.address.as_deref().unwrap_or_default();
                Health::new(time_health.grade, format!("On {address}: {}", time_health.reason))
            }
            Err(why) => {
                Health::new(Grade::Degraded, format!("Nothing is known of {}: {why}.", tasks_text(&self.tasks)))
            }
        }
    }
}

impl Overview {
    pub fn new(topology: &Topology, own: Digest, peers: Vec<Peer>, now: Nanos) -> Self {
        let digests = || [&own].into_iter().chain(peers.iter().flat_map(|peer| &peer.digest));
        let mut all_problems = Vec::new();
        for problem in digests().flat_map(|digest| &digest.problems) {
            problems::add(&mut all_problems, problem.clone());
        }
        let intakes: Vec<_> = digests().flat_map(|digest| &digest.intakes).map(Vec::as_slice).collect();
        let of_records = health::of_records(topology, &all_problems, &intakes, now);
        let of_time = peers.iter().map(Peer::health).fold(own.time_health.clone(), Health::or_worse);
        let mut health = of_time.clone().or_worse(of_records.clone());
        if of_time.grade.min(of_records.grade) > Grade::Ok {
            health.reason = format!("{} {}", of_records.reason, of_time.reason);
        }
        let behind = digests().filter_map(|digest| digest.behind).max();
        if health.reason.is_empty() && behind.is_none() && !intakes.is_empty() {
            let has_records = intakes.concat().iter().any(|intake| intake.is_in_use() || intake.is_restored);
            health.reason =
                if has_records { "It has not run a phase since it started." } else { "No record has come yet." }.into();
        }
        Self { own, peers, health, behind, problems: all_problems }
    }

    /// This instance's comes first.
    pub fn digests(&self) -> impl Iterator<Item = &Digest> {
        [&self.own].into_iter().chain(self.peers.iter().flat_map(|peer| &peer.digest))
    }

    /// The newest first.
    pub fn recent(&self, sink: usize) -> Vec<&RecentRecord> {
        let mut records: Vec<_> = self.digests().flat_map(|digest| &digest.recent[sink]).collect();
        records.sort_by_key(|record| std::cmp::Reverse((record.committed_at, record.number)));
        records.truncate(RECENT_ROWS);
        records
    }
}
