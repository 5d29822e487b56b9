//! Membership of the consumer group. It subscribes to a topic only to be given tasks, one for each partition.

use super::client::{Logger, REQUEST_TIMEOUT, code_of, explained, is_permanent, poll_past_logs};
use super::cluster::TopicPartition;
use super::connection::Connection;
use super::settings::Settings;
use anyhow::{Result, bail};
use parking_lot::Mutex;
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext, ConsumerGroupMetadata, Rebalance};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{ClientContext, TopicPartitionList};
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

/// An unbroken time of owning one task. State from one must never be committed in another, since someone
/// else may have moved it on in between.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tenure(u64);

#[derive(Default)]
struct Holdings {
    tenures: BTreeMap<TopicPartition, Tenure>,
    tenures_ever: u64,
    /// Whether the group has told this member what its share is, even if that is nothing.
    is_settled: bool,
}

struct Context {
    logger: Logger,
    holdings: Mutex<Holdings>,
}

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.logger.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.logger.error(error, reason);
    }
}

impl ConsumerContext for Context {
    fn post_rebalance(&self, consumer: &BaseConsumer<Self>, rebalance: &Rebalance<'_>) {
        let holdings = &mut *self.holdings.lock();
        let names = |list: &TopicPartitionList| -> Vec<TopicPartition> {
            list.elements().iter().map(|element| (element.topic().into(), element.partition())).collect()
        };
        match rebalance {
            Rebalance::Assign(partitions) => {
                // Failing to pause only costs fetches whose records are ignored.
                _ = consumer.pause(partitions);
                for partition in names(partitions) {
                    holdings.tenures_ever += 1;
                    holdings.tenures.insert(partition, Tenure(holdings.tenures_ever));
                }
                holdings.is_settled = true;
            }
            Rebalance::Revoke(partitions) => {
                for partition in names(partitions) {
                    holdings.tenures.remove(&partition);
                    holdings.is_settled = false;
                }
            }
            Rebalance::Error(_) => (holdings.tenures, holdings.is_settled) = Default::default(),
        }
    }
}

/// Dropping it leaves the group.
pub struct Group {
    consumer: Connection<BaseConsumer<Context>>,
    name: String,
}

impl Group {
    pub fn new(settings: &Settings, logger: &Logger, instance_id: Option<&str>) -> Result<Self> {
        let context = Context { logger: logger.clone(), holdings: Mutex::default() };
        let consumer = Connection::open(settings, &settings.member(instance_id), context)?;
        Ok(Self { consumer, name: settings.group.clone() })
    }

    /// The first call joins the group.
    pub fn subscribe(&self, topics: &[&str]) -> Result<()> {
        let now = self.consumer.subscription()?;
        if now.count() != topics.len() || now.elements().iter().any(|element| !topics.contains(&element.topic())) {
            self.consumer.subscribe(topics)?;
        }
        Ok(())
    }

    /// Tenures begin and end only in here.
    pub fn poll(&self) -> Result<()> {
        // Each poll serves one event, and does not tell whether there was one.
        for _ in 0..4 {
            if let Some(error) = poll_past_logs(&self.consumer)
                && code_of(&error).is_some_and(is_permanent)
                && self.consumer.client().fatal_error().is_none()
            {
                bail!("cannot be a member of the group `{}`: {}", self.name, explained(&error));
            }
        }
        match self.consumer.client().fatal_error() {
            None | Some((RDKafkaErrorCode::UnreleasedInstanceId, _)) => Ok(()),
            Some((RDKafkaErrorCode::FencedInstanceId, _)) => {
                bail!("another instance of the group `{}` has the same --instance-id", self.name)
            }
            Some((_, reason)) => bail!("cannot stay in the group `{}`: {reason}", self.name),
        }
    }

    /// Under the consumer protocol, a member keeps its instance id until its session ends, even after a crash.
    pub fn is_shut_out(&self) -> bool {
        matches!(self.consumer.client().fatal_error(), Some((RDKafkaErrorCode::UnreleasedInstanceId, _)))
    }

    pub fn is_settled(&self) -> bool {
        self.consumer.context().holdings.lock().is_settled
    }

    /// Those among the first `tasks` partitions of the topic that this member has.
    pub fn tenures(&self, topic: &str, tasks: usize) -> BTreeMap<usize, Tenure> {
        let holdings = self.consumer.context().holdings.lock();
        let held = holdings.tenures.range((topic.into(), 0)..(topic.into(), tasks as i32));
        held.map(|((_, number), tenure)| (*number as usize, *tenure)).collect()
    }

    pub fn holds(&self, tenures: &[Tenure]) -> bool {
        let holdings = self.consumer.context().holdings.lock();
        tenures.iter().all(|tenure| holdings.tenures.values().any(|held| held == tenure))
    }

    /// What lets the broker refuse a transaction from an instance that has lost a task. It is taken in one
    /// step with the check, with no `poll` between, or a later membership could vouch for an earlier tenure.
    pub fn proof_of(&self, tenures: &[Tenure]) -> Option<ConsumerGroupMetadata> {
        // In this order: after a loss the metadata is blank, and a broker accepts blank metadata unchecked.
        let metadata = self.consumer.group_metadata()?;
        (!self.consumer.assignment_lost() && self.holds(tenures)).then_some(metadata)
    }
}

impl Drop for Group {
    /// Merely closed, librdkafka does not leave for a member that has no partition or has an instance id, and the
    /// others would wait for its session to time out.
    fn drop(&mut self) {
        if self.is_shut_out() {
            return;
        }
        self.consumer.unsubscribe();
        // That is put off while a rebalance goes on, and the request is sent only after the tasks are given back.
        let (deadline, mut calm_since) = (Instant::now() + REQUEST_TIMEOUT, Instant::now());
        while calm_since.elapsed() < Duration::from_millis(100) && Instant::now() < deadline {
            _ = self.consumer.poll(Duration::from_millis(10));
            let has_tasks = !self.consumer.context().holdings.lock().tenures.is_empty();
            if has_tasks || self.consumer.subscription().is_ok_and(|topics| topics.count() > 0) {
                calm_since = Instant::now();
            }
        }
    }
}
