//! The thread that asks which broker leads each partition, and which topics there are.

use super::broker::{self, obey_quota};
use super::partition::{Fault, Leader, Partition};
use super::{Shared, State};
use crate::client::REQUEST_TIMEOUT;
use crate::wire::{Address, Connection, check};
use anyhow::{Context, Result};
use inphase_core::checkpoint::TopicId;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse, TopicName};
use kafka_protocol::protocol::StrBytes;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The first version that can forbid making the topic, which a broker might otherwise do.
const WITHOUT_CREATION: i16 = 4;
/// Before this version, a partition's epoch could be stale during a reassignment.
const WITH_RELIABLE_EPOCHS: i16 = 9;
const NEWEST_VERSION: i16 = 12;
/// A broker that is cut off from the others answers with old leaders. So none is asked more often than this in a row.
const QUESTIONS_IN_A_TURN: usize = 5;

#[derive(Default, Clone)]
pub enum Watched {
    #[default]
    Nothing,
    Named(Vec<String>),
    All,
}

/// Topics that exist, each with its id and its number of partitions.
pub struct TopicList {
    pub asked_at: Instant,
    pub topics: BTreeMap<String, (TopicId, usize)>,
    /// Those that the broker could say nothing certain of.
    pub uncertain: BTreeSet<String>,
}

struct MetadataThread {
    shared: Arc<Shared>,
    connection: Option<Connection>,
    /// As the last answer listed them.
    brokers: Vec<Address>,
    /// It says whose turn it is, as does `failures`.
    answers: usize,
    asked_at: Option<Instant>,
    /// In a row.
    failures: u32,
}

/// Starts the thread, unless it runs.
pub fn start(shared: &Arc<Shared>, state: &mut State) -> std::io::Result<()> {
    if !state.has_metadata_thread {
        let (connection, brokers, answers, asked_at, failures) = Default::default();
        let thread = MetadataThread { shared: shared.clone(), connection, brokers, answers, asked_at, failures };
        std::thread::Builder::new().name("leaders".into()).spawn(move || thread.run())?;
        state.has_metadata_thread = true;
    }
    Ok(())
}

fn id_of(topic: &MetadataResponseTopic) -> TopicId {
    let (high, low) = topic.topic_id.as_u64_pair();
    [high as i64, low as i64]
}

impl MetadataThread {
    fn run(mut self) {
        while let Some(names) = self.next_question() {
            let asked_at = Instant::now();
            self.asked_at = Some(asked_at);
            match self.ask(names) {
                Ok((response, version)) => {
                    // After a failure the turn goes on from the broker that has answered.
                    self.answers += 1 + std::mem::take(&mut self.failures) as usize * QUESTIONS_IN_A_TURN;
                    self.take_answer(&response, version, asked_at);
                    obey_quota(response.throttle_time_ms);
                }
                Err(error) => self.on_failure(&error),
            }
        }
    }

    /// Waits until one is due, and gives its topics: `Some(None)` for all.
    fn next_question(&self) -> Option<Option<BTreeSet<StrBytes>>> {
        let options = &self.shared.dialer.options;
        let mut state = self.shared.state.lock();
        while !state.is_closed {
            let unfinished = || state.partitions.values().filter(|partition| !partition.is_finished());
            let pause = |partition: &Partition| match partition.needs_leader_since {
                // A new subscription does not wait, since a restore makes several in a row.
                Some(since) if partition.leader.is_none() && self.asked_at.is_none_or(|at| at <= since) => {
                    Duration::ZERO
                }
                Some(_) => options.error_back_off,
                None => options.refresh_every,
            };
            let for_watching = (!matches!(state.watched, Watched::Nothing)).then_some(options.refresh_every);
            let pause = unfinished().map(pause).chain(for_watching).min();
            match pause.map(|pause| pause.saturating_sub(self.asked_at.map_or(pause, |at| at.elapsed()))) {
                Some(Duration::ZERO) => {
                    let read = unfinished().map(|partition| partition.topic.clone());
                    return Some(match &state.watched {
                        Watched::Nothing => Some(read.collect()),
                        Watched::Named(names) => Some(names.iter().cloned().map(StrBytes::from).chain(read).collect()),
                        Watched::All => None,
                    });
                }
                left => _ = self.shared.needs_leaders.wait_for(&mut state, left.unwrap_or(options.refresh_every)),
            }
        }
        None
    }

    /// The bootstrap servers are for the start, and for when the known brokers fail.
    fn choose_broker(&self) -> Option<Address> {
        let turn = self.answers / QUESTIONS_IN_A_TURN % self.brokers.len().max(1);
        let (had_their_turn, next) = self.brokers.split_at(turn);
        let all = next.iter().chain(had_their_turn).chain(&self.shared.dialer.bootstrap);
        all.cycle().nth(self.failures as usize).cloned()
    }

