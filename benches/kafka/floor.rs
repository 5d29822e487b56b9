//! A consumer that only discards records, by librdkafka's cheapest call: what any program on it must pay.

#![allow(unsafe_code)]

use crate::workload::PARTITIONS;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::{ClientConfig, Offset, TopicPartitionList, bindings};
use std::time::{Duration, Instant};

const BATCH_RECORDS: usize = 2048;

/// Like the peers, it prints how many it has read until it is killed. `polls` makes it use rdkafka's safe call instead.
pub fn consume(brokers: &str, topics: &[String], polls: bool) -> ! {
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
    let (mut read, mut told_at) = (0, Instant::now());
    loop {
        read += match polls {
            true => (0..BATCH_RECORDS).map_while(|_| consumer.poll(Duration::from_millis(100))).count(),
            false => discard_batch(&consumer),
        };
        if told_at.elapsed() > Duration::from_millis(20) {
            println!("{read}");
            told_at = Instant::now();
        }
    }
}

fn discard_batch(consumer: &BaseConsumer) -> usize {
    let mut batch = [std::ptr::null_mut(); BATCH_RECORDS];
    // SAFETY: the consumer outlives the queue, which is destroyed once, as is each message that the call returns.
    unsafe {
        let queue = bindings::rd_kafka_queue_get_consumer(consumer.client().native_ptr());
        let count = bindings::rd_kafka_consume_batch_queue(queue, 100, batch.as_mut_ptr(), batch.len()).max(0) as usize;
        batch[..count].iter().for_each(|&message| bindings::rd_kafka_message_destroy(message));
        bindings::rd_kafka_queue_destroy(queue);
        count
    }
}
