//! Refuses brokers that are too old.
//!
//! Before KIP-447 a broker takes a transaction's offsets without looking at the member that sends them, and does not
//! make a new owner wait for them. librdkafka falls back to those requests in silence, and output is then written
//! twice after an outage.

use super::wire_log::WireEvent;
use crate::settings::Settings;
use anyhow::{Result, bail, ensure};
use std::collections::{BTreeMap, HashMap};

/// The first version of TxnOffsetCommit that names the member. It came with Kafka 2.5.
pub const FENCED_OFFSET_COMMIT: i16 = 3;
/// The first version of OffsetFetch that waits for open transactions. It came with Kafka 2.5.
const STABLE_OFFSET_FETCH: i16 = 7;
/// The only version of ConsumerGroupHeartbeat that librdkafka sends. It came with Kafka 4.0.
const CONSUMER_HEARTBEAT: i16 = 1;

pub const NEEDS_KIP_447: &str = "inphase needs Kafka 2.5 or later, since an older broker lacks KIP-447 and would let \
                                 it write output twice";

/// By broker and request: the newest version that it takes.
#[derive(Default)]
pub struct BrokerVersions(BTreeMap<String, HashMap<String, i16>>);

impl BrokerVersions {
    pub fn note(&mut self, event: &WireEvent<'_>) {
        if let WireEvent::Supports { broker, request, version } = *event {
            self.0.entry(broker.into()).or_default().insert(request.into(), version);
        }
    }

    /// Checks every broker that has been connected to.
    pub fn check(&self, settings: &Settings) -> Result<()> {
        ensure!(!self.0.is_empty(), "Kafka at {} does not tell its version. {NEEDS_KIP_447}", settings.brokers);
        for (broker, versions) in &self.0 {
            let takes = |request: &str, least: i16| versions.get(request).is_some_and(|&version| version >= least);
            // librdkafka's name for a broker ends in its id, or in `bootstrap`.
            let address = broker.rsplit_once('/').map_or(broker.as_str(), |(address, _)| address);
            if !takes("TxnOffsetCommit", FENCED_OFFSET_COMMIT) || !takes("OffsetFetch", STABLE_OFFSET_FETCH) {
                bail!("the broker {address} is too old, or has no transactions: {NEEDS_KIP_447}");
            }
            if !settings.has_classic_protocol() && !takes("ConsumerGroupHeartbeat", CONSUMER_HEARTBEAT) {
                bail!(
                    "the broker {address} does not have `group.protocol=consumer` (KIP-848), which needs Kafka 4.0 or \
                     later. Leave that property out"
                );
            }
        }
        Ok(())
    }
}
