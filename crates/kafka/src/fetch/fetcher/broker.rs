//! The thread that fetches from one broker, for as long as any partition needs that.

use super::partition::{Answer, Partition, Purpose};
use super::planning::{self, Ask, Request, Step};
use super::session::{Session, WITH_TOPIC_IDS};
use super::{BrokerId, Shared, State, offsets};
use crate::client::REQUEST_TIMEOUT;
use crate::clock;
use crate::wire::{Address, Connection};
use anyhow::Result;
use inphase_core::checkpoint::TopicId;
use inphase_core::data::Nanos;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The first version of Fetch that knows transactions.
const OLDEST_VERSION: i16 = 4;
/// A thread that no partition needs keeps its connection for this long.
const LINGER: Duration = Duration::from_secs(30);

pub(super) struct BrokerThread {
    pub shared: Arc<Shared>,
    pub id: BrokerId,
    connection: Option<Connection>,
    session: Session,
    fetched_at: Instant,
    /// In a row.
    failures: u32,
}

/// Gives the broker a thread, unless it has one.
pub fn serve(shared: &Arc<Shared>, state: &mut State, id: BrokerId) {
    if state.served.contains(&id) {
        return;
    }
    let (connection, session, failures) = Default::default();
    let thread = BrokerThread { shared: shared.clone(), id, connection, session, fetched_at: Instant::now(), failures };
    match std::thread::Builder::new().name(format!("fetch-{id}")).spawn(move || thread.run()) {
        Ok(_) => _ = state.served.insert(id),
        // The next answer about leaders tries again.
        Err(error) => shared.logger.warn(format_args!("cannot start a thread to fetch from broker {id}: {error}")),
    }
}

impl BrokerThread {
    fn run(mut self) {
        while let Some((request, address)) = self.next_request() {
            match self.send(request, &address) {
                Ok(()) => self.failures = 0,
                Err(error) => self.on_failure(&error.context(format!("cannot fetch from {address}"))),
            }
        }
        if let (Some(connection), Some((request, version))) = (&mut self.connection, self.session.last_request()) {
            _ = connection.call(&request, version, REQUEST_TIMEOUT);
        }
    }

    /// Waits until there is one. `None` if the thread is to end.
    fn next_request(&self) -> Option<(Request, Address)> {
        let mut state = self.shared.state.lock();
        let mut needed_at = Instant::now();
        while !state.is_closed && needed_at.elapsed() < LINGER {
            match planning::next_step(&mut state, self.id, self.fetched_at, &self.shared.dialer.options) {
                Step::Send(request) => match state.addresses.get(&self.id) {
                    Some(address) => return Some((request, address.clone())),
                    None => break,
                },
                Step::Wait(time) => {
                    self.shared.may_fetch.wait_for(&mut state, time);
                    needed_at = Instant::now();
                }
                Step::Rest => _ = self.shared.may_fetch.wait_for(&mut state, LINGER),
            }
        }
        state.served.remove(&self.id);
        // A partition may have come to it during the last wait. The metadata's thread then starts another.
        let now = Instant::now();
        self.doubt(&mut state, |partition| partition.source(now) == Some(self.id), now);
        None
    }

    fn send(&mut self, request: Request, address: &Address) -> Result<()> {
        let shared = self.shared.clone();
        let mut kept = self.connection.take();
        let connection = shared.dialer.reuse(&mut kept, address, shared.dialer.options.request_timeout)?;
        match request {
            Request::Fetch(asks, max_wait) => self.fetch(connection, &asks, max_wait),
            Request::CheckForTruncation(asks) => offsets::check_for_truncation(self, connection, &asks),
            Request::FindEnds(asks) => offsets::find_ends(self, connection, &asks),
        }?;
        self.connection = kept;
        Ok(())
    }

    fn on_failure(&mut self, error: &anyhow::Error) {
        self.failures += 1;
        self.session.start_over();
        let now = Instant::now();
        self.doubt(&mut self.shared.state.lock(), |partition| partition.source(now) == Some(self.id), now);
        self.shared.wait_after_failure(error, self.failures);
    }

    fn doubt(&self, state: &mut State, is_meant: impl Fn(&Partition) -> bool, retry_at: Instant) {
        for partition in state.partitions.values_mut().filter(|partition| is_meant(partition)) {
            partition.doubt_leader(retry_at);
            self.shared.needs_leaders.notify_one();
        }
    }

