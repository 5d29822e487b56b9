//! Tells inphase's own topics and groups from other people's.
//!
//! The names of the internal topics follow from the group's, and a topology's `name` can be anything. So a name proves
//! nothing, and this module looks at what a topic or a group holds before anything writes to it or deletes it.
//!
//! - A topic is ours if its first record is one that inphase writes there. An empty topic is nobody's.
//! - A group is ours if its state topic is. Without state, as after an interrupted start or a deleted state topic,
//!   every offset must carry `OFFSET_MARK` and the members must be inphase's.

use super::describe::{self, Member, Right};
use crate::client::{Connection, Logger, retry};
use crate::context::Context;
use crate::fetch::{Fault, Fetcher, Purpose, unreadable};
use crate::settings::Settings;
use crate::transactions::REASON_HEADER;
use inphase_core::checkpoint::StateRecord;
use inphase_core::data::Offset;
use inphase_core::format::{OwnedRecord, RawRecords};
use inphase_core::instance::topics::TopicPartition;
use inphase_core::instance::{OFFSET_MARK, Refusal, RunError};
use rdkafka::Offset as Position;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use std::time::{Duration, Instant};

/// How long members may be without partitions, as in a rebalance, before they are taken for strangers.
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(15);
const USE_ANOTHER_GROUP: &str = "Nothing was changed. Give inphase a group of its own, with --group or another `name`";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Owner {
    /// The topic is empty or missing.
    Nobody,
    Inphase,
    Stranger,
}

/// Refuses a group or a state topic that belongs to another application. Returns the owner of the state topic.
pub fn claim_group(context: &Context<'_>) -> Result<Owner, RunError> {
    let owner = claim_topic(context, &context.settings.state_topic())?;
    if owner == Owner::Nobody {
        refuse_foreign_offsets(context)?;
        refuse_foreign_members(context)?;
    }
    Ok(owner)
}

/// Refuses a state or exchange topic that belongs to another application.
pub fn claim_topic(context: &Context<'_>, topic: &str) -> Result<Owner, RunError> {
    match first_owner(context, topic, is_state)? {
        Owner::Stranger => Err(foreign_topic(context.settings, topic)),
        owner => Ok(owner),
    }
}

/// Refuses a topic of dead letters that belongs to another application.
pub fn claim_dead_letters(context: &Context<'_>) -> Result<(), RunError> {
    let topic = context.settings.dead_letter_topic();
    // A user who names the topic in a sink, or grants only Write on it, has chosen it for inphase.
    let is_chosen = context.plan.topology.sinks.iter().any(|sink| sink.topic == topic)
        || context.cluster.is_denied(&topic, Right::Read, context.stop)?;
    if !is_chosen && first_owner(context, &topic, is_dead_letter)? == Owner::Stranger {
        return Err(foreign_topic(context.settings, &topic));
    }
    Ok(())
}

/// Whether no partition of a state or exchange topic begins with another application's record.
pub fn may_delete(context: &Context<'_>, topic: &str) -> Result<bool, RunError> {
    Ok(scan_first_records(context, topic, |record| (!is_state(record)).then_some(()))?.is_none())
}

pub fn foreign_topic(settings: &Settings, topic: &str) -> RunError {
    let group = &settings.group;
    Refusal(format!(
        "the group `{group}` would use the topic `{topic}`, which holds records that inphase did not write. \
         {USE_ANOTHER_GROUP}"
    ))
    .into()
}

fn foreign_group(settings: &Settings, evidence: &str) -> RunError {
    let group = &settings.group;
    Refusal(format!(
        "the group `{group}` belongs to another application: it has no state of inphase's, and {evidence}. \
         {USE_ANOTHER_GROUP}"
    ))
    .into()
}

fn is_state(record: &OwnedRecord) -> bool {
    record.payload.as_deref().is_some_and(StateRecord::has_magic)
}

fn is_dead_letter(record: &OwnedRecord) -> bool {
    record.headers.iter().any(|(name, _)| name == REASON_HEADER)
}

/// Goes by the first partition that has a record, so that a start does not have to read a thousand.
fn first_owner(context: &Context<'_>, topic: &str, is_ours: fn(&OwnedRecord) -> bool) -> Result<Owner, RunError> {
    let owner = |record: &OwnedRecord| Some(if is_ours(record) { Owner::Inphase } else { Owner::Stranger });
    Ok(scan_first_records(context, topic, owner)?.unwrap_or(Owner::Nobody))
}

