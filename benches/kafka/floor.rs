//! Consumers that only discard records: what any program on librdkafka must pay.

#![allow(unsafe_code)]

use crate::fan_in::{PARTITIONS, TOPICS};
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList, bindings};
use std::time::Duration;

/// `how` is `poll` or `batch`.
pub fn consume(how: &str, brokers: &str, records: usize) {
    let consumer: BaseConsumer = ClientConfig::new()
        .set("bootstrap.servers", brokers)
        .set("group.id", "floor")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("fetch.queue.backoff.ms", "10")
        .set("fetch.wait.max.ms", "10")
        .create()
        .unwrap();
    let mut all = TopicPartitionList::new();
    for topic in TOPICS {
        (0..PARTITIONS).for_each(|partition| all.add_partition_offset(topic, partition, Offset::Beginning).unwrap());
    }
    consumer.assign(&all).unwrap();
    let mut read = 0;
    if how == "poll" {
        while read < records {
            read += consumer.poll(Duration::from_millis(100)).map(Result::unwrap).iter().count();
        }
        return;
    }
    let mut batch = [std::ptr::null_mut(); 2048];
    // SAFETY: the consumer outlives the queue, and each message that a call returns is destroyed once.
    unsafe {
        let queue = bindings::rd_kafka_queue_get_consumer(consumer.client().native_ptr());
        while read < records {
            let count =
                bindings::rd_kafka_consume_batch_queue(queue, 100, batch.as_mut_ptr(), batch.len()).max(0) as usize;
            batch[..count].iter().for_each(|&message| bindings::rd_kafka_message_destroy(message));
            read += count;
        }
        bindings::rd_kafka_queue_destroy(queue);
    }
}
