//! Admin calls that the rdkafka crate lacks, or whose answers it cuts short.
//!
//! The invariant: all that is made here is destroyed here, after the answer has been copied out of it.
#![allow(unsafe_code)]

use crate::client::{Logger, REQUEST_TIMEOUT};
use inphase_core::checkpoint::TopicId;
use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use std::ffi::{CStr, CString, c_char};
use std::ptr;
use sys::rd_kafka_AclOperation_t as Operation;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Right {
    Read,
    Write,
}

pub struct TopicDescription {
    /// Only this shows that a topic was deleted and made again. It is zero before Kafka 2.8.
    pub id: TopicId,
    /// The rights that this user is known to lack.
    pub denied: Vec<Right>,
}

pub struct Member {
    pub client_id: String,
    /// The topic of each partition that it has.
    pub topics: Vec<String>,
}

pub struct GroupOffset {
    pub topic: String,
    pub metadata: String,
}

/// A broker's answer to a request that changes one topic.
pub struct TopicAnswer {
    pub code: RDKafkaErrorCode,
    /// The broker's own words, which alone say what a policy forbids.
    pub message: String,
}

/// Learns which broker is the controller, by asking about a topic. A failure shows in the request that follows.
///
/// librdkafka sends most admin requests to the controller that it last heard of. If that broker is gone, it waits for it,
/// and does not ask again for five minutes.
pub fn refresh_controller(client: &Client<Logger>, topic: &str) {
    _ = client.fetch_metadata(Some(topic), REQUEST_TIMEOUT);
}

/// Sends one request and waits for its answer. `read` is given the answer, which lives until `read` returns.
fn ask<T>(
    client: &Client<Logger>,
    send: impl FnOnce(*mut sys::rd_kafka_AdminOptions_t, *mut sys::rd_kafka_queue_t),
    read: impl FnOnce(*mut sys::rd_kafka_event_t) -> Result<T, RDKafkaErrorCode>,
) -> KafkaResult<T> {
    // SAFETY: the client is alive, the options and the queue are ours, and the event is null or ours.
    unsafe {
        let options =
            sys::rd_kafka_AdminOptions_new(client.native_ptr(), sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY);
        let queue = sys::rd_kafka_queue_new(client.native_ptr());
        send(options, queue);
        sys::rd_kafka_AdminOptions_destroy(options);
        let event = sys::rd_kafka_queue_poll(queue, REQUEST_TIMEOUT.as_millis() as i32);
        let answer = match (!event.is_null()).then(|| sys::rd_kafka_event_error(event).into()) {
            None => Err(RDKafkaErrorCode::OperationTimedOut),
            Some(RDKafkaErrorCode::NoError) => read(event),
            Some(code) => Err(code),
        };
        sys::rd_kafka_event_destroy(event);
        sys::rd_kafka_queue_destroy(queue);
        answer.map_err(KafkaError::MetadataFetch)
    }
}

/// # Safety
/// The error must be null or alive.
unsafe fn check(error: *const sys::rd_kafka_error_t) -> Result<(), RDKafkaErrorCode> {
    // SAFETY: as the caller promises.
    if error.is_null() { Ok(()) } else { Err(unsafe { sys::rd_kafka_error_code(error) }.into()) }
}

/// # Safety
/// Unless it is null, `start` must point to `count` items that stay as they are for `'a`.
unsafe fn items<'a, T>(start: *const T, count: usize) -> &'a [T] {
    // SAFETY: as the caller promises.
    if start.is_null() { &[] } else { unsafe { std::slice::from_raw_parts(start, count) } }
}

/// # Safety
/// The string must be null, or alive and end in a NUL.
unsafe fn text(string: *const c_char) -> String {
    // SAFETY: as the caller promises.
    if string.is_null() { String::new() } else { unsafe { CStr::from_ptr(string) }.to_string_lossy().into() }
}

/// # Safety
/// The list must be null, or alive for `'a`.
unsafe fn partitions<'a>(list: *const sys::rd_kafka_topic_partition_list_t) -> &'a [sys::rd_kafka_topic_partition_t] {
    // SAFETY: as the caller promises. A list has `cnt` elements.
    unsafe { list.as_ref().map_or(&[], |list| items(list.elems, list.cnt as usize)) }
}

