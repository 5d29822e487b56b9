//! Two questions that rdkafka has no safe call for: a topic's id, which alone shows that it was deleted and made
//! again, and a group's members under either protocol.
//!
//! The invariant: all that is made here is destroyed here, after the answer has been copied out of it.
#![allow(unsafe_code)]

use super::client::{Logger, REQUEST_TIMEOUT};
use crate::state::TopicId;
use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use std::ffi::CString;

/// `read` is given the answer, which lives until it returns, unless the request as a whole failed.
fn ask<T>(
    client: &Client<Logger>,
    send: impl FnOnce(*mut sys::rd_kafka_queue_t),
    read: impl FnOnce(*mut sys::rd_kafka_event_t) -> Result<T, RDKafkaErrorCode>,
) -> KafkaResult<T> {
    // SAFETY: the client is alive, the queue is ours, and the event is null or ours.
    unsafe {
        let queue = sys::rd_kafka_queue_new(client.native_ptr());
        send(queue);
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

pub fn topic_id(client: &Client<Logger>, topic: &str) -> KafkaResult<TopicId> {
    let name = CString::new(topic)?;
    // SAFETY: the collection copies the name, and the request copies the collection.
    let send = |queue| unsafe {
        let topics = sys::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
        sys::rd_kafka_DescribeTopics(client.native_ptr(), topics, std::ptr::null(), queue);
        sys::rd_kafka_TopicCollection_destroy(topics);
    };
    // SAFETY: the event answers that request, and each pointer points into it.
    let read = |event| unsafe {
        let mut count = 0;
        let topics = sys::rd_kafka_DescribeTopics_result_topics(
            sys::rd_kafka_event_DescribeTopics_result(event),
            &raw mut count,
        );
        let topic = (count == 1).then(|| *topics).ok_or(RDKafkaErrorCode::UnknownTopicOrPartition)?;
        check(sys::rd_kafka_TopicDescription_error(topic))?;
        let id = sys::rd_kafka_TopicDescription_topic_id(topic);
        Ok([sys::rd_kafka_Uuid_most_significant_bits(id), sys::rd_kafka_Uuid_least_significant_bits(id)])
    };
    ask(client, send, read)
}

pub fn member_count(client: &Client<Logger>, group: &str) -> KafkaResult<usize> {
    let name = CString::new(group)?;
    // SAFETY: the request copies the name.
    let send = |queue| unsafe {
        sys::rd_kafka_DescribeConsumerGroups(
            client.native_ptr(),
            [name.as_ptr()].as_mut_ptr(),
            1,
            std::ptr::null(),
            queue,
        );
    };
    // SAFETY: the event answers that request, and each pointer points into it.
    let read = |event| unsafe {
        let (result, mut count) = (sys::rd_kafka_event_DescribeConsumerGroups_result(event), 0);
        let groups = sys::rd_kafka_DescribeConsumerGroups_result_groups(result, &raw mut count);
        let group = (count == 1).then(|| *groups).ok_or(RDKafkaErrorCode::CoordinatorNotAvailable)?;
        match check(sys::rd_kafka_ConsumerGroupDescription_error(group)) {
            Err(RDKafkaErrorCode::GroupIdNotFound) => Ok(0),
            checked => checked.map(|()| sys::rd_kafka_ConsumerGroupDescription_member_count(group)),
        }
    };
    ask(client, send, read)
}
