//! All of inphase that talks to Kafka. It carries out the effects of the core's state machines.
//!
//! This crate is a part of the `inphase` program, and promises no API. docs/internals/architecture.md is its map.

mod admin;
mod client;
pub mod clock;
mod context;
mod driver;
mod fetch;
mod group;
mod schemas;
mod settings;
mod transactions;
mod wire;

pub use admin::{create_topics, rescale, reset};
pub use client::{Token, TokenError, TokenSource, Tokens};
pub use driver::{dry_run, read_past, run, run_on_premade_topics};
pub use fetch::{Beginning, Followed, Follower, Place, sample};
pub use group::Directory;
pub use schemas::{Catalogue, SchemaRegistry};
pub use settings::{Settings, property_fault};
pub use transactions::{CORRECTION_HEADER, SINK_HEADER};