/// `with_rights` has the broker go through its ACLs, which is too costly for a question that is asked often.
pub fn topic(client: &Client<Logger>, topic: &str, with_rights: bool) -> KafkaResult<TopicDescription> {
    let name = CString::new(topic)?;
    // SAFETY: the collection copies the name, and the request copies the collection and the options.
    let send = |options, queue| unsafe {
        sys::rd_kafka_error_destroy(sys::rd_kafka_AdminOptions_set_include_authorized_operations(
            options,
            with_rights.into(),
        ));
        let topics = sys::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
        sys::rd_kafka_DescribeTopics(client.native_ptr(), topics, options, queue);
        sys::rd_kafka_TopicCollection_destroy(topics);
    };
    // SAFETY: the event answers that request, and each pointer points into it.
    let read = |event| unsafe {
        let mut count = 0;
        let result = sys::rd_kafka_event_DescribeTopics_result(event);
        let topics = sys::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
        let &topic = items(topics, count).first().ok_or(RDKafkaErrorCode::UnknownTopicOrPartition)?;
        check(sys::rd_kafka_TopicDescription_error(topic))?;
        let id = sys::rd_kafka_TopicDescription_topic_id(topic);
        let allowed = sys::rd_kafka_TopicDescription_authorized_operations(topic, &raw mut count);
        Ok(TopicDescription {
            id: [sys::rd_kafka_Uuid_most_significant_bits(id), sys::rd_kafka_Uuid_least_significant_bits(id)],
            denied: denied_rights(items(allowed, count)),
        })
    };
    ask(client, send, read).inspect_err(|_| refresh_controller(client, topic))
}

fn denied_rights(allowed: &[Operation]) -> Vec<Right> {
    // The topic has just been described. So a list without that right is from a service that does not fill it in.
    if !allowed.contains(&Operation::RD_KAFKA_ACL_OPERATION_DESCRIBE) {
        return Vec::new();
    }
    let rights = [
        (Right::Read, Operation::RD_KAFKA_ACL_OPERATION_READ),
        (Right::Write, Operation::RD_KAFKA_ACL_OPERATION_WRITE),
    ];
    rights.into_iter().filter(|(_, operation)| !allowed.contains(operation)).map(|(right, _)| right).collect()
}

/// The members of a consumer group, under either protocol. A group that does not exist has none.
pub fn members(client: &Client<Logger>, group: &str) -> KafkaResult<Vec<Member>> {
    let name = CString::new(group)?;
    // SAFETY: the request copies the name and the options.
    let send = |options: *mut _, queue| unsafe {
        sys::rd_kafka_DescribeConsumerGroups(client.native_ptr(), [name.as_ptr()].as_mut_ptr(), 1, options, queue);
    };
    // SAFETY: the event answers that request, and each pointer points into it.
    let read = |event| unsafe {
        let mut count = 0;
        let result = sys::rd_kafka_event_DescribeConsumerGroups_result(event);
        let groups = sys::rd_kafka_DescribeConsumerGroups_result_groups(result, &raw mut count);
        let &group = items(groups, count).first().ok_or(RDKafkaErrorCode::CoordinatorNotAvailable)?;
        match check(sys::rd_kafka_ConsumerGroupDescription_error(group)) {
            Err(RDKafkaErrorCode::GroupIdNotFound) => return Ok(Vec::new()),
            checked => checked?,
        }
        let member = |index: usize| {
            let member = sys::rd_kafka_ConsumerGroupDescription_member(group, index);
            let assigned =
                sys::rd_kafka_MemberAssignment_partitions(sys::rd_kafka_MemberDescription_assignment(member));
            Member {
                client_id: text(sys::rd_kafka_MemberDescription_client_id(member)),
                topics: partitions(assigned).iter().map(|partition| text(partition.topic)).collect(),
            }
        };
        Ok((0..sys::rd_kafka_ConsumerGroupDescription_member_count(group)).map(member).collect())
    };
    ask(client, send, read)
}

