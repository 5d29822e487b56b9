//! Makes clients that have their credentials, and closes them without hanging.
#![allow(unsafe_code)]

use super::REQUEST_TIMEOUT;
use super::tokens::Supply;
use crate::settings::Settings;
use anyhow::{Context, Result};
use rdkafka::admin::AdminClient;
use rdkafka::bindings::rd_kafka_t;
use rdkafka::config::FromClientConfigAndContext;
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::producer::{BaseProducer, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};
use std::ops::Deref;

pub trait Native: Send + 'static {
    fn native(&self) -> *mut rd_kafka_t;
}

impl<C: ConsumerContext + 'static> Native for BaseConsumer<C> {
    fn native(&self) -> *mut rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<C: ProducerContext + 'static> Native for BaseProducer<C> {
    fn native(&self) -> *mut rd_kafka_t {
        self.client().native_ptr()
    }
}

impl<C: ClientContext + 'static> Native for AdminClient<C> {
    fn native(&self) -> *mut rd_kafka_t {
        self.inner().native_ptr()
    }
}

/// A client whose closing is waited for only so long: with a stalled broker it has no deadline of its own.
pub struct Connection<T: Native>(Option<T>, Option<Supply>);

impl<T: Native> Connection<T> {
    pub fn open<C: ClientContext>(settings: &Settings, config: &ClientConfig, context: C) -> Result<Self>
    where
        T: FromClientConfigAndContext<C>,
    {
        let client: T = config.create_with_context(context).context("the Kafka properties cannot be used")?;
        // SAFETY: `drop` ends the supply before it lets go of the client.
        let supply = settings.tokens.as_ref().map(|tokens| unsafe { tokens.supply(client.native()) }).transpose()?;
        Ok(Self(Some(client), supply))
    }
}

impl<C: ProducerContext + 'static> Connection<BaseProducer<C>> {
    /// Sends what lingers, and waits a millisecond. rdkafka's own flush is over before the sending threads notice it.
    pub fn hurry(&self) {
        // SAFETY: the client is alive.
        unsafe { rdkafka::bindings::rd_kafka_flush(self.native(), 1) };
    }

    /// Whether a poll would serve anything. rdkafka's poll does not tell whether it has.
    pub fn has_events(&self) -> bool {
        use rdkafka::bindings::{rd_kafka_queue_destroy, rd_kafka_queue_get_main, rd_kafka_queue_length};
        // SAFETY: the client is alive, and the handle on its queue is ours.
        unsafe {
            let queue = rd_kafka_queue_get_main(self.native());
            let length = rd_kafka_queue_length(queue);
            rd_kafka_queue_destroy(queue);
            length > 0
        }
    }
}

impl<T: Native> Deref for Connection<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("present until dropped")
    }
}

impl<T: Native> Drop for Connection<T> {
    fn drop(&mut self) {
        self.1 = None;
        let client = self.0.take();
        let (closed, wait) = crossbeam_channel::bounded::<()>(0);
        std::thread::spawn(move || drop((client, closed)));
        _ = wait.recv_timeout(REQUEST_TIMEOUT);
    }
}
