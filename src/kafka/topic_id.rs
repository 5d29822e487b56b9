//! A topic's id, which alone shows that it was deleted and made again. rdkafka has no safe call for it.
//!
//! The invariant: all that is made here is destroyed here, after the id has been copied out of it.

#![allow(unsafe_code)]

use super::client::{Logger, REQUEST_TIMEOUT};
use crate::state::TopicId;
use rdkafka::bindings as sys;
use rdkafka::client::Client;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode};
use std::ffi::CString;

pub fn topic_id(client: &Client<Logger>, topic: &str) -> KafkaResult<TopicId> {
    let name = CString::new(topic)?;
    // SAFETY: the client is alive, the collection copies the name, and the event is null or ours.
    let id = unsafe {
        let topics = sys::rd_kafka_TopicCollection_of_topic_names([name.as_ptr()].as_mut_ptr(), 1);
        let queue = sys::rd_kafka_queue_new(client.native_ptr());
        sys::rd_kafka_DescribeTopics(client.native_ptr(), topics, std::ptr::null(), queue);
        let event = sys::rd_kafka_queue_poll(queue, REQUEST_TIMEOUT.as_millis() as i32);
        let id = if event.is_null() { None } else { described_id(event) };
        sys::rd_kafka_event_destroy(event);
        sys::rd_kafka_queue_destroy(queue);
        sys::rd_kafka_TopicCollection_destroy(topics);
        id
    };
    id.ok_or(KafkaError::MetadataFetch(RDKafkaErrorCode::UnknownTopicOrPartition))
}

/// # Safety
/// The event must be alive.
unsafe fn described_id(event: *mut sys::rd_kafka_event_t) -> Option<TopicId> {
    // SAFETY: each pointer points into the event, and is checked before it is followed.
    unsafe {
        let (result, mut count) = (sys::rd_kafka_event_DescribeTopics_result(event), 0);
        if result.is_null() || RDKafkaErrorCode::from(sys::rd_kafka_event_error(event)) != RDKafkaErrorCode::NoError {
            return None;
        }
        let topics = sys::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
        let topic =
            (count == 1).then(|| *topics).filter(|&topic| sys::rd_kafka_TopicDescription_error(topic).is_null())?;
        let id = sys::rd_kafka_TopicDescription_topic_id(topic);
        Some([sys::rd_kafka_Uuid_most_significant_bits(id), sys::rd_kafka_Uuid_least_significant_bits(id)])
    }
}