/// All that a group has committed, in the topics that this user may describe.
///
/// The client must have a `group.id`, of any group. Without one, librdkafka 2.16 crashes if the coordinator has moved.
pub fn group_offsets(client: &Client<Logger>, group: &str) -> KafkaResult<Vec<GroupOffset>> {
    let name = CString::new(group)?;
    // SAFETY: the question copies the name, and the request copies the question and the options.
    let send = |options: *mut _, queue| unsafe {
        let mut question = sys::rd_kafka_ListConsumerGroupOffsets_new(name.as_ptr(), ptr::null());
        sys::rd_kafka_ListConsumerGroupOffsets(client.native_ptr(), &raw mut question, 1, options, queue);
        sys::rd_kafka_ListConsumerGroupOffsets_destroy(question);
    };
    // SAFETY: the event answers that request, and each pointer points into it.
    let read = |event| unsafe {
        let mut count = 0;
        let result = sys::rd_kafka_event_ListConsumerGroupOffsets_result(event);
        let groups = sys::rd_kafka_ListConsumerGroupOffsets_result_groups(result, &raw mut count);
        let &group = items(groups, count).first().ok_or(RDKafkaErrorCode::CoordinatorNotAvailable)?;
        check(sys::rd_kafka_group_result_error(group))?;
        let committed = partitions(sys::rd_kafka_group_result_partitions(group)).iter().filter(|one| one.offset >= 0);
        let offset = |one: &sys::rd_kafka_topic_partition_t| GroupOffset {
            topic: text(one.topic),
            metadata: String::from_utf8_lossy(items(one.metadata.cast::<u8>(), one.metadata_size)).into(),
        };
        Ok(committed.map(offset).collect())
    };
    match ask(client, send, read) {
        Err(KafkaError::MetadataFetch(RDKafkaErrorCode::GroupIdNotFound)) => Ok(Vec::new()),
        answer => answer,
    }
}

/// # Safety
/// `results` must point to `count` results that are alive.
unsafe fn topic_answer(
    results: *const *const sys::rd_kafka_topic_result_t,
    count: usize,
) -> Result<TopicAnswer, RDKafkaErrorCode> {
    // SAFETY: as the caller promises.
    unsafe {
        let &result = items(results, count).first().ok_or(RDKafkaErrorCode::BadMessage)?;
        let code = sys::rd_kafka_topic_result_error(result).into();
        Ok(TopicAnswer { code, message: text(sys::rd_kafka_topic_result_error_string(result)) })
    }
}

/// `partitions` and `replicas` may be -1, for the broker's defaults.
pub fn create_topic(
    client: &Client<Logger>,
    topic: &str,
    partitions: i32,
    replicas: i32,
    config: &[(&str, &str)],
) -> KafkaResult<TopicAnswer> {
    let name = CString::new(topic)?;
    let config = config.iter().map(|&(name, value)| Ok((CString::new(name)?, CString::new(value)?)));
    let config: Vec<(CString, CString)> = config.collect::<KafkaResult<_>>()?;
    // SAFETY: the call copies the name. With no room for an error's text, it writes none.
    let mut new = unsafe { sys::rd_kafka_NewTopic_new(name.as_ptr(), partitions, replicas, ptr::null_mut(), 0) };
    if new.is_null() {
        let message = "librdkafka takes no such number of partitions or replicas".into();
        return Ok(TopicAnswer { code: RDKafkaErrorCode::InvalidRequest, message });
    }
    // SAFETY: the topic is ours and copies each setting. The request copies the topic and the options.
    let send = |options: *mut _, queue| unsafe {
        for (name, value) in &config {
            sys::rd_kafka_NewTopic_set_config(new, name.as_ptr(), value.as_ptr());
        }
        sys::rd_kafka_CreateTopics(client.native_ptr(), &raw mut new, 1, options, queue);
        sys::rd_kafka_NewTopic_destroy(new);
    };
    // SAFETY: the event answers that request, and each pointer points into it.
    let read = |event| unsafe {
        let mut count = 0;
        let result = sys::rd_kafka_event_CreateTopics_result(event);
        let results = sys::rd_kafka_CreateTopics_result_topics(result, &raw mut count);
        topic_answer(results, count)
    };
    ask(client, send, read)
}

/// Adds partitions to a topic until it has `partitions`.
pub fn grow_topic(client: &Client<Logger>, topic: &str, partitions: usize) -> KafkaResult<TopicAnswer> {
    let name = CString::new(topic)?;
    // SAFETY: the call copies the name. With no room for an error's text, it writes none.
    let mut new = unsafe { sys::rd_kafka_NewPartitions_new(name.as_ptr(), partitions, ptr::null_mut(), 0) };
    if new.is_null() {
        return Err(KafkaError::AdminOp(RDKafkaErrorCode::InvalidPartitions));
    }
    // SAFETY: the change is ours, and the request copies it and the options.
    let send = |options: *mut _, queue| unsafe {
        sys::rd_kafka_CreatePartitions(client.native_ptr(), &raw mut new, 1, options, queue);
        sys::rd_kafka_NewPartitions_destroy(new);
    };
    // SAFETY: the event answers that request, and each pointer points into it.
    let read = |event| unsafe {
        let mut count = 0;
        let result = sys::rd_kafka_event_CreatePartitions_result(event);
        let results = sys::rd_kafka_CreatePartitions_result_topics(result, &raw mut count);
        topic_answer(results, count)
    };
    ask(client, send, read)
}
