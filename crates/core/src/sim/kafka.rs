//! What Kafka does with transactions, as far as exactly-once rests on it.

use crate::checkpoint::StateRecord;
use crate::dataflow::SinkBatch;
use std::collections::{BTreeMap, BTreeSet};

pub type TransactionId = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Partition {
    State(usize),
    Exchange(usize),
    /// Stands for one task's offset in the group.
    Offsets(usize),
}

#[derive(Default)]
struct Log {
    first: i64,
    /// A transaction's marker has no record, but takes an offset.
    entries: Vec<(TransactionId, Option<StateRecord>)>,
    /// The transactions whose marker is still to come, with the first offset of each.
    open: BTreeMap<TransactionId, i64>,
}

pub struct Transaction {
    pub producer: usize,
    /// `None` until the coordinator has decided. Its markers then reach the partitions one by one.
    pub is_committed: Option<bool>,
    unmarked: BTreeSet<Partition>,
    pub written: Vec<SinkBatch>,
}

#[derive(Default)]
pub struct Kafka {
    logs: BTreeMap<Partition, Log>,
    pub transactions: Vec<Transaction>,
    /// Those that are undecided, or have markers to write.
    pub unfinished: Vec<TransactionId>,
}

impl Kafka {
    pub fn begin(&mut self, producer: usize) -> TransactionId {
        self.transactions.push(Transaction {
            producer,
            is_committed: None,
            unmarked: BTreeSet::new(),
            written: Vec::new(),
        });
        self.unfinished.push(self.transactions.len() - 1);
        self.transactions.len() - 1
    }

    /// Gives its offset.
    pub fn append(&mut self, id: TransactionId, partition: Partition, record: Option<StateRecord>) -> i64 {
        let (offset, log) = (self.end(partition), self.logs.entry(partition).or_default());
        log.entries.push((id, record));
        log.open.entry(id).or_insert(offset);
        self.transactions[id].unmarked.insert(partition);
        offset
    }

    /// False if it was decided already.
    pub fn decide(&mut self, id: TransactionId, commits: bool) -> bool {
        let is_open = self.transactions[id].is_committed.is_none();
        self.transactions[id].is_committed.get_or_insert(commits);
        is_open
    }

    /// As `init_transactions` does.
    pub fn abort_those_of(&mut self, producer: usize) {
        for id in self.unfinished.clone() {
            if self.transactions[id].producer == producer {
                self.decide(id, false);
            }
        }
    }

    /// Writes one marker of a transaction, if that is decided.
    pub fn write_marker(&mut self, id: TransactionId, random: &mut fastrand::Rng) {
        let transaction = &mut self.transactions[id];
        if transaction.is_committed.is_none() {
            return;
        }
        let Some(&partition) = random.choice(&transaction.unmarked) else {
            return self.unfinished.retain(|&other| other != id);
        };
        transaction.unmarked.remove(&partition);
        let log = self.logs.get_mut(&partition).unwrap();
        log.entries.push((id, None));
        log.open.remove(&id);
    }

    pub fn first(&self, partition: Partition) -> i64 {
        self.logs.get(&partition).map_or(0, |log| log.first)
    }

    pub fn end(&self, partition: Partition) -> i64 {
        self.logs.get(&partition).map_or(0, |log| log.entries.len() as i64)
    }

    pub fn last_stable(&self, partition: Partition) -> i64 {
        let open = self.logs.get(&partition).and_then(|log| log.open.values().min().copied());
        open.unwrap_or(self.end(partition))
    }

    pub fn delete_before(&mut self, partition: Partition, offset: i64) {
        let log = self.logs.entry(partition).or_default();
        log.first = log.first.max(offset);
    }

    /// What a `read_committed` consumer gets.
    pub fn read(&self, partition: Partition, from: i64) -> impl Iterator<Item = (i64, &StateRecord)> {
        (from..self.last_stable(partition)).filter_map(move |offset| {
            let (id, record) = &self.logs[&partition].entries[offset as usize];
            Some((offset, record.as_ref().filter(|_| self.transactions[*id].is_committed == Some(true))?))
        })
    }
}
