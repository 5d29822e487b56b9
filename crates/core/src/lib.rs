//! All of inphase that does no I/O: it opens no socket or file, reads no clock, and knows no Kafka client.
//!
//! This crate is a part of the `inphase` program, and promises no API. docs/internals/architecture.md is its map.

#![allow(clippy::len_without_is_empty, reason = "an `is_empty` that nothing here calls would serve nobody")]

pub mod checkpoint;
pub mod data;
pub mod dataflow;
pub mod format;
#[cfg(test)]
mod fuzz;
pub mod instance;
pub mod lang;
pub mod plan;
pub mod query;
pub mod record_batch;
mod shuffle;
#[cfg(test)]
mod sim;
pub mod task;
pub mod time;

/// For threads that check and lower topologies, which recurses as deep as an expression's limits allow.
pub const STACK_BYTES: usize = 64 << 20;
