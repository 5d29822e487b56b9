//! How this instance finds and asks the others of its group.

use super::overview::{Digest, Peer};
use super::query_service::{PAST_TIMEOUT, QUERY_TIMEOUT, Reply, Request};
use crate::http;
use anyhow::{Result, bail, ensure};
use inphase_core::plan::Fingerprint;
use serde::Serialize;
use std::collections::BTreeMap;
use std::time::Duration;

pub const TASK_ROUTE: &str = "/internal/task";
pub const DIGEST_ROUTE: &str = "/internal/digest";
/// An instance gives its digest without waiting for anything, and the page must not wait long for one that hangs.
const DIGEST_TIMEOUT: Duration = Duration::from_millis(1500);

/// Gives, by task, the address of its instance.
pub type Addresses = Box<dyn Fn() -> Result<Vec<Option<String>>> + Send + Sync>;

pub struct Peers {
    addresses: Addresses,
    client: http::Client,
    quick_client: http::Client,
}

fn post(client: &http::Client, address: &str, route: &str, request: &impl Serialize) -> Result<Vec<u8>> {
    let body = postcard::to_stdvec(request)?;
    match client.call(&format!("http://{address}{route}"), Some(("application/octet-stream", &body))) {
        Ok((200, reply)) => Ok(reply),
        Ok((status, why)) => bail!("{address} says {}", http::complaint(status, &String::from_utf8_lossy(&why))),
        Err(error) => bail!("cannot reach {address} (see --advertise): {error}"),
    }
}

impl Peers {
    pub fn new(addresses: Addresses, authorization: Option<String>) -> Self {
        Self {
            addresses,
            client: http::Client::direct(PAST_TIMEOUT + QUERY_TIMEOUT, authorization.clone()),
            quick_client: http::Client::direct(DIGEST_TIMEOUT, authorization),
        }
    }

    /// By task. It asks Kafka.
    pub fn addresses(&self) -> Result<Vec<Option<String>>> {
        (self.addresses)()
    }

    pub fn ask_task(&self, address: &str, request: &Request) -> Result<Reply> {
        Ok(postcard::from_bytes(&post(&self.client, address, TASK_ROUTE, request)?)?)
    }

    /// Of the instances that have these tasks. `own_instance` is the one that asks.
    pub fn digests(&self, identity: Fingerprint, own_instance: u64, tasks: Vec<usize>) -> Vec<Peer> {
        let addresses = match self.addresses() {
            Ok(addresses) => addresses,
            Err(error) => return vec![Peer { address: None, tasks, digest: Err(format!("{error:#}")) }],
        };
        let mut by_address: BTreeMap<Option<String>, Vec<usize>> = BTreeMap::new();
        for task in tasks {
            by_address.entry(addresses.get(task).cloned().flatten()).or_default().push(task);
        }
        let ask = |address: Option<&str>| {
            let Some(address) = address else { bail!("no instance has committed for it yet") };
            let digest: Digest = serde_json::from_slice(&post(&self.quick_client, address, DIGEST_ROUTE, &identity)?)?;
            ensure!(
                digest.instance != own_instance,
                "{address} is this instance. It has just moved, or see --advertise"
            );
            Ok(digest)
        };
        let peer = &|(address, tasks): (Option<String>, Vec<usize>)| {
            let digest = ask(address.as_deref()).map_err(|error| format!("{error:#}"));
            Peer { address, tasks, digest }
        };
        std::thread::scope(|scope| {
            let threads: Vec<_> = by_address.into_iter().map(|one| scope.spawn(move || peer(one))).collect();
            threads
                .into_iter()
                .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    }
}
