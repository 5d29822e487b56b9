//! Runs the transactional producer on a thread that can be left behind.
//!
//! Some of librdkafka's transactional calls ignore their timeout while a broker is away, and the instance must go on
//! polling its group meanwhile.

use super::Transactor;
use crate::driver::{Inbox, drive};
use crossbeam_channel::{Receiver, Sender};
use inphase_core::instance::{Event, Transaction};
use std::convert::Infallible;
use std::time::{Duration, Instant};

const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

pub struct ProducerThread {
    /// `None` only while it is being dropped.
    transactions: Option<Sender<Transaction>>,
    /// Is disconnected once the producer is closed.
    closed: Receiver<Infallible>,
}

impl ProducerThread {
    pub fn start(transactor: Transactor, inbox: Inbox) -> std::io::Result<Self> {
        let (transactions, to_write) = crossbeam_channel::unbounded();
        let (open, closed) = crossbeam_channel::bounded(0);
        std::thread::Builder::new().name("commit".into()).spawn(move || {
            inbox.forward_panic(|| write_all(transactor, &to_write, &inbox));
            drop(open);
        })?;
        Ok(Self { transactions: Some(transactions), closed })
    }

    pub fn write(&self, transaction: Transaction) {
        if let Some(transactions) = &self.transactions {
            _ = transactions.send(transaction);
        }
    }
}

fn write_all(mut transactor: Transactor, transactions: &Receiver<Transaction>, inbox: &Inbox) {
    for transaction in transactions {
        let id = transaction.id;
        let outcome = drive(transaction.into_machine(Instant::now()), |effect| transactor.carry_out(effect));
        inbox.send(Event::Transacted(id, outcome));
    }
}

impl Drop for ProducerThread {
    /// Gives the producer a moment to close, so that the process does not exit under its threads.
    fn drop(&mut self) {
        self.transactions = None;
        _ = self.closed.recv_timeout(CLOSE_TIMEOUT);
    }
}
