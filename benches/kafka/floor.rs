//! A consumer that only discards records, by librdkafka's cheapest call: what any program on it must pay.

#![allow(unsafe_code)]

use crate::workload::PARTITIONS;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList, bindings};
use std::time::{Duration, Instant};

/// Like the peers, it prints how many it has read until it is killed.
pub fn consume(brokers: &str, topics: &[String]) -> ! {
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
    for topic in topics {
        (0..PARTITIONS).for_each(|partition| all.add_partition_offset(topic, partition, Offset::Beginning).unwrap());
    }
    consumer.assign(&all).unwrap();
    let (mut batch, mut read, mut told_at) = ([std::ptr::null_mut(); 2048], 0, Instant::now());
    // SAFETY: the consumer is never dropped, and each message that a call returns is destroyed once.
    unsafe {
        let queue = bindings::rd_kafka_queue_get_consumer(consumer.client().native_ptr());
        loop {
            let count =
                bindings::rd_kafka_consume_batch_queue(queue, 100, batch.as_mut_ptr(), batch.len()).max(0) as usize;
            batch[..count].iter().for_each(|&message| bindings::rd_kafka_message_destroy(message));
            read += count;
            if told_at.elapsed() > Duration::from_millis(20) {
                println!("{read}");
                told_at = Instant::now();
            }
        }
    }
}