    fn ask(&mut self, names: Option<BTreeSet<StrBytes>>) -> Result<(MetadataResponse, i16)> {
        let address = self.choose_broker().context("--brokers names no broker")?;
        let dialer = &self.shared.dialer;
        // A frozen broker must not hide a new leader for long, but a large cluster may be slow to answer.
        let timeout = (REQUEST_TIMEOUT * (1 + self.failures / 4)).min(dialer.options.request_timeout);
        let topic = |name: StrBytes| MetadataRequestTopic::default().with_name(Some(TopicName(name)));
        let request = MetadataRequest::default().with_topics(names.map(|names| names.into_iter().map(topic).collect()));
        let answer = dialer.reuse(&mut self.connection, &address, timeout).and_then(|connection| {
            let version = connection.version_of::<MetadataRequest>(WITHOUT_CREATION..=NEWEST_VERSION)?;
            Ok((connection.call(&request.with_allow_auto_topic_creation(false), version, timeout)?, version))
        });
        answer.with_context(|| format!("cannot ask {address} for leaders"))
    }

    fn on_failure(&mut self, error: &anyhow::Error) {
        self.connection = None;
        self.failures += 1;
        self.shared.wait_after_failure(error, self.failures);
    }

    fn take_answer(&mut self, response: &MetadataResponse, version: i16, asked_at: Instant) {
        let state = &mut *self.shared.state.lock();
        self.brokers.clear();
        for broker in &response.brokers {
            let address = Address { host: broker.host.trim_matches(['[', ']']).into(), port: broker.port as u16 };
            state.addresses.insert(broker.node_id.0, address.clone());
            self.brokers.push(address);
        }
        self.brokers.sort();
        let topics: HashMap<&str, &MetadataResponseTopic> =
            response.topics.iter().filter_map(|topic| Some((topic.name.as_ref()?.as_str(), topic))).collect();
        // One that was subscribed to meanwhile may be of a newer topic than this answer knows.
        let was_asked_for = |partition: &&mut Partition| {
            partition.leader.is_some() || partition.needs_leader_since.is_none_or(|since| since <= asked_at)
        };
        for partition in state.partitions.values_mut().filter(was_asked_for) {
            if let Some(topic) = topics.get(partition.topic.as_str()) {
                update(partition, topic, version);
            }
        }
        let leaders: BTreeSet<_> =
            state.partitions.values().filter_map(|partition| partition.leader).map(|one| one.broker).collect();
        for leader in leaders {
            broker::serve(&self.shared, state, leader);
        }
        state.topics = Some(Arc::new(list_of(&topics, asked_at)));
        self.shared.may_fetch.notify_all();
    }
}

fn update(partition: &mut Partition, topic: &MetadataResponseTopic, version: i16) {
    let id = id_of(topic);
    match check(topic.error_code) {
        Err(ResponseError::TopicAuthorizationFailed) => return partition.fail(Fault::Denied),
        Err(_) => return,
        Ok(()) if id == TopicId::default() => {}
        Ok(()) if [TopicId::default(), id].contains(&partition.topic_id) => partition.topic_id = id,
        Ok(()) => return partition.fail(Fault::OutOfRange),
    }
    // Brokers list partitions in any order, but mostly in this one.
    let in_place = topic.partitions.get(partition.number as usize).into_iter();
    let found = in_place.chain(&topic.partitions).find(|one| one.partition_index == partition.number);
    let Some(found) = found.filter(|found| found.leader_id.0 >= 0) else { return };
    let epoch = if version >= WITH_RELIABLE_EPOCHS { found.leader_epoch } else { -1 };
    // Without an id, a smaller epoch may as well be that of a topic which was made again.
    if id != TopicId::default() && partition.leader.is_some_and(|known| epoch < known.epoch) {
        return;
    }
    partition.leader = Some(Leader { broker: found.leader_id.0, epoch });
    partition.needs_leader_since = None;
    // A replica that has fallen behind would make the partition seem quiet.
    partition.replica.take_if(|(replica, _)| !found.isr_nodes.contains(&(*replica).into()));
}

fn list_of(topics: &HashMap<&str, &MetadataResponseTopic>, asked_at: Instant) -> TopicList {
    let mut list = TopicList { asked_at, topics: BTreeMap::new(), uncertain: BTreeSet::new() };
    for (&name, topic) in topics {
        match check(topic.error_code) {
            Ok(()) if !topic.partitions.is_empty() => {
                _ = list.topics.insert(name.into(), (id_of(topic), topic.partitions.len()))
            }
            Ok(()) | Err(ResponseError::UnknownTopicOrPartition) => {}
            Err(_) => _ = list.uncertain.insert(name.into()),
        }
    }
    list
}