fn refuse_foreign_offsets(Context { settings, logger, stop, .. }: &Context<'_>) -> Result<(), RunError> {
    let consumer: Connection<BaseConsumer<Logger>> = Connection::open(settings, &settings.onlooker(), logger.clone())?;
    let offsets = retry(stop, format_args!("read the offsets of `{}`", settings.group), || {
        describe::group_offsets(consumer.client(), &settings.group)
    })?;
    // An offset in the state topic holds an address in place of the mark. It is never committed without others.
    let has_mark = offsets.iter().any(|offset| offset.metadata == OFFSET_MARK);
    let foreign = offsets
        .iter()
        .find(|offset| offset.metadata != OFFSET_MARK && !(has_mark && offset.topic == settings.state_topic()));
    match foreign {
        Some(offset) => Err(foreign_group(settings, &format!("it has offsets in `{}`", offset.topic))),
        None => Ok(()),
    }
}

fn refuse_foreign_members(context: &Context<'_>) -> Result<(), RunError> {
    let Context { settings, cluster, stop, .. } = context;
    let began = Instant::now();
    loop {
        let members = retry(stop, format_args!("list the members of `{}`", settings.group), || {
            match cluster.members(&settings.group) {
                // librdkafka's answer for a group of Kafka Connect or of a schema registry.
                Err(KafkaError::MetadataFetch(RDKafkaErrorCode::InvalidArgument)) => Ok(None),
                other => other.map(Some),
            }
        })?;
        let members = members.ok_or_else(|| foreign_group(settings, "it is no consumer group"))?;
        let mut topics = members.iter().flat_map(|member| &member.topics);
        if let Some(topic) = topics.find(|topic| !settings.is_internal_topic(topic)) {
            return Err(foreign_group(settings, &format!("a member reads `{topic}`")));
        }
        // Whoever has partitions now has only inphase's. One without any is known only by its client id.
        let is_ours = |member: &Member| !member.topics.is_empty() || member.client_id == settings.client_id();
        if members.is_empty() || members.iter().any(is_ours) {
            return Ok(());
        }
        if began.elapsed() >= REBALANCE_TIMEOUT {
            return Err(foreign_group(settings, &format!("it has the member {:?}", members[0].client_id)));
        }
        std::thread::sleep(Duration::from_millis(200));
    }
}

/// Reads the first record of each partition in turn, until `decide` has an answer. Aborted records count too.
fn scan_first_records<T>(
    context: &Context<'_>,
    topic: &str,
    decide: impl Fn(&OwnedRecord) -> Option<T>,
) -> Result<Option<T>, RunError> {
    let Context { cluster, stop, .. } = context;
    let filled: Vec<i32> = retry(stop, format_args!("look at the topic `{topic}`"), || {
        let count = cluster.partition_count(topic)?.unwrap_or(0) as i32;
        let partitions: Vec<_> = (0..count).map(|number| (topic.to_string(), number)).collect();
        let begins = cluster.edges(&partitions, Position::Beginning)?;
        let ends = cluster.edges(&partitions, Position::End)?;
        Ok((0..count).filter(|&number| begins[number as usize] < ends[number as usize]).collect())
    })?;
    if filled.is_empty() {
        return Ok(None);
    }
    let fetcher = context.fetcher.another();
    for number in filled {
        if let Some(answer) = first_record(context, &fetcher, &(topic.into(), number))?.as_ref().and_then(&decide) {
            return Ok(Some(answer));
        }
    }
    Ok(None)
}

/// Committed or not. Returns `None` if the partition holds only the markers of transactions.
fn first_record(
    Context { cluster, stop, .. }: &Context<'_>,
    fetcher: &Fetcher,
    partition: &TopicPartition,
) -> Result<Option<OwnedRecord>, RunError> {
    const TRY_FOR: Duration = Duration::from_secs(3);
    // The partition may be trimmed at any moment, and its topic deleted.
    loop {
        let begin = retry(stop, format_args!("look into `{}`", partition.0), || {
            let exists = cluster.partition_count(&partition.0)? > Some(partition.1 as usize);
            exists.then(|| Ok(cluster.edges(std::slice::from_ref(partition), Position::Beginning)?[0])).transpose()
        })?;
        let Some(begin) = begin else { return Ok(None) };
        let mut subscription = fetcher.subscribe(partition, None, begin, Purpose::Peeking)?;
        let mut moved = (begin, Instant::now());
        while moved.1.elapsed() < TRY_FOR {
            stop.check()?;
            match subscription.take(1, Offset::MAX) {
                Ok(records) if records.len() > 0 => return Ok(Some(RawRecords::to_owned(&records, 0))),
                Ok(_) if subscription.is_at_end() => return Ok(None),
                Ok(_) if subscription.position() > moved.0 => moved = (subscription.position(), Instant::now()),
                Ok(_) => std::thread::park_timeout(Duration::from_millis(100)),
                Err(Fault::OutOfRange | Fault::Truncated(_)) => break,
                Err(fault) => return Err(unreadable(partition, &fault).into()),
            }
        }
    }
}