    fn fetch(&mut self, connection: &mut Connection, asks: &[Ask], max_wait: Duration) -> Result<()> {
        let options = &self.shared.dialer.options;
        let have_ids = asks.iter().all(|ask| ask.topic_id != TopicId::default());
        let newest = if have_ids { WITH_TOPIC_IDS } else { WITH_TOPIC_IDS - 1 };
        let version = connection.version_of::<FetchRequest>(OLDEST_VERSION..=newest)?;
        let request = self.session.request(asks, max_wait, version, options);
        let (asked_at, began) = (clock::now(), Instant::now());
        let response = connection.call(&request, version, options.request_timeout + options.max_wait)?;
        self.fetched_at = Instant::now();

        let throttle_millis = response.throttle_time_ms;
        let answers = match self.session.answers(asks, response) {
            Ok(answers) => answers,
            // It has dropped the session to make room for another.
            Err(
                ResponseError::FetchSessionIdNotFound
                | ResponseError::InvalidFetchSessionEpoch
                | ResponseError::FetchSessionTopicIdError,
            ) if request.session_epoch > 0 => return Ok(()),
            Err(error) => return Err(error.into()),
        };
        // A broker that has nothing to send looks once more when the wait is over.
        let has_nothing = |answer: &Answer| answer.records.is_empty() && answer.preferred_replica.is_none();
        let has_waited =
            began.elapsed() >= max_wait && answers.iter().flatten().all(|one| one.as_ref().is_ok_and(has_nothing));
        let as_of = if has_waited { asked_at + Nanos(max_wait.as_nanos() as i64) } else { asked_at };
        let mut state = self.shared.state.lock();
        for (ask, answer) in asks.iter().zip(answers) {
            match answer {
                Some(Ok(answer)) => self.take_answer(&mut state, ask, answer, as_of),
                Some(Err(error)) => self.take_error(&mut state, ask, error),
                None => {}
            }
        }
        drop(state);
        obey_quota(throttle_millis);
        Ok(())
    }

    fn take_answer(&self, state: &mut State, ask: &Ask, answer: Answer, as_of: Nanos) {
        let is_known = |replica: &BrokerId| state.addresses.contains_key(replica);
        let replica = answer.preferred_replica.filter(|&replica| replica != self.id).map(|id| (id, is_known(&id)));
        let Some(partition) = still_asking(state, ask) else { return };
        match replica {
            None => state.held_bytes += partition.take_answer(answer, as_of, self.fetched_at),
            Some((replica, true)) if partition.purpose == Purpose::Following => {
                tracing::debug!(
                    "partition {} of `{}` is read from the replica on broker {replica}",
                    ask.number,
                    ask.topic
                );
                partition.read_from_replica(replica);
                serve(&self.shared, state, replica);
                self.shared.may_fetch.notify_all();
            }
            Some(_) => self.take_error(state, ask, ResponseError::ReplicaNotAvailable),
        }
    }

    pub fn take_error(&self, state: &mut State, ask: &Ask, error: ResponseError) {
        let Some(partition) = still_asking(state, ask) else { return };
        let is_leader = partition.leader.is_some_and(|leader| leader.broker == self.id);
        if partition.take_error(error, is_leader, Instant::now() + self.shared.dialer.options.error_back_off) {
            let Ask { topic, number, .. } = ask;
            self.shared
                .logger
                .warn(format_args!("cannot read partition {number} of `{topic}`, and will keep trying: {error}"));
        }
        self.shared.needs_leaders.notify_one();
    }
}

/// `None` if the answer is outdated: the subscription has ended, or another broker has answered meanwhile.
pub fn still_asking<'s>(state: &'s mut State, ask: &Ask) -> Option<&'s mut Partition> {
    let is_as_asked = |partition: &&mut Partition| {
        let leader_epoch = partition.leader.map_or(ask.leader_epoch, |leader| leader.epoch);
        partition.next_offset == ask.offset && leader_epoch == ask.leader_epoch && partition.fault.is_none()
    };
    state.partitions.get_mut(&ask.id).filter(is_as_asked)
}

/// A client that is over its quota is answered at once, and is to wait by itself (KIP-219).
pub fn obey_quota(throttle_millis: i32) {
    if let Ok(millis @ 1..) = u64::try_from(throttle_millis) {
        tracing::debug!("a broker's quota holds fetching back for {millis} ms");
        std::thread::sleep(Duration::from_millis(millis));
    }
}
